// Moves a warp's row of 16 x 16 blocks between the caller's matrices and the chip.
#pragma once
#include "../common/copy.cuh"
#include "fragment.cuh"

// A block of floats in shared memory: each lane's first row, then its second.
struct alignas(16) PlainBlock {
  float entries[2 * 32 * 4];

  __device__ __forceinline__ float4& row(int r) {
    return reinterpret_cast<float4*>(entries)[32 * r + lane_index()];
  }
};

// Writing part of a sector makes the cache read the rest. So where rows do not start on a sector,
// each store is moved back to the last boundary, and takes the end of the block before with it.
constexpr int kSectorFloats = 8;
struct alignas(16) StagedRows {
  float entries[kBlockSide][kSectorFloats + kBlockSide];
};

// The matrix is padded with the identity to whole blocks. kWhole: n is a multiple of 16, and A is
// aligned to 16 bytes. Otherwise a block moves in eight pieces of two rows, one float a lane.
template <bool kWhole>
struct GlobalRow {
  const float* a;  // This lane's first entry, in A and in L.
  float* l;
  int n, row;
  StagedRows* staged;  // The warp's own; needed only if rows do not start on a sector.

  __device__ __forceinline__ bool on_sectors() const { return kWhole || n % kSectorFloats == 0; }

  // The end of the row needs a store of its own if the one before was moved back too far.
  __device__ __forceinline__ bool needs_store(int column) const {
    return kBlockSide * column < n + (on_sectors() ? 0 : kSectorFloats - 1);
  }

  // Starts copying a block left of the diagonal to a PlainBlock, whose rows past n are left alone.
  __device__ __forceinline__ void fetch(uint32_t to, int column) const {
    const float* const from = a + kBlockSide * column;
    if constexpr (kWhole) {
#pragma unroll
      for (int r = 0; r < 2; ++r) cp_async<16>(to + 16 * (32 * r + lane_index()), from + r * n);
    } else {
      for_each_piece(from, [&](int r, const float* at) {
        cp_async<4>(to + 4 * (r % 2 * 128 + r / 2 * kBlockSide + lane_index() % kBlockSide), at);
      });
    }
  }

  // With zeros above the diagonal.
  __device__ __forceinline__ Block load_diagonal(int column) const {
    const int ahead = lane_row() - lane_column();
    Block block;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float* const from = a + r * n + kBlockSide * column;
      if constexpr (kWhole) block.set_row(r, *reinterpret_cast<const float4*>(from));
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        float& entry = block.at(r, c);
        if (c - r > ahead) entry = 0.0f;
        else if (!kWhole) entry = row + r < n ? from[c] : on_diagonal(r, c);
      }
    }
    return block;
  }

  // Columns are stored in order.
  __device__ __forceinline__ void store(const Block& block, int column) const {
    const int first = kBlockSide * column;
    if (on_sectors()) {
#pragma unroll
      for (int r = 0; r < 2; ++r)
        if (kWhole || (row < n && first + lane_column() < n))
          __stcs(reinterpret_cast<float4*>(l + first + r * n), block.row(r));
    } else {
      const auto stage = [&](int at) {
#pragma unroll
        for (int r = 0; r < 2; ++r)
          if (at >= 0)
            *reinterpret_cast<float4*>(&staged->entries[lane_row() + r][at]) = block.row(r);
        __syncwarp();
      };
      stage(lane_column() + kSectorFloats);
      const int own = lane_index() % kBlockSide;
      for_each_piece(l + first, [&](int r, float* at) {
        const int back = (reinterpret_cast<uintptr_t>(at) / sizeof(float) - own) % kSectorFloats;
        if (unsigned(first + own - back) < unsigned(n))
          at[-back] = staged->entries[r][kSectorFloats + own - back];
      });
      __syncwarp();
      stage(lane_column() + kSectorFloats - kBlockSide);
    }
  }

  // Calls visit(row of the block, place in the matrix) for the lane's floats in rows below n.
  template <class Float, class Visit>
  __device__ __forceinline__ void for_each_piece(Float* first, Visit visit) const {
    const int top = 2 * (lane_index() / kBlockSide), rows_left = n - row + lane_row() - top;
    first += (top - lane_row()) * n + lane_index() % kBlockSide - lane_column();
#pragma unroll
    for (int r = 0; r < kBlockSide; r += 4, first += 4 * n) {
      if (r < rows_left) visit(top + r, first);
      if (r + 1 < rows_left) visit(top + r + 1, first + n);
    }
  }
};

// Operands in global memory, stored by lanes, with the interface of SharedPlanes.
struct GlobalPlanes {
  uint4* planes;  // This lane's part of the first.

  __device__ __forceinline__ GlobalPlanes operator+(int count) const {
    return {planes + count * kPlane};
  }
  template <int kParts>
  __device__ __forceinline__ Fragment<kParts> left(int plane) const {
    return Fragment<kParts>::load(planes + plane * kPlane);
  }
  template <int kParts>
  __device__ __forceinline__ Fragment<kParts> right(int plane) const {
    return left<kParts>(plane);
  }
  template <int kParts>
  __device__ __forceinline__ void put(int plane, const Fragment<kParts>& f) const {
#pragma unroll
    for (int part = 0; part < kParts; ++part) planes[(plane + part) * kPlane] = f.lane_words(part);
  }
};
