// Stores a warp's row of 16 x 16 blocks in the caller's matrix.
//
// Writing part of a sector of 32 bytes makes the cache read the rest. So where rows do not start on
// a sector, each store is moved back to the last boundary, and takes the end of the block before.
#pragma once
#include "../common/launch.cuh"
#include "../common/registers.cuh"
#include "../common/warp.cuh"
#include "fragment.cuh"

constexpr int kSectorFloats = 8;

// This lane's four entries of a row, if its columns lay `back` further left. All lanes call.
__device__ __forceinline__ float4 moved_back(float4 before, float4 own, int back) {
  const int kept = kBlockSide - lane_column() - back;
  float4 v = {kept > 0 ? own.x : before.x, kept > 1 ? own.y : before.y,
              kept > 2 ? own.z : before.z, kept > 3 ? own.w : before.w};
  if (back & 1) v = {v.w, v.x, v.y, v.z};
  if (back & 2) v = {v.z, v.w, v.x, v.y};
  const auto from = [&](int c, float entry) {
    return __shfl_sync(kFullWarp, entry, (lane_column() + c - back) >> 2, 4);
  };
  return {from(0, v.x), from(1, v.y), from(2, v.z), from(3, v.w)};
}

// A lane's stores to one row of L. The row takes the zeros that share its first sector, unless the
// row above ends in too few. Its numbers are pinned, or they would be worked out for every store.
class MovedRow {
 public:
  __device__ __forceinline__ MovedRow(float* l, int n, int row) {
    const auto takes_zeros = [&](int at) { return at > 0 && at + kSectorFloats <= n + 1; };
    back = pinned(reinterpret_cast<uintptr_t>(l + row * n) / sizeof(float) % kSectorFloats);
    const int first = lane_column() - back, left_over = unsigned(back + n) % kSectorFloats;
    start_ = l + pinned(row * n + first);
    begin_ = pinned(takes_zeros(row) ? 0 : -first);
    end_ = pinned(row >= n ? 0 : n - (takes_zeros(row + 1) ? left_over : 0) - first);
  }

  // Stores the lane's part of block p, moved back, if all of it is the row's to write.
  __device__ __forceinline__ void store(float4 v, int p) const {
    if (holds(kBlockSide * p, 4)) __stcs(reinterpret_cast<float4*>(start_ + kBlockSide * p), v);
  }

  // The same if only some of it is.
  __device__ __forceinline__ void store_across_ends(float4 v, int p) const {
    const float entries[] = {v.x, v.y, v.z, v.w};
    const int at = kBlockSide * p;
#pragma unroll
    for (int c = 0; c < 4; ++c)
      if (!holds(at, 4) && holds(at + c, 1)) start_[at + c] = entries[c];
  }

  int back;

 private:
  __device__ __forceinline__ bool holds(int at, int count) const {
    return at >= begin_ && at + count <= end_;
  }

  float* start_;
  int begin_, end_;
};

// kWhole: n is a multiple of 16.
template <bool kWhole>
struct OutputRow {
  float* l;  // The matrix.
  int n, i;

  __device__ __forceinline__ int row() const { return kBlockSide * i + lane_row(); }

  // Only for rows that start on a sector.
  __device__ __forceinline__ void store(const Block& block, int p) const {
    const int column = kBlockSide * p + lane_column();
#pragma unroll
    for (int r = 0; r < 2; ++r)
      if (kWhole || (row() < n && column < n))
        __stcs(reinterpret_cast<float4*>(l + (row() * n + column) + r * n), block.row(r));
  }

  // Stores block(p) for p from `first` to the diagonal, then the zeros, each after pace(p).
  // Unless kWhole, `first` is 0.
  template <class Blocks, class Pace>
  __device__ __forceinline__ void store_from(int first, Blocks block, Pace pace) const {
    if (!kWhole && n % kSectorFloats != 0) return store_moved_back(block);
#pragma unroll 1
    for (int p = first; p <= i; ++p) store(block(p), p);
#pragma unroll 1
    for (int p = i + 1; kBlockSide * p < n; ++p) pace(p), store(Block{}, p);
  }

  template <class Blocks>
  __device__ __forceinline__ void store_moved_back(Blocks block) const {
    const MovedRow rows[] = {{l, n, row()}, {l, n, row() + 1}};
    // Only the first row and the last few start or end inside a sector.
    const bool ragged_end = kBlockSide * (i + 1) + kSectorFloats > n + 1;
    const int stores = ceil_div(n + kSectorFloats - 1, kBlockSide);
    Block before = {};
#pragma unroll 1
    for (int p = 0; p < min(i + 2, stores); ++p) {
      const Block own = p <= i ? block(p) : Block{};
      float4 moved[2];
#pragma unroll
      for (int r = 0; r < 2; ++r)
        rows[r].store(moved[r] = moved_back(before.row(r), own.row(r), rows[r].back), p);
      if (p == 0 ? i == 0 || ragged_end : ragged_end && kBlockSide * (p + 1) > n)
        rows[0].store_across_ends(moved[0], p), rows[1].store_across_ends(moved[1], p);
      before = own;
    }
#pragma unroll 1
    for (int p = i + 2; p < stores; ++p) rows[0].store({}, p), rows[1].store({}, p);
  }
};
