// Merges the spectra of two children: deflation, the roots, their weights, and the two ends of each
// new eigenvector, which are carried in fp32 and never read from the rounded vectors. The result is
// the node's sorted eigenpairs and the plan from which the product builds its vectors.
//
// A cluster of blocks takes one node. Each block deflates the whole of it, and the warps of the
// cluster then share the roots, one a thread, writing what they find to every block.
#pragma once
#include "../common/launch.cuh"
#include "../common/sync.cuh"
#include "divide_deflate.cuh"
#include "divide_leaf.cuh"

constexpr int kSpectraThreads = 512;

// The blocks that work on one node.
struct MergeTeam {
  int rank, blocks;  // A power of two.

  // Warps of different blocks alternate, so that a short list is still spread over all of them.
  __device__ int first() const { return warp_uniform(threadIdx.x) * blocks + 32 * rank; }
  __device__ int step() const { return blocks * blockDim.x; }

  __device__ void sync() const {
    if (blocks > 1) cluster_sync();
    else __syncthreads();
  }

  template <class T>
  __device__ void publish(T* place, T value) const {
    *place = value;
#pragma unroll 1
    for (int other = 1; other < blocks; ++other) *peer_smem(place, rank ^ other) = value;
  }
};

// Over one child's terms: adds the squares of a root's unnormalised coefficients to `squares`, and
// returns their combination of that child's outer ends.
__device__ __forceinline__ float combine_ends(const MergeScratch& s, int begin, int count,
                                              SecularRoot root, float& squares) {
  float end = 0.0f;
#pragma unroll 2
  for (int i = begin; i < begin + count; i += 4) {
    float terms[2][4], ends[4];
    load_four(terms[0], s.terms + i);
    load_four(terms[1], s.terms + i + 2);
    load_four(ends, s.ends + i);
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      const float pole = terms[c / 2][c % 2 * 2], weight = terms[c / 2][c % 2 * 2 + 1];
      const float share = weight * fast_rcp((pole - root.origin) - root.offset);
      squares = fmaf(share, share, squares);
      end = fmaf(share, ends[c], end);
    }
  }
  return end;
}

// At depth 0 the eigenvalues go to `values`, in the units of T.
__global__ void __launch_bounds__(kSpectraThreads)
    merge_spectra(TridiagonalBatch t, TreeLevel level, const Eigenpair* __restrict__ children,
                  Eigenpair* merged, float* values, MergePlan plan, Tolerances tolerances,
                  int blocks) {
  const MergeTeam team{int(blockIdx.x) & (blocks - 1), blocks};
  const int node_index = blockIdx.x >> (__ffs(blocks) - 1), matrix = node_index >> level.depth;
  const TreeNode node = level.node(node_index - (matrix << level.depth));
  const int split = node.middle - node.begin, size = node.end - node.begin;
  const int64_t start = int64_t(matrix) * t.rows + node.begin;
  const float scale = t.scales[matrix];
  const float tear = split < size ? t.e[start + split - 1] * scale : 0.0f;
  const int lane = threadIdx.x % 32, first_of_warp = team.first();

  MergeScratch s(dynamic_smem<float>(), level.widest());
  const int2 coupled = deflate(s, children + start, split, size, tear, tolerances,
                               team.rank == 0 ? plan.sources + start : nullptr);
  const SecularEquation& eq = s.eq;
  team.sync();

#pragma unroll 1
  for (int base = first_of_warp; base < eq.count; base += team.step()) {
    const int i = base + lane;
    const SecularRoot root = find_root<true>(eq, i, tolerances.root);
    if (i >= eq.count) continue;
    team.publish(eq.origins + i, root.origin);
    team.publish(eq.offsets + i, root.offset);
  }
  team.sync();

#pragma unroll 1
  for (int i = first_of_warp + lane; i < eq.count; i += team.step()) {
    float2* term = s.terms + s.slots[i];
    const float pole = eq.poles[i];
    team.publish(term, float2{pole, copysignf(matching_weight(eq, pole), term->y)});
  }
  team.sync();

  // Roots and deflated pairs are each ascending, so each finds its place by searching the others.
#pragma unroll 1
  for (int i = first_of_warp + lane; i < size; i += team.step()) {
    Eigenpair pair{};
    RowRecipe recipe{0.0f, 0.0f, INFINITY, -1};
    if (i < eq.count) {
      const SecularRoot root{eq.origins[i], eq.offsets[i]};
      float squares = 0.0f;
      const float first = combine_ends(s, 0, coupled.x, root, squares);
      const float last = combine_ends(s, split, coupled.y, root, squares);
      const float inverse_norm = fast_rsqrt(squares), norm = squares * inverse_norm;
      pair = {root.origin + root.offset, first * inverse_norm, last * inverse_norm};
      recipe = {root.origin, norm, -root.offset * norm, -1};
      recipe.target = i + partition_point(0, size - eq.count, [&](int k) {
        return s.kept_values[k] < pair.value;
      });
    } else {
      recipe.kept = s.kept_rows[i - eq.count];
      pair = children[start + recipe.kept];
      if (split < size) (recipe.kept < split ? pair.last : pair.first) = 0.0f;
      recipe.target = i - eq.count + partition_point(0, eq.count, [&](int k) {
        return eq.origins[k] + eq.offsets[k] <= pair.value;
      });
    }
    plan.recipes[start + i] = recipe;
    plan.terms[start + i] = s.terms[i];
    if (level.depth > 0) merged[start + recipe.target] = pair;
    else if (recipe.target < t.n) values[int64_t(matrix) * t.n + recipe.target] = pair.value / scale;
  }
  if (first_of_warp + lane == 0) plan.coupled[node_index] = coupled;
}
