// Batched symmetric tridiagonal eigensolver by divide and conquer: one launch for the bottom of the
// tree, then two for each level above it, one for the spectra and one for the vectors.
#include <algorithm>

#include "carver.cuh"
#include "divide_product.cuh"
#include "divide_spectra.cuh"
#include "divide_subtree.cuh"

namespace {

// Levels alternate between the result's memory and `spare`, which holds the two halves.
struct Workspace {
  Eigenpair* pairs[2];
  MergePlan plan;
  float* scales;
  __half* spare;
  int64_t bytes;

  Workspace(void* memory, int batch, int rows, bool split) {
    const int64_t all_rows = int64_t(batch) * rows;
    Carver carver{memory};
    carver.take(pairs[0], all_rows), carver.take(pairs[1], all_rows);
    carver.take(plan.recipes, all_rows), carver.take(plan.terms, all_rows);
    carver.take(plan.sources, all_rows), carver.take(plan.coupled, all_rows / kLeafRows);
    carver.take(scales, batch);
    carver.take(spare, all_rows * TreeLevel{rows, 1}.widest() * (split ? 2 : 1));
    bytes = carver.bytes;
  }
};

template <bool kSplit, bool kFar>
int launch_spectra(const TridiagonalBatch& t, TreeLevel level, const Eigenpair* halves,
                   Eigenpair* merged, MergePlan plan, void* far_lists) {
  // A node is shared among more blocks while that still finds idle SMs.
  const int nodes = t.batch << level.depth, rows = level.widest();
  int blocks = 1;
  while (blocks < 8 && rows > 128 * blocks && 2 * nodes * blocks <= sm_count()) blocks *= 2;
  const int most_threads = nodes > 2 * sm_count() ? kSpectraThreads / 2 : kSpectraThreads;
  const int threads = std::min(rows, most_threads);
  const size_t bytes = kFar ? 0 : spectra_list_bytes(rows);
  return launch(merge_spectra<kSplit, kFar>,
                {unsigned(nodes * blocks), unsigned(threads), bytes, unsigned(blocks)}, t,
                level, halves, merged, plan, blocks, static_cast<float*>(far_lists));
}

template <bool kSplit, bool kFar = false>
int launch_product(int batch, TreeLevel level, MergePlan plan, VectorRows<kSplit> in,
                   VectorRows<kSplit> out) {
  // A block takes whole rows, unless the card needs narrower bands to be filled evenly.
  const int slices = ceil_div(out.stride, kProductThreads) + 1, nodes = batch << level.depth;
  const int most_bands = ceil_div(8 * sm_count(), nodes * slices);
  const int tile_columns = ProductStage<kSplit>::kColumns;
  const int band_columns = round_up(ceil_div(in.stride, most_bands), tile_columns);
  const int bands = ceil_div(in.stride, band_columns);
  // Every slice reads the children again, so those of a group must stay in L2.
  constexpr int kGroupBytes = 12 << 20;
  const int64_t node_bytes = sizeof(__half) * in.kPlanes * out.stride * in.stride;
  const int group = std::clamp<int>(kGroupBytes / node_bytes, 1, nodes);
  return launch(merge_vectors<kSplit, kFar>,
                {dim3(group * bands, slices, ceil_div(nodes, group)), kProductThreads,
                 product_smem_bytes<kSplit>(kFar ? 0 : out.stride)},
                level, nodes, plan, in, out, bands, band_columns);
}

template <bool kSplit>
int solve(const float* d, const float* e, float* values, void* vectors, void* memory, int batch,
          int n, int near_rows) {
  const int rows = round_up(n, kLeafRows);
  const Workspace w(memory, batch, rows, kSplit);
  const TridiagonalBatch t{d, e, values, w.scales, batch, n, rows};
  const auto pairs_at = [&](int depth) { return depth ? w.pairs[depth & 1] : nullptr; };
  const auto vectors_at = [&](int depth) {
    __half* high = depth & 1 ? w.spare : static_cast<__half*>(vectors);
    VectorRows<kSplit> at{{high}, nullptr, TreeLevel{rows, depth}.widest()};
    if constexpr (kSplit) at.planes[1] = high + int64_t(batch) * rows * at.stride;
    if (kSplit && depth == 0) at.full = static_cast<float*>(vectors);
    return at;
  };

  TreeLevel level{rows, 0};
  while (level.widest() > kSubtreeRows) ++level.depth;
  // Repeating the work costs nothing while there are idle SMs; see solve_subtrees.
  const bool twice = level.depth == 0 && 2 * batch <= sm_count();
  int status = launch(solve_subtrees<kSplit>,
                      {dim3(batch << level.depth, twice ? 2 : 1), unsigned(level.widest()),
                       SubtreeLayout<kSplit>(level).bytes()},
                      t, level, pairs_at(level.depth), vectors_at(level.depth));
  while (!status && level.depth > 0) {
    const int below = level.depth--;
    const bool far = level.widest() > near_rows;  // Never with kSplit.
    const VectorRows<kSplit> out = vectors_at(level.depth);
    // Far lists borrow the memory of the vectors that come next.
    status = (far ? launch_spectra<kSplit, !kSplit> : launch_spectra<kSplit, false>)(
        t, level, pairs_at(below), pairs_at(level.depth), w.plan, out.planes[0]);
    if (status) break;
    status = (far ? launch_product<kSplit, !kSplit> : launch_product<kSplit, false>)(
        batch, level, w.plan, vectors_at(below), out);
  }
  return status;
}

}  // namespace

// See solve_tridiagonal in divide.py. Nodes of more than `near_rows`, at least 256, keep their
// lists in global memory.
extern "C" int divide_and_conquer(const float* d, const float* e, float* values, void* vectors,
                                  void* workspace, int64_t workspace_bytes, int batch, int n,
                                  int precise, int near_rows) {
  if (Workspace(workspace, batch, round_up(n, kLeafRows), precise).bytes > workspace_bytes)
    return cudaErrorInvalidValue;
  const auto run = precise ? solve<true> : solve<false>;
  return run(d, e, values, vectors, workspace, batch, n, near_rows);
}
