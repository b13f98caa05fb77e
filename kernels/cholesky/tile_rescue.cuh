// The last resort of rescue.cuh for large matrices, by all blocks of the launch.
//
// The listed matrices advance together, 32 columns between two barriers of the grid. A thread sums
// one row's 32 entries in registers. A block's first warp takes the diagonal rows, so every block
// finds the pivots for itself, and its other warps take rows below them.
#pragma once
#include "../common/grid.cuh"
#include "../common/sync.cuh"
#include "rescue.cuh"
#include "tile_plan.cuh"

constexpr int kRescueWidth = 32;
using RescueScratch = double[kRescueWidth][kRescueWidth];  // [column][diagonal row]

// Finishes the columns from `left` in the rows from `top`, and in the diagonal rows if they adjoin.
__device__ __forceinline__ void rescue_rows(const float* a, DoubleFactor<int64_t> l, int n,
                                            int left, int top, RescueScratch& shared,
                                            uint64_t* barrier) {
  const int thread = threadIdx.x;
  const bool diagonal = thread < kRescueWidth;
  const int row = diagonal ? left + thread : top + thread - kRescueWidth, i = min(row, n - 1);
  const bool stores = row < n && (!diagonal || top == left + kRescueWidth);
  double sums[kRescueWidth];
#pragma unroll
  for (int c = 0; c < kRescueWidth; ++c) sums[c] = a[i * l.pitch + min(left + c, i)];

  for (int first = 0; first < left; first += kRescueWidth) {
    for (int k = thread / 32; k < kRescueWidth; k += blockDim.x / 32)
      shared[k][lane_index()] = l.get(min(left + lane_index(), n - 1), first + k);
    mbarrier_meet(barrier);
#pragma unroll 4
    for (int k = 0; k < kRescueWidth; ++k) {
      const double entry = l.get(i, first + k);
#pragma unroll
      for (int c = 0; c < kRescueWidth; ++c) sums[c] -= entry * shared[k][c];
    }
    mbarrier_meet(barrier);
  }

  // The sums move down as columns finish, which keeps the loop rolled and them in registers.
#pragma unroll 1
  for (int c = 0; c < min(kRescueWidth, n - left); ++c) {
    if (diagonal) shared[c][(thread - c) & 31] = sums[0];
    mbarrier_meet(barrier);
    const double scale = is_valid_pivot(shared[c][0]) ? rsqrt(shared[c][0]) : NAN;
    const double entry = sums[0] * scale;
    if (stores && left + c <= row) l.set(row, left + c, entry);
#pragma unroll
    for (int d = 1; d < kRescueWidth; ++d) sums[d - 1] = sums[d] - entry * scale * shared[c][d];
  }
  mbarrier_meet(barrier);
}

// `barrier` is an mbarrier for all of the block's threads.
__device__ __forceinline__ void rescue_listed(const float* a, float* l, int n, const int* list,
                                              int count, uint64_t* barrier) {
  mbarrier_meet(barrier);
  const int rows_at_once = blockDim.x - kRescueWidth;
  const auto offset = [&](int64_t member) { return int64_t(list[member]) * n * n; };
  for (int left = 0; left < n; left += kRescueWidth) {
    grid_sync();
    const int end = min(left + kRescueWidth, n), pieces = max(ceil_div(n - end, rows_at_once), 1);
    for (int64_t item = blockIdx.x; item < int64_t(count) * pieces; item += gridDim.x) {
      const int64_t matrix = offset(item / pieces);
      const DoubleFactor<int64_t> factor{l + matrix, n};
      if (left > 0 && isnan(factor.get(left - 1, left - 1))) {
        if (item % pieces == 0 && threadIdx.x == 0) factor.set(end - 1, end - 1, NAN);
      } else {
        rescue_rows(a + matrix, factor, n, left, left + kRescueWidth + item % pieces * rows_at_once,
                    *dynamic_smem<RescueScratch>(), barrier);
      }
    }
  }
  grid_sync();
  for (int64_t item = blockIdx.x; item < int64_t(count) * n; item += gridDim.x) {
    const DoubleFactor<int64_t> factor{l + offset(item / n), n};
    const bool positive = !isnan(factor.get(n - 1, n - 1));
    for (int k = threadIdx.x; k < n; k += blockDim.x) factor.finish(item % n, k, positive);
  }
}
