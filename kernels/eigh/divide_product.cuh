// The eigenvectors of a large merged node, from its plan.
//
// A block makes a slice of rows, 32 a warp, in the same band of columns of both children. It either
// multiplies, for roots, or copies, for deflated rows; the slice that has both kinds takes two
// blocks. A product goes tile by tile over the coupled rows of the tile's child alone, which
// cp.async gathers 32 at a time in one unbroken pipeline. The lanes generate the coefficients of
// a stage before they wait for it.
#pragma once
#include "../common/copy.cuh"
#include "../common/launch.cuh"
#include "divide_vectors.cuh"

constexpr int kProductThreads = 128, kProductStages = 6;

template <bool kSplit>
struct __align__(16) ProductStage {
  static constexpr int kPlanes = VectorRows<kSplit>::kPlanes, kColumns = 128 / kPlanes;
  __half planes[kPlanes][32][kColumns + 8];
};

template <bool kSplit>
constexpr size_t product_smem_bytes(int rows) {
  return kProductStages * sizeof(ProductStage<kSplit>) + rows * (sizeof(float2) + sizeof(int));
}

// What a block covers of a node: the columns from `begin` to each child's own end.
struct Band {
  int split, begin, first_end, second_end;

  __device__ __forceinline__ int end(bool second) const { return second ? second_end : first_end; }
};

// Copies the rows whose recipes are in the lanes from `first_lane` on, with zeros beside them.
template <bool kSplit>
__device__ __forceinline__ void copy_kept_rows(VectorRows<kSplit> in, VectorRows<kSplit> out,
                                               Band band, RowRecipe mine, int first_lane) {
  constexpr int kAtOnce = 32 / VectorRows<kSplit>::kPlanes / 2;  // Pairs of rows.
  const int lane = threadIdx.x % 32;
  const unsigned rows = unsigned(lane < first_lane ? kNoRow : mine.kept) << 16 | mine.target;
#pragma unroll 1
  for (int base = band.begin; base < max(band.first_end, band.second_end); base += 128) {
    const int column = base + lane % 16 * 8;
#pragma unroll 1
    for (int first = 0; first < 32; first += 2 * kAtOnce) {
      typename VectorRows<kSplit>::Words words[kAtOnce] = {};
#pragma unroll
      for (int r = 0; r < kAtOnce; ++r) {
        const unsigned source = __shfl_sync(kFullWarp, rows, first + 2 * r + lane / 16) >> 16;
        const unsigned from = source * in.stride + (column & -32) + lane % 4 * 2;
#pragma unroll
        for (int i = 0; i < 4 * in.kPlanes; ++i)
          if (source != kNoRow && column < band.end(source >= band.split))
            words[r][i / 4][i % 4] =
                *reinterpret_cast<const uint32_t*>(in.planes[i / 4] + from + i % 4 * 8);
      }
#pragma unroll
      for (int r = 0; r < kAtOnce; ++r) {
        const unsigned both = __shfl_sync(kFullWarp, rows, first + 2 * r + lane / 16);
        const bool wanted = both >> 16 != kNoRow, second = both >> 16 >= band.split;
        const unsigned to = (both & 0xffff) * out.stride + column;
        if (wanted && column < band.end(second))
          out.store_words(to + (second ? band.split : 0), words[r]);
        if (wanted && column < band.end(!second))
          out.store_words(to + (second ? 0 : band.split), {});
      }
    }
  }
}

// A place in a block's sequence of stages: by child, then by tile of columns, then by terms. A tile
// has at least one stage, so that it is written even if its child has no terms.
template <int kColumns>
struct StageCursor {
  int term, column;  // Terms are counted from the start of the node.
  bool second;

  __device__ __forceinline__ bool is_past(Band band) const { return column >= band.end(second); }

  // Returns whether a tile has ended.
  __device__ __forceinline__ bool advance(Band band, int2 coupled) {
    term += 32;
    const bool ended = term >= (second ? band.split + coupled.y : coupled.x);
    column += ended ? kColumns : 0;
    if (!second && is_past(band)) second = true, column = band.begin;
    term = ended ? (second ? band.split : 0) : term;
    return ended;
  }
};

// Makes the first `warp_roots` of the warp's rows. The whole block calls.
template <bool kSplit>
__device__ __forceinline__ void multiply_roots(VectorRows<kSplit> in, VectorRows<kSplit> out,
                                               Band band, int2 coupled, const float2* terms,
                                               const int* sources, const RowRecipe (&recipes)[4],
                                               int warp_roots) {
  using Stage = ProductStage<kSplit>;
  constexpr int kGroups = Stage::kColumns / 32;
  Stage* stages = dynamic_smem<Stage>();
  const unsigned pitch = in.stride * sizeof(__half);
  const auto ignore = [](int, int, float, float) {};
  const auto after = [](int stage) { return stage + 1 < kProductStages ? stage + 1 : 0; };

  StageCursor<Stage::kColumns> now{0, band.begin, false};
  if (now.is_past(band)) now = {band.split, band.begin, true};
  auto ahead = now;
  const auto fetch = [&](Stage& stage) {
    constexpr int kPieces = Stage::kColumns / 8, kRows = 32 * kPieces / kProductThreads;
    const int piece = threadIdx.x % kPieces * 8, row = threadIdx.x / kPieces * kRows;
    const bool wanted = ahead.column + piece < band.end(ahead.second);
    struct alignas(sizeof(int[kRows])) Sources {
      unsigned rows[kRows];
    };
    const Sources from = *reinterpret_cast<const Sources*>(sources + ahead.term + row);
#pragma unroll
    for (int p = 0; p < Stage::kPlanes; ++p) {
      const __half* column = in.planes[p] + (wanted ? ahead.column + piece : 0);
#pragma unroll
      for (int r = 0; r < kRows; ++r)
        cp_async_zfill<16>(&stage.planes[p][row + r][piece],
                           reinterpret_cast<const char*>(column) + uint64_t(from.rows[r]) * pitch,
                           16 * wanted);
    }
    cp_async_commit();
    ahead.advance(band, coupled);
  };
#pragma unroll 1
  for (int stage = 0; stage < kProductStages - 1; ++stage) fetch(stages[stage]);

  Coefficients<kSplit> u;
  u.generate(recipes, terms + now.term, ignore);
  for (int stage = 0, vacant = kProductStages - 1; !now.is_past(band);) {
    const int columns = band.end(now.second) - now.column;
    const int first_column = now.column + (now.second ? band.split : 0);
    ProductSums sums[kGroups] = {};
#pragma unroll 1
    for (bool ended = false; !ended; vacant = stage, stage = after(stage)) {
      cp_async_wait<kProductStages - 2>();
      __syncthreads();
      ended = now.advance(band, coupled);
      if (warp_roots <= 0) {
        fetch(stages[vacant]);
        continue;
      }
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        u.multiply(sums[group], smem_address(&stages[stage].planes[0][0][32 * group]),
                   sizeof stages->planes[0][0], sizeof stages->planes[0]);
        if (group == kGroups / 2) fetch(stages[vacant]);
      }
      u.generate(recipes, terms + now.term, ignore);
    }
#pragma unroll
    for (int row = 0; row < 4; ++row)
#pragma unroll
      for (int group = 0; group < kGroups; ++group)
        if (8 * row + int(threadIdx.x % 32 / 4) < warp_roots && 32 * group < columns)
          sums[group].store(row, out,
                            unsigned(recipes[row].target) * out.stride + first_column + 32 * group);
  }
  cp_async_wait<0>();
}

// The grid's x covers the bands of a group of nodes, its y one more than the slices of the widest
// node, and its z the groups. So within a group the slow blocks start before those that only copy.
// With kFar, the terms are too many for shared memory, and are read where they are.
template <bool kSplit, bool kFar>
__global__ void __launch_bounds__(kProductThreads)
    merge_vectors(TreeLevel level, int nodes, MergePlan plan, VectorRows<kSplit> in,
                  VectorRows<kSplit> out, int bands, int band_columns) {
  const int lane = threadIdx.x % 32, slice = blockIdx.y, job = blockIdx.z * gridDim.x + blockIdx.x;
  const int node_index = job / bands, matrix = node_index >> level.depth;
  if (node_index >= nodes) return;
  const TreeNode node = level.node(node_index - (matrix << level.depth));
  const int split = node.middle - node.begin, size = node.end - node.begin;
  const int begin = job % bands * band_columns, end = begin + band_columns;
  const Band band{split, begin, min(end, split), min(end, size - split)};
  const int64_t start = int64_t(matrix) * level.rows + node.begin;
  in = in.from(start, 0), out = out.from(start, 0);

  // What either job needs is asked for before it is known which is this block's.
  const int root_row = slice * kProductThreads + warp_uniform(threadIdx.x);
  const int kept_row = root_row - kProductThreads;
  const auto recipe = [&](int row) { return plan.recipes[start + min(max(row, 0), size - 1)]; };
  const RowRecipe kept = recipe(kept_row + lane);
  RowRecipe recipes[4];
#pragma unroll
  for (int row = 0; row < 4; ++row) recipes[row] = recipe(root_row + 8 * row + lane / 4);
  auto* const spare = dynamic_smem<ProductStage<kSplit>>() + kProductStages;
  float2* terms = kFar ? plan.terms + start : reinterpret_cast<float2*>(spare);
  int* sources = kFar ? plan.sources + start : reinterpret_cast<int*>(terms + size);
#pragma unroll 1
  for (int i = 4 * threadIdx.x; !kFar && i < size; i += 4 * kProductThreads) {
    cp_async<16>(terms + i, plan.terms + start + i);
    cp_async<16>(terms + i + 2, plan.terms + start + i + 2);
    cp_async<16>(sources + i, plan.sources + start + i);
  }
  const int2 coupled = plan.coupled[node_index];
  const int roots = coupled.x + coupled.y;
  cp_async_wait_all();

  if (slice * kProductThreads < roots) {
    __syncthreads();
    multiply_roots(in, out, band, coupled, terms, sources, recipes, roots - root_row);
  } else if (kept_row + 32 > roots && kept_row < size) {
    copy_kept_rows(in, out, band, kept, roots - kept_row);
  }
}
