// Products of fp16 matrices in a batch, one 128 x 128 tile at a time, by a block of eight warps.
//
// Boxes 64 deep pass through a ring, and a warp owns 32 x 64 sums in fp32. The sums then go through
// shared memory to the caller, a row to a warp, so that its loads and stores are whole lines.
#pragma once
#include "box_ring.cuh"
#include "operands.cuh"

constexpr int kTile = 128;

struct Tile {
  int matrix, top, left;
};

// Four neighbours in a row.
struct alignas(16) Quad {
  float at[4];

  __device__ static Quad from_halves(uint2 words) {
    const float2 low = unpack_half2(words.x), high = unpack_half2(words.y);
    return {{low.x, low.y, high.x, high.y}};
  }
  template <class Entry>
  __device__ __forceinline__ static Quad of(Entry entry) {
    return {{entry(0), entry(1), entry(2), entry(3)}};
  }
  __device__ void store(float* to) const { *reinterpret_cast<Quad*>(to) = *this; }
  __device__ void store(__half* to) const {
    *reinterpret_cast<uint2*>(to) = make_uint2(pack_half2(at[0], at[1]), pack_half2(at[2], at[3]));
  }
};

struct TileMultiplier {
  static constexpr int kWarps = 8, kDepth = 64, kStages = 3, kBoxBytes = kDepth * kBoxRowBytes;
  static constexpr int kOwnRows = kTile / kWarps;
  struct Shared {
    union {
      char stages[kStages][4][kBoxBytes];
      float sums[kTile][kTile + 8];
      float square[kTile][kTile + 1];  // For the caller to transpose in, between products.
    };
    BoxRing<kStages, kWarps> ring;
  };

  Shared& shared;
  int m;
  unsigned step;

  __device__ static int own_row(int i) { return threadIdx.x / 32 + kWarps * i; }
  __device__ static int own_column() { return threadIdx.x % 32 * 4; }
  __device__ int64_t offset(Tile tile, int row) const {
    return (int64_t(tile.matrix) * m + row) * m + tile.left + own_column();
  }

  // Sums a tile of left times right, or right', in shared memory. `right` holds each matrix as the
  // sum of `planes`, 1 or 2, in a row. Boxes are kDepth rows high.
  template <Use kRight>
  __device__ __forceinline__ void multiply(Tile tile, const BoxMap& left, const BoxMap& right,
                                           int planes = 1) {
    const int warp = uniform_warp(), lane = threadIdx.x % 32, turns = planes * ceil_div(m, kDepth);
    const unsigned first_step = step;
    const auto order = [&](int turn) {
      if (threadIdx.x != 0 || turn >= turns) return;
      auto& boxes = shared.stages[(first_step + turn) % kStages];
      shared.ring.acquire(first_step + turn);
      uint64_t* filled = shared.ring.expect(first_step + turn, sizeof boxes);
      const int k = turn / planes * kDepth, plane = tile.matrix * planes + turn % planes;
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const int column = tile.left + h * kDepth;
        box_load(boxes[h], left, tile.matrix, tile.top + h * kDepth, k, filled);
        if (kRight == Use::kRight)
          box_load(boxes[2 + h], right, plane, k, column, filled);
        else
          box_load(boxes[2 + h], right, plane, column, k, filled);
      }
    };
    fence_proxy_async();
    __syncthreads();  // The previous tile has been read.
#pragma unroll 1
    for (int turn = 0; turn < kStages; ++turn) order(turn);

    Accumulator sums[2][4] = {};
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
      if (turn > 0) order(turn + kStages - 1);
      __syncwarp();
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 4; ++i)
#pragma unroll
      for (int j = 0; j < 8; ++j)
        *reinterpret_cast<float2*>(
            &shared.sums[warp / 2 * 32 + 8 * i + lane / 4][warp % 2 * 64 + 8 * j + lane % 4 * 2]) =
            sums[i / 2][j / 2].pair(j % 2 * 2 + i % 2);
  }

  // Calls visit(row, offset in the batch, sums, entries of `aside`) for this warp's rows of the
  // latest product. Lanes to the right of the matrix get zeros, and a negative offset.
  template <class Visit>
  __device__ __forceinline__ void for_rows(Tile tile, const __half* aside, Visit visit) const {
    const bool inside = tile.left + own_column() < m;
    uint2 words[kOwnRows] = {};  // Loaded first, as no load can move up past visit's stores.
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i)
      if (aside && inside && tile.top + own_row(i) < m)
        words[i] = *reinterpret_cast<const uint2*>(aside + offset(tile, tile.top + own_row(i)));
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const int row = tile.top + own_row(i);
      if (row < m)
        visit(row, inside ? offset(tile, row) : -1,
              *reinterpret_cast<const Quad*>(&shared.sums[own_row(i)][own_column()]),
              Quad::from_halves(words[i]));
    }
  }
};
