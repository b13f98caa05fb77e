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

// The matrix is padded with the identity to whole blocks. kWhole: n is a multiple of 16, and A is
// aligned to 16 bytes. Otherwise a block moves in eight pieces of two rows, one float a lane.
template <bool kWhole>
struct GlobalRow {
  const float* a;  // This lane's first entry, in A and in L.
  float* l;
  int n, row;
  PlainBlock* staged;  // The warp's own; needed only if n is no multiple of 4.

  // Starts copying a block left of the diagonal to a PlainBlock, whose rows past n are left alone.
  __device__ __forceinline__ void fetch(uint32_t to, int column) const {
    const float* const from = a + kBlockSide * column;
    if constexpr (kWhole) {
#pragma unroll
      for (int r = 0; r < 2; ++r) cp_async<16>(to + 16 * (32 * r + lane_index()), from + r * n);
    } else {
      for_each_piece(from, [&](int entry, const float* at) { cp_async<4>(to + 4 * entry, at); });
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

  __device__ __forceinline__ void store(const Block& block, int column) const {
    float* const to = l + kBlockSide * column;
    const int room = n - kBlockSide * column;
    if (kWhole || n % 4 == 0) {
#pragma unroll
      for (int r = 0; r < 2; ++r)
        if (kWhole || (row < n && lane_column() < room))
          __stcs(reinterpret_cast<float4*>(to + r * n), block.row(r));
    } else {
#pragma unroll
      for (int r = 0; r < 2; ++r) staged->row(r) = block.row(r);
      __syncwarp();
      if (lane_index() % kBlockSide < room)
        for_each_piece(to, [&](int entry, float* at) { *at = staged->entries[entry]; });
      __syncwarp();
    }
  }

  // For a block right of the diagonal, which the last row does not have.
  __device__ __forceinline__ void store_zeros(int column) const {
    if (kWhole || n % 4 == 0) store(Block{}, column);
    else if (kBlockSide * column + lane_index() % kBlockSide < n)
      for_each_piece(l + kBlockSide * column, [](int, float* at) { *at = 0.0f; });
  }

  // Calls visit(index in a PlainBlock, place in the matrix) for the lane's floats in rows below n.
  template <class Float, class Visit>
  __device__ __forceinline__ void for_each_piece(Float* first, Visit visit) const {
    const int lane = lane_index(), down = 2 * (lane / kBlockSide) - lane_row();
    const int rows_left = n - row - down;
    first += down * n + lane % kBlockSide - lane_column();
#pragma unroll
    for (int r = 0; r < kBlockSide; r += 4, first += 4 * n) {
      if (r < rows_left) visit(8 * r + lane, first);
      if (r + 1 < rows_left) visit(128 + 8 * r + lane, first + n);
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
