// What the far reduction does with its tiles: a pass a step, an update a panel.
//
// Only the squares on and below the diagonal are kept up. A warp takes one at a time.
#pragma once
#include "far_layout.cuh"

namespace far {

struct Square {
  const Work& work;
  int size, row, column, lane;  // The row and the column count squares.

  __device__ __forceinline__ bool is_live(int i, int j) const {
    return row * kSquare + i < size && column * kSquare + j < size;
  }
  __device__ __forceinline__ Tile& tile(int i, int j) const {
    return work.tile(row * kSquare + i, column * kSquare)[32 * j + lane];
  }
  __device__ __forceinline__ Tile load(int i, int j) const {
    return is_live(i, j) ? load_from_l2(tile(i, j)) : Tile{};
  }

  // x beside a line of squares, as a right operand whose column g is for the g-th tile.
  __device__ __forceinline__ uint2 operand(const Progress& now, int line) const {
    const int first = line * kSquarePlaces + lane / 4 * kTile + lane % 4 * 2;
    return {pack_half2(now.x(work, first), now.x(work, first + 1)),
            pack_half2(now.x(work, first + 8), now.x(work, first + 9))};
  }

  // Adds tile times column `from` of x to column `to` of the sums.
  __device__ __forceinline__ void add_product(float (&sums)[4], int to, const Tile& tile,
                                              uint2 from) const {
    const bool chosen = lane / 4 == to;
    mma_m16n8k16(sums, tile.words, chosen ? from.x : 0, chosen ? from.y : 0);
  }
  __device__ __forceinline__ uint2 column_of(uint2 x, int index) const {
    const int source = 4 * index + lane % 4;
    return {__shfl_sync(kFullWarp, x.x, source), __shfl_sync(kFullWarp, x.y, source)};
  }

  __device__ __forceinline__ void store_products(const float (&sums)[4], int line, int part) const {
    float* const first = work.products + part * work.places() + line * kSquarePlaces;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      first[(lane % 4 * 2 + i % 2) * kTile + i / 2 * 8 + lane / 4] = sums[i];
  }

  // The square's part of A x, and its mirror image's, from one reading.
  __device__ __forceinline__ void multiply(const Progress& now) const {
    const auto fetch = [&](int index) { return load(index / kSquare, index % kSquare); };
    Prefetched<kSquare * kSquare, 2 * kSquare> tiles;
    tiles.start(fetch);
    const uint2 beside = operand(now, row), above = operand(now, column);
    float across[4] = {}, down[4] = {};
#pragma unroll
    for (int i = 0; i < kSquare; ++i) {
      const uint2 own = column_of(beside, i);
#pragma unroll
      for (int j = 0; j < kSquare; ++j) {
        const Tile tile = tiles.take(i * kSquare + j, fetch);
        add_product(across, i, tile, column_of(above, j));
        add_product(down, j, transposed(tile), own);
      }
    }
    store_products(across, row, column);
    if (column < row) store_products(down, column, row);
  }

  __device__ __forceinline__ void set_diagonal(Tile& tile, int index) const {
    const int g = lane / 4;
    if (lane % 4 != g / 2) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float entry = work.diagonal[index * kTile + 8 * half + g];
      const float2 pair = unpack_half2(tile.words[3 * half]);
      tile.words[3 * half] = g % 2 ? pack_half2(pair.x, entry) : pack_half2(entry, pair.y);
    }
  }

  // Subtracts V W^T + W V^T. With `mirror`, the result also goes above the diagonal.
  __device__ __forceinline__ void update(bool mirror) const {
    const auto quad = [&](int line, int index, int half) {
      return work.panel[(line * kSquare + index) * kTile + 8 * half].quads[lane];
    };
#pragma unroll 1
    for (int i = 0; i < kSquare && is_live(i, 0); ++i) {
      Tile tiles[kSquare][1], left[1][2];
#pragma unroll
      for (int j = 0; j < kSquare; ++j) tiles[j][0] = load(i, j);
      set_left(left[0], 0, quad(row, i, 0)), set_left(left[0], 1, quad(row, i, 1));
#pragma unroll
      for (int j = 0; j < kSquare; ++j) {
        if (!is_live(i, j)) break;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const uint4 right = quad(column, j, half);
          Strip<1>{{right.x, right.y, right.z, right.w}}.update(tiles[j], half, left);
        }
        if (column == row && j == i) set_diagonal(tiles[j][0], row * kSquare + i);
        tile(i, j) = tiles[j][0];
        if (mirror && column < row)
          Square{work, size, column, row, lane}.tile(j, i) = transposed(tiles[j][0]);
      }
    }
  }
};

// Gives each block a run of the live squares. Going backwards after a pass forwards, or the other
// way round, it meets first what L2 still holds. The last warps go first, as the others have rows.
template <class Visit>
__device__ __forceinline__ void for_squares(const Work& work, int size, bool backwards,
                                            Visit visit) {
  const int lines = ceil_div(size, kSquare), count = lines * (lines + 1) / 2;
  const int begin = count * blockIdx.x / gridDim.x, end = count * (blockIdx.x + 1) / gridDim.x;
#pragma unroll 1
  for (int own = kWarps - 1 - uniform_warp(); own < end - begin; own += kWarps) {
    const int index = backwards ? end - 1 - own : begin + own;
    const int row = (sqrtf(8 * index + 2) - 1) / 2;
    visit(Square{work, size, row, index - row * (row + 1) / 2, int(threadIdx.x % 32)});
  }
}

}  // namespace far
