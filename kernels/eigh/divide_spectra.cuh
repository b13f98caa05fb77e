// Merges the spectra of two large children: deflation, the roots, their weights, and the two ends
// of each new eigenvector, which are carried in fp32 and never read from the rounded vectors. The
// result is the node's sorted eigenpairs and the plan from which the product builds its vectors.
//
// A cluster of blocks takes one node. Each block deflates the whole of it, and the warps of the
// cluster then share the roots, one a thread, writing what they find to every block. With kFar,
// for nodes too large for shared memory, each block has its lists in global memory instead.
#pragma once
#include "../common/copy.cuh"
#include "../common/launch.cuh"
#include "../common/sync.cuh"
#include "divide_deflate.cuh"

constexpr int kSpectraThreads = 512;

// The `blocks` of a cluster, a power of two, or one block alone.
struct ClusterCrew {
  int rank, blocks;
  int far_pitch = 0;  // Floats between two blocks' lists, if those are in global memory.

  // Warps of different blocks alternate, so that a short list is still spread over all of them.
  template <class Body>
  __device__ __forceinline__ void for_each(int count, Body body) const {
    const int step = blocks * blockDim.x;
#pragma unroll 1
    for (int first = warp_uniform(threadIdx.x) * blocks + 32 * rank; first < count; first += step)
      body(first + threadIdx.x % 32);
  }

  __device__ void sync() const {
    if (blocks > 1) cluster_sync();
    else __syncthreads();
  }

  __device__ void publish(float* place, float value) const {
    *place = value;
#pragma unroll 1
    for (int other = 1; other < blocks; ++other) {
      const int peer = rank ^ other;
      *(far_pitch ? place + (peer - rank) * far_pitch : peer_smem(place, peer)) = value;
    }
  }
};

// Over one child's terms: adds the squares of a root's unnormalised coefficients to `squares`, and
// returns their combination of that child's outer ends.
__device__ __forceinline__ float combine_ends(const MergeScratch& s, int begin, int count,
                                              SecularRoot root, float& squares) {
  float end = 0.0f;
#pragma unroll 4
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

__host__ __device__ constexpr int spectra_list_bytes(int rows) {
  return rows * (sizeof(Eigenpair) + sizeof(float)) + MergeScratch::bytes(rows);
}

// `merged` is null at the top of the tree. `far_lists` has spectra_list_bytes for every block.
template <bool kSplit, bool kFar>
__global__ void __launch_bounds__(kSpectraThreads)
    merge_spectra(TridiagonalBatch t, TreeLevel level, const Eigenpair* __restrict__ halves,
                  Eigenpair* merged, MergePlan plan, int blocks, float* far_lists) {
  const int far_pitch = kFar ? spectra_list_bytes(level.widest()) / sizeof(float) : 0;
  const ClusterCrew block{0, 1}, crew{int(blockIdx.x) & (blocks - 1), blocks, far_pitch};
  const int node_index = blockIdx.x >> (__ffs(blocks) - 1), matrix = node_index >> level.depth;
  const TreeNode node = level.node(node_index - (matrix << level.depth));
  const int split = node.middle - node.begin, size = node.end - node.begin;
  const int64_t start = int64_t(matrix) * t.rows + node.begin;
  const float scale = t.scales[matrix];

  far_lists += int64_t(blockIdx.x) * far_pitch;
  Eigenpair* pairs = kFar ? reinterpret_cast<Eigenpair*>(far_lists) : dynamic_smem<Eigenpair>();
  float* slopes = reinterpret_cast<float*>(pairs + size);
  MergeScratch s(slopes + size, size, 0);
  const SecularEquation& eq = s.eq;
  block.for_each(size, [&](int row) {
    if constexpr (kFar) pairs[row] = halves[start + row];
    else cp_async<16>(pairs + row, halves + start + row);
  });
  const Children children{pairs, split, size, t.e[start + split - 1] * scale};
  cp_async_wait_all();
  deflate(block, s, children, kDeflationLimit<kSplit>);
  crew.sync();

  crew.for_each(eq.count, [&](int i) {
    slopes[i] = publish_root(crew, s, i, kRootTolerance<kSplit>).slope;
  });
  crew.sync();
  if constexpr (kSplit) match_weights(crew, eq);

  // Each child's coupled rows are listed from its first row on.
  const int2 coupled{s.coupled_before(split), eq.count - s.coupled_before(split)};
  block.for_each(size, [&](int i) {
    if (i < split ? i >= coupled.x : i - split >= coupled.y) {
      s.terms[i] = {kFarPole, 0.0f}, s.ends[i] = 0.0f;
      if (crew.rank == 0) plan.sources[start + i] = i;
    }
    if (i >= eq.count) return;
    const int row = s.order[i];
    const int slot = s.coupled_before(row) + (row < split ? 0 : split - coupled.x);
    s.terms[slot] = coupled_term(s, children, i), s.ends[slot] = children.outer_end(row);
    if (crew.rank == 0) plan.sources[start + slot] = row;
  });
  block.sync();

  crew.for_each(size, [&](int i) {
    Eigenpair pair{s.values[i]};
    RowRecipe recipe{0.0f, 0.0f, 1.0f, s.order[i]};
    if (i < eq.count) {
      const SecularRoot root{eq.origins[i], eq.offsets[i]};
      float squares = slopes[i];
      if (kSplit || merged) {  // The top of the tree has no use for its ends.
        squares = 0.0f;
        pair.first = combine_ends(s, 0, coupled.x, root, squares);
        pair.last = combine_ends(s, split, coupled.y, root, squares);
      }
      const float inverse_norm = fast_rsqrt(squares), norm = squares * inverse_norm;
      pair.first *= inverse_norm, pair.last *= inverse_norm;
      recipe = {root.origin, norm, -root.offset * norm};
    } else if (recipe.kept < split) {
      pair.first = pairs[recipe.kept].first;
    } else {
      pair.last = pairs[recipe.kept].last;
    }
    recipe.target = merged_place(s, size, i);
    plan.recipes[start + i] = recipe;
    plan.terms[start + i] = s.terms[i];
    store_eigenpair(t, merged, matrix, node.begin + recipe.target, pair, scale);
    if (i == 0) plan.coupled[node_index] = coupled;
  });
}
