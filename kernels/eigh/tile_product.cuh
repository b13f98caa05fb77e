// Products of fp16 matrices in a batch, one 128 x 128 tile at a time, by a block of eight warps.
//
// Boxes 64 deep pass through a ring. A warp owns 32 x 64 sums in fp32, and hands them to the caller
// in pairs of neighbours.
#pragma once
#include "box_ring.cuh"
#include "wy_tiles.cuh"

constexpr int kTile = 128;

struct Tile {
  int matrix, top, left;
};

struct TileMultiplier {
  static constexpr int kWarps = 8, kDepth = 64, kStages = 3, kBoxBytes = kDepth * kBoxRowBytes;
  using TileSums = Accumulator[2][4];
  struct Shared {
    char stages[kStages][4][kBoxBytes];
    BoxRing<kStages, kWarps> ring;
  };

  Shared& shared;
  int m;
  unsigned step;

  // Calls visit(row, column, offset in the batch, sums, entries of `aside`) for this lane's pairs
  // inside the matrix. All loads come first, as the compiler cannot move them past visit's stores.
  template <class Visit>
  __device__ __forceinline__ void for_own_pairs(const TileSums& sums, Tile tile, const __half* aside,
                                                Visit visit) const {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int top = tile.top + warp / 2 * 32 + lane / 4, left = tile.left + warp % 2 * 64 + lane % 4 * 2;
    const int64_t corner = (int64_t(tile.matrix) * m + top) * m + left;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (top >= m || left + 32 * half >= m) return;
      uint32_t words[4][4] = {};
#pragma unroll
      for (int i = 0; i < 4; ++i)
#pragma unroll
        for (int j = 0; j < 4 && aside; ++j)
          words[i][j] = *reinterpret_cast<const uint32_t*>(aside + corner + 8 * (i * m + 4 * half + j));
#pragma unroll
      for (int i = 0; i < 4; ++i)
#pragma unroll
        for (int j = 0; j < 4; ++j)
          visit(top + 8 * i, left + 8 * (4 * half + j), corner + 8 * (i * m + 4 * half + j),
                sums[i / 2][2 * half + j / 2].pair(j % 2 * 2 + i % 2), unpack_half2(words[i][j]));
    }
  }

  // `right` holds each matrix as the sum of `planes`, 1 or 2, in a row. Boxes are kDepth rows high.
  template <Use kRight, class Visit>
  __device__ __forceinline__ void product(Tile tile, const BoxMap& left, const BoxMap& right,
                                          int planes, const __half* aside, Visit visit) {
    const int warp = uniform_warp(), lane = threadIdx.x % 32, turns = planes * ceil_div(m, kDepth);
    const unsigned first_step = step;
    const auto order = [&](int turn) {
      if (threadIdx.x != 0 || turn >= turns) return;
      const int stage = (first_step + turn) % kStages;
      shared.ring.acquire(first_step + turn);
      uint64_t* filled = shared.ring.expect(first_step + turn, 4 * kBoxBytes);
      const int k = (turn >> (planes - 1)) * kDepth, plane = tile.matrix * planes + (turn & (planes - 1));
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const int column = tile.left + h * kDepth;
        box_load(shared.stages[stage][h], left, tile.matrix, tile.top + h * kDepth, k, filled);
        box_load(shared.stages[stage][2 + h], right, plane, kRight == Use::kRight ? k : column,
                 kRight == Use::kRight ? column : k, filled);
      }
    };
#pragma unroll 1
    for (int turn = 0; turn < kStages - 1; ++turn) order(turn);

    TileSums sums = {};
    for (int turn = 0; turn < turns; ++turn) {
      shared.ring.enter(step);
      const auto& boxes = shared.stages[step % kStages];
      const BoxReader<Use::kLeft> lefts(boxes[warp / 4] + warp / 2 % 2 * kBoxBytes / 2, lane);
      const BoxReader<kRight> rights(boxes[2 + warp % 2], lane);
#pragma unroll
      for (int k = 0; k < kDepth / 16; ++k) {
        const Operand<1> a[2] = {lefts(0, k), lefts(1, k)};
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const Operand<1> b = kRight == Use::kRight ? rights(k, j) : rights(j, k);
#pragma unroll
          for (int i = 0; i < 2; ++i) multiply_add(sums[i][j], a[i], b);
        }
      }
      shared.ring.leave(step++);
      order(turn + kStages - 1);
      __syncwarp();
    }
    for_own_pairs(sums, tile, aside, visit);
  }
};
