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

// The diagonal is padded with ones to whole blocks.
// kWhole: n is a multiple of 16, and A is aligned to 16 bytes.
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

  // Starts copying a block left of the diagonal to a PlainBlock. Rows past n repeat the last.
  __device__ __forceinline__ void fetch(uint32_t to, int column) const {
    const float* const from = a + kBlockSide * column;
    if constexpr (kWhole) {
#pragma unroll
      for (int r = 0; r < 2; ++r) cp_async<16>(to + 16 * (32 * r + lane_index()), from + r * n);
    } else {
      // Two rows at a time, with neighbouring floats in neighbouring lanes.
      const int lane = lane_index(), top = lane / kBlockSide * 2 - lane_row();
      const float* const first = from + (lane % kBlockSide - lane_column());
#pragma unroll
      for (int piece = 0; piece < 8; ++piece) {
        const int down = min(top + piece % 4 * 4 + piece / 4, n - 1 - row);
        cp_async<4>(to + 4 * (32 * piece + lane), first + down * n);
      }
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
        const bool stored = c - r <= ahead && (kWhole || row + r < n);
        if (!kWhole) entry = *(stored ? from + c : a - row * n);
        if (!stored) entry = !kWhole && on_diagonal(r, c);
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
      stage(block, kSectorFloats);
#pragma unroll
      for (int r = 0; r < 2; ++r)
        if (row + r < n) store_moved_back(r, first);
      __syncwarp();
      stage(block, kSectorFloats - kBlockSide);
    }
  }

  __device__ __forceinline__ void stage(const Block& block, int first) const {
    const int at = first + lane_column();
#pragma unroll
    for (int r = 0; r < 2; ++r)
      if (at >= 0) *reinterpret_cast<float4*>(&staged->entries[lane_row() + r][at]) = block.row(r);
    __syncwarp();
  }

  __device__ __forceinline__ void store_moved_back(int r, int first) const {
    const int back = (reinterpret_cast<uintptr_t>(l) / 4 + r * n - lane_column()) % kSectorFloats;
    const int column = first + lane_column() - back;
    const float* const from = staged->entries[lane_row() + r] + kSectorFloats + column - first;
    float* const to = l + (r * n + first - back);
    if (column >= 0 && column + 4 <= n) {
      __stcs(reinterpret_cast<float4*>(to), make_float4(from[0], from[1], from[2], from[3]));
    } else {
#pragma unroll
      for (int c = 0; c < 4; ++c)
        if (column + c >= 0 && column + c < n) to[c] = from[c];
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
