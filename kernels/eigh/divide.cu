// Batched symmetric tridiagonal eigensolver by divide and conquer: the leaves, then two launches
// for each level of the tree, one for the spectra and one for the vectors.
#include <algorithm>

#include "divide_product.cuh"
#include "divide_spectra.cuh"

namespace {

// fp16 vectors round by 2^-11 at each level; split ones are meant to be good to 1e-5.
constexpr Tolerances kHalfTolerances{0x1p-14f * 0x1p24f, 0x1p-10f};
constexpr Tolerances kSplitTolerances{0x1p-18f * 0x1p24f, 0x1p-14f};

// Levels alternate between the result's memory and `spare`, which holds the root's children.
struct Workspace {
  Eigenpair* pairs[2];
  MergePlan plan;
  float* scales;
  __half* spare;
  int64_t bytes = 0;

  Workspace(void* memory, int batch, int rows, bool split) {
    const int64_t all_rows = int64_t(batch) * rows;
    const auto take = [&](auto*& array, int64_t count) {
      array = reinterpret_cast<decltype(+array)>(reinterpret_cast<uintptr_t>(memory) + bytes);
      bytes += round_up(count * int64_t(sizeof *array), 256);
    };
    take(pairs[0], all_rows), take(pairs[1], all_rows);
    take(plan.recipes, all_rows), take(plan.terms, all_rows), take(plan.sources, all_rows);
    take(plan.coupled, all_rows / kLeafRows), take(scales, batch);
    take(spare, all_rows * TreeLevel{rows, 1}.widest() * (split ? 2 : 1));
  }
};

int launch_spectra(const TridiagonalBatch& t, TreeLevel level, const Workspace& w, float* values,
                   Tolerances tolerances) {
  // A node is shared among more blocks while the card would otherwise have too few to balance.
  const int nodes = t.batch << level.depth, rows = level.widest();
  int blocks = 1;
  while (blocks < 8 && rows > 128 * blocks && nodes * blocks < 2 * sm_count()) blocks *= 2;
  const int threads = std::min(round_up(ceil_div(rows, blocks), 32), 256);
  return launch(merge_spectra,
                {unsigned(nodes * blocks), unsigned(threads), size_t(MergeScratch::bytes(rows)),
                 unsigned(blocks)},
                t, level, w.pairs[~level.depth & 1], w.pairs[level.depth & 1], values, w.plan,
                tolerances, blocks);
}

template <int kColumns, bool kSplit>
int launch_product(int batch, TreeLevel level, MergePlan plan, VectorBlocks in, VectorBlocks out,
                   float* full) {
  using Tile = ProductTile<kColumns, kSplit>;
  if constexpr (kColumns > 32)
    if (in.stride <= kColumns / 2)
      return launch_product<kColumns / 2, kSplit>(batch, level, plan, in, out, full);
  const int bands = ceil_div(in.stride, kColumns), slices = ceil_div(out.stride, Tile::kThreads);
  return launch(merge_vectors<kColumns, kSplit>,
                {unsigned((batch << level.depth) * 2 * bands * slices), Tile::kThreads,
                 size_t(Tile::smem_bytes(in.stride))},
                level, plan, in, out, full, bands, slices);
}

template <bool kSplit>
int solve(const float* d, const float* e, float* values, void* vectors, void* memory, int batch,
          int n) {
  const int rows = round_up(n, kLeafRows);
  const Workspace w(memory, batch, rows, kSplit);
  const TridiagonalBatch t{d, e, w.scales, batch, n, rows};
  const Tolerances tolerances = kSplit ? kSplitTolerances : kHalfTolerances;
  const auto blocks_at = [&](int depth) {
    __half* high = depth & 1 ? w.spare : static_cast<__half*>(vectors);
    const int stride = TreeLevel{rows, depth}.widest();
    return VectorBlocks{high, kSplit ? high + int64_t(batch) * rows * stride : nullptr, stride};
  };

  int depth = 1;
  while (TreeLevel{rows, depth}.widest() > kLeafRows) ++depth;
  // Deflation saves a leaf no time, so leaves always take the tighter limit on it.
  int status = launch(solve_leaves<kSplit>,
                      {unsigned(ceil_div(batch * (rows / kLeafRows), kLeafWarps)), 32 * kLeafWarps},
                      t, w.pairs[depth & 1], blocks_at(depth), bool(depth & 1),
                      Tolerances{kSplitTolerances.deflation, tolerances.root});
  while (!status && depth-- > 0) {
    const TreeLevel level{rows, depth};
    status = launch_spectra(t, level, w, values, tolerances);
    if (status) break;
    float* full = kSplit && depth == 0 ? static_cast<float*>(vectors) : nullptr;
    status = launch_product<kSplit ? 64 : 128, kSplit>(batch, level, w.plan, blocks_at(depth + 1),
                                                       blocks_at(depth), full);
  }
  return status;
}

}  // namespace

extern "C" int divide_and_conquer(const float* d, const float* e, float* values, void* vectors,
                                  void* workspace, int64_t workspace_bytes, int batch, int n,
                                  int precise) {
  if (Workspace(workspace, batch, round_up(n, kLeafRows), precise).bytes > workspace_bytes)
    return cudaErrorInvalidValue;
  return (precise ? solve<true> : solve<false>)(d, e, values, vectors, workspace, batch, n);
}
