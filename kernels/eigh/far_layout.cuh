// What the blocks of the far reduction share, all of it in global memory.
//
// Tiles are as reduce_layout.cuh has them, in squares of 8 x 8. A row's place counts 16 for each
// tile before its own, so the live rows have the first places.
#pragma once
#include "reduce_step.cuh"
#include "reduce_strip.cuh"

namespace far {

constexpr int kWarps = 16, kThreads = 32 * kWarps;
constexpr int kSquare = 8, kSquarePlaces = kSquare * kTile;

struct alignas(16) RowState {
  float v, y, column;  // Of the latest step. With its Closing they give w and the next x.
};

// Sums of 32 values, one for each lane, over all warps of the grid, in a fixed order. Whole blocks
// call, with a barrier of the grid after each `post` and after each `collect`.
struct GridSum {
  float (*board)[32];  // A row for each block.

  __device__ __forceinline__ void post(float value) const {
    __shared__ float parts[kWarps][32];
    const float sum = over_warps(parts, value);
    if (threadIdx.x < 32) board[blockIdx.x][threadIdx.x] = sum;
  }

  __device__ __forceinline__ float collect() const {
    __shared__ float parts[kWarps][32];
    constexpr int kAtOnce = 10;
    float sum = 0;
    for (int first = threadIdx.x / 32; first < gridDim.x; first += kAtOnce * kWarps)
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        sum += first + i * kWarps < gridDim.x ? board[first + i * kWarps][threadIdx.x % 32] : 0.0f;
    return over_warps(parts, sum);
  }

 private:
  static __device__ __forceinline__ float over_warps(float (&parts)[kWarps][32], float value) {
    parts[threadIdx.x / 32][threadIdx.x % 32] = value;
    __syncthreads();
    float sum = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) sum += parts[warp][threadIdx.x % 32];
    return sum;
  }
};

// The memory of one launch.
struct Work {
  Tile* tiles;
  PanelRow* panel;  // By place, as are the next three.
  RowState* states;
  float* diagonal;  // In fp16 a large entry would drift: a panel moves it by less than a last bit.
  float* products;  // A part of A x for each square in a row's line of squares.
  GridSum sums, dots;
  int all_tiles;

  __host__ __device__ int side() const { return round_up(all_tiles, 4); }
  __host__ __device__ int places() const { return round_up(all_tiles, kSquare) * kTile; }

  __host__ __device__ Tile* tile(int row, int column) const {
    return tiles + (row * side() + column) * 32;
  }
  __device__ __forceinline__ float entry(int row_place, int column_place) const {
    const int row = row_place % kTile, column = column_place % kTile;
    const Tile& part = tile(row_place / kTile, column_place / kTile)[row % 8 * 4 + column % 8 / 2];
    const float2 pair = unpack_half2(part.words[row / 8 + column / 8 * 2]);
    return column % 2 ? pair.y : pair.x;
  }
  __device__ __forceinline__ int row_at(int place) const {
    return first_row_of(place / kTile, all_tiles) + place % kTile;
  }
};

// How far the reduction has come. Every thread has the same.
struct Progress {
  int size, step;   // Live tiles, and finished steps of their panel.
  Closing closing;  // Of the latest step.

  __device__ __forceinline__ int head_place() const { return (size - 1) * kTile + step; }
  __device__ __forceinline__ int head(const Work& work) const {
    return first_row_of(size - 1, work.all_tiles) + step;
  }

  __device__ __forceinline__ float next(RowState state) const {
    return closing.next(state.v, closing.w(state.v, state.y), state.column);
  }
  // An entry of x's tail, or zero.
  __device__ __forceinline__ float x(const Work& work, int place) const {
    return round_to_half(next(work.row_at(place) > head(work) ? work.states[place] : RowState{}));
  }
};

}  // namespace far
