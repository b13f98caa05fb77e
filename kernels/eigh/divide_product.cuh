// The eigenvectors of a merged node: U diag(Q1, Q2) on tensor cores, where U_ji is proportional to
// z_i / (p_i - root_j). U is never stored: each lane computes its own fragments from the plan.
//
// A block makes up to 128 rows in a band of one child's columns, so it needs only that child's
// coupled rows, which cp.async gathers 32 at a time. A warp owns 32 rows. A deflated row starts as
// its old self with coefficients of zero, and a warp that has only such rows multiplies nothing.
//
// Operands are fp16 and sums fp32. With kSplit both operands have two parts, in three products.
#pragma once
#include "../common/copy.cuh"
#include "../common/fast_math.cuh"
#include "../common/launch.cuh"
#include "../common/mma.cuh"
#include "divide_tree.cuh"

constexpr int kProductStages = 4;

template <int kColumns, bool kSplit>
struct ProductTile {
  static constexpr int kWarps = kColumns == 32 ? 2 : 4;
  static constexpr int kThreads = 32 * kWarps;
  static constexpr int kPitch = 2 * kColumns + 16;  // Bytes; the padding keeps ldmatrix off one bank.
  static constexpr int kPlaneBytes = 32 * kPitch;
  static constexpr int kStageBytes = (kSplit ? 2 : 1) * kPlaneBytes;

  static constexpr int smem_bytes(int child_rows) {
    return kProductStages * kStageBytes + child_rows * (sizeof(float2) + sizeof(int));
  }

  RowRecipe recipes[4];  // Of rows g, g + 8, g + 16 and g + 24, for g = lane / 4.
  float sums[2][kColumns / 8][4];

  __device__ __forceinline__ float* pair(int row, int tile) {
    return &sums[row / 2][tile][row % 2 * 2];
  }

  // Adds 16 terms, whose vectors start at `vectors` in shared memory.
  __device__ __forceinline__ void accumulate(const float2* terms, uint32_t vectors) {
    const int lane = threadIdx.x % 32;
    uint32_t high[2][4], low[2][4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float x[4];
      load_four(x, terms + 8 * half + lane % 4 * 2);
#pragma unroll
      for (int row = 0; row < 4; ++row) {
        const RowRecipe& r = recipes[row];
        const SplitHalf2 shares =
            split_half2(x[1] * fast_rcp(fmaf(x[0] - r.origin, r.norm, r.shift)),
                        x[3] * fast_rcp(fmaf(x[2] - r.origin, r.norm, r.shift)), 1.0f);
        high[row / 2][2 * half + row % 2] = shares.high;
        low[row / 2][2 * half + row % 2] = shares.low;
      }
    }
    vectors += lane % 16 * kPitch + lane / 16 * 16;
#pragma unroll
    for (int tile = 0; tile < kColumns / 8; tile += 2) {
      const auto multiply = [&](const uint32_t(&a)[2][4], const uint32_t(&b)[4]) {
#pragma unroll
        for (int i = 0; i < 4; ++i)
          mma_m16n8k16(sums[i % 2][tile + i / 2], a[i % 2], b[i / 2 * 2], b[i / 2 * 2 + 1]);
      };
      uint32_t b[4];
      ldmatrix_trans(b, vectors + 16 * tile);
      multiply(high, b);
      if constexpr (kSplit) {
        multiply(low, b);
        ldmatrix_trans(b, vectors + 16 * tile + kPlaneBytes);
        multiply(high, b);
      }
    }
  }
};

// `bands` of kColumns cover the wider child, and `slices` of kThreads rows the widest node. If
// `full` is given, the rows go there in fp32, with the stride of `out`.
template <int kColumns, bool kSplit>
__global__ void __launch_bounds__(ProductTile<kColumns, kSplit>::kThreads)
    merge_vectors(TreeLevel level, MergePlan plan, VectorBlocks in, VectorBlocks out, float* full,
                  int bands, int slices) {
  using Tile = ProductTile<kColumns, kSplit>;
  const int lane = threadIdx.x % 32;
  const int slice = blockIdx.x % slices, band = blockIdx.x / slices % (2 * bands);
  const int node_index = blockIdx.x / slices / (2 * bands), matrix = node_index >> level.depth;
  const TreeNode node = level.node(node_index - (matrix << level.depth));
  const int split = node.middle - node.begin, size = node.end - node.begin;
  const bool second = band >= bands;
  const int child_begin = second ? split : 0, child_rows = second ? size - split : split;
  const int column = (second ? band - bands : band) * kColumns;
  const int columns = min(kColumns, child_rows - column);
  const int block_row = slice * Tile::kThreads, warp_row = block_row + threadIdx.x - lane;
  if (columns <= 0 || block_row >= size) return;
  const int64_t start = int64_t(matrix) * level.rows + node.begin;

  char* stages = dynamic_smem<char>();
  float2* terms = reinterpret_cast<float2*>(stages + kProductStages * Tile::kStageBytes);
  int* sources = reinterpret_cast<int*>(terms + child_rows);
  for (int i = 2 * threadIdx.x; i < child_rows; i += 2 * Tile::kThreads) {
    cp_async<16>(terms + i, plan.terms + start + child_begin + i);
    cp_async<8>(sources + i, plan.sources + start + child_begin + i);
  }
  Tile tile;
#pragma unroll
  for (int row = 0; row < 4; ++row)
    tile.recipes[row] = plan.recipes[start + min(warp_row, size - 32) + 8 * row + lane / 4];
  const int2 coupled = plan.coupled[node_index];
  const int roots = coupled.x + coupled.y;
  const int count = block_row >= roots ? 0 : second ? coupled.y : coupled.x;
  cp_async_wait_all();
  __syncthreads();

  const auto fetch = [&](int first) {
    constexpr int kPerRow = kColumns / 8, kRowsAtOnce = Tile::kThreads / kPerRow;
    const int piece = threadIdx.x % kPerRow * 8;
    const uint32_t stage = smem_address(stages) + first / 32 % kProductStages * Tile::kStageBytes;
    if (first < count && piece < columns) {
#pragma unroll
      for (int i = 0; i < 32; i += kRowsAtOnce) {
        const int row = i + threadIdx.x / kPerRow;
        const int source = sources[min(first + row, count - 1)];  // Padding has a weight of zero.
        const int64_t from = start * in.stride + (source * in.stride + column + piece);
        const uint32_t to = stage + row * Tile::kPitch + 2 * piece;
        cp_async<16>(to, in.high + from);
        if constexpr (kSplit) cp_async<16>(to + Tile::kPlaneBytes, in.low + from);
      }
    }
    cp_async_commit();
  };
#pragma unroll
  for (int stage = 0; stage < kProductStages - 1; ++stage) fetch(32 * stage);

#pragma unroll
  for (int row = 0; row < 4; ++row) {
    const int kept = tile.recipes[row].kept;
    const bool here = kept >= child_begin && kept < child_begin + child_rows;
#pragma unroll
    for (int i = 0; i < kColumns / 8; ++i) tile.pair(row, i)[0] = tile.pair(row, i)[1] = 0.0f;
    if (!here) continue;
#pragma unroll
    for (int i = 0; i < kColumns / 8; ++i) {
      if (i / 4 * 32 >= columns) break;
      const float2 x = in.load_pair<kSplit>(start + kept, column + 8 * i + lane % 4 * 2);
      tile.pair(row, i)[0] = x.x, tile.pair(row, i)[1] = x.y;
    }
  }

  for (int first = 0; first < count; first += 32) {
    cp_async_wait<kProductStages - 2>();
    __syncthreads();
    fetch(first + 32 * (kProductStages - 1));
    if (warp_row >= roots) continue;
    const uint32_t stage = smem_address(stages) + first / 32 % kProductStages * Tile::kStageBytes;
    tile.accumulate(terms + first, stage);
    tile.accumulate(terms + first + 16, stage + 16 * Tile::kPitch);
  }

  if (warp_row >= size) return;
#pragma unroll
  for (int row = 0; row < 4; ++row) {
    const int64_t target = start + tile.recipes[row].target;
#pragma unroll
    for (int group = 0; group < kColumns / 32; ++group) {
      if (32 * group >= columns) break;
      float x[8];
#pragma unroll
      for (int c = 0; c < 8; ++c) x[c] = tile.pair(row, 4 * group + c / 2)[c % 2];
      const int to = child_begin + column + 32 * group + lane % 4 * 8;
      if (kSplit && full) {
        float4* place = reinterpret_cast<float4*>(full + target * out.stride + to);
        place[0] = {x[0], x[1], x[2], x[3]}, place[1] = {x[4], x[5], x[6], x[7]};
      } else {
        out.store<kSplit>(target, to, x);
      }
    }
  }
}
