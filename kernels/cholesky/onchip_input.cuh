// Copies a warp's row of 16 x 16 blocks from the caller's matrix to the chip.
#pragma once
#include "../common/copy.cuh"
#include "../common/registers.cuh"
#include "fragment.cuh"

// A block of floats in shared memory: each lane's first row, then its second.
struct alignas(16) PlainBlock {
  float4 rows[2][32];

  __device__ __forceinline__ Block get() const {
    Block block;
    block.set_row(0, rows[0][lane_index()]), block.set_row(1, rows[1][lane_index()]);
    return block;
  }
  __device__ __forceinline__ void put(const Block& block) {
    rows[0][lane_index()] = block.row(0), rows[1][lane_index()] = block.row(1);
  }
};

// A row of blocks of A. The diagonal is padded with ones to whole blocks.
//
// kWhole: n is a multiple of 16, and A is aligned to 16 bytes. Otherwise each row is copied from
// the last such boundary before it, so that the end of a block arrives with the next.
template <bool kWhole>
struct InputRow {
  const float* a;  // This lane's first entry.
  int n, row;

  // For the lane's two rows: four times the distance from `a` to the start of the copies, plus how
  // many floats early that is. Rows past n repeat the last.
  int origins[2] = {kWhole ? 0 : find_origin(0), kWhole ? 0 : find_origin(1)};

  __device__ __forceinline__ int find_origin(int r) const {
    const int down = min(r, n - 1 - row) * n;
    const int early = reinterpret_cast<uintptr_t>(a + down) / sizeof(float) % 4;
    return pinned(4 * (down - early) + early);  // Or it is worked out for every copy.
  }

  // Starts copying a block. Of the diagonal block, only what the one before still needs is copied.
  __device__ __forceinline__ void fetch(PlainBlock& to, int column, bool is_diagonal) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float* const from = a + (kWhole ? r * n : origins[r] >> 2) + kBlockSide * column;
      const int floats = !is_diagonal ? 4 : lane_column() == 0 ? origins[r] & 3 : 0;
      if (kWhole) cp_async<16>(&to.rows[r][lane_index()], from);
      else cp_async_zfill<16>(&to.rows[r][lane_index()], from, floats * sizeof(float));
    }
  }

  // A block that has been fetched, as has the next unless kWhole.
  __device__ __forceinline__ Block fetched(const PlainBlock& own, const PlainBlock& next) const {
    Block block = own.get();
    if constexpr (!kWhole) {
      const int lane = lane_index();
      const float4* const beside = lane % 4 < 3 ? &own.rows[0][lane + 1] : &next.rows[0][lane - 3];
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        float4 v = block.row(r), w = beside[32 * r];
        if (origins[r] & 2) v = {v.z, v.w, w.x, w.y}, w.x = w.z;
        if (origins[r] & 1) v = {v.y, v.z, v.w, w.x};
        block.set_row(r, v);
      }
    }
    return block;
  }

  // Starts the loads; `pad_diagonal` comes next. What lies above the diagonal is junk.
  __device__ __forceinline__ Block load_diagonal(int column) const {
    Block block;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int down = kWhole ? r : min(r, n - 1 - row), first = down * n + kBlockSide * column;
      if constexpr (kWhole) {
        block.set_row(r, *reinterpret_cast<const float4*>(a + first));
      } else {
#pragma unroll
        for (int c = 0; c < 4; ++c)
          block.at(r, c) = a[first + min(c, lane_row() + down - lane_column())];
      }
    }
    return block;
  }

  __device__ __forceinline__ void pad_diagonal(Block& block) const {
#pragma unroll
    for (int i = 0; i < 8; ++i)
      if (!kWhole && row + i / 4 >= n) block.at(i / 4, i % 4) = on_diagonal(i / 4, i % 4);
  }
};
