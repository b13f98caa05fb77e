// Where a thread block keeps the 16 x 16 blocks of one factor.
//
// Rows of blocks follow each other in shared memory. Each has its blocks left of the diagonal, as
// operands; then the inverse of its diagonal block; then that block. If there is no room for all
// operands, those after the first `near` columns go to global memory: they are the least used.
#pragma once
#include "../common/launch.cuh"
#include "onchip_input.cuh"
#include "pivots.cuh"

using Operand = Fragment<2>;

// The builds, named for the most rows of blocks that they take. The first two have few registers,
// so that more matrices share an SM. kWide fills its shared memory. kTall alone has far columns.
constexpr int kNarrow = 4, kLean = 12, kWide = 19, kTall = 28;

__host__ __device__ constexpr int blocks_above(int row) { return row * (row - 1) / 2; }

// The rows follow this.
template <int kRows>
struct alignas(128) Workspace {
  // For the one row at a time that factors its diagonal block.
  StagedBlock minus_diagonal, minus_gain;
  float scratch[Elimination::kScratchFloats];
  float scales[kBlockSide * kRows];
  uint64_t row_ready[kRows], inverse_ready[kRows], factor_ready[kRows];

  static __host__ __device__ constexpr int row_start(int i, int near) {
    return blocks_above(i) - (kRows == kTall && i > near ? blocks_above(i - near) : 0) + 2 * i;
  }
  static constexpr int bytes(int rows, int near) {
    return sizeof(Workspace) + row_start(rows, near) * sizeof(PlainBlock);
  }
  static int near_columns(int rows) {
    int near = rows;
    while (near > 0 && bytes(rows, near) > max_smem_bytes()) --near;
    return near;
  }
};

__device__ __forceinline__ SharedPlanes planes_of(const PlainBlock* block) {
  return SharedPlanes(smem_address(block));
}

template <int kRows>
struct Triangle {
  Workspace<kRows>& shared;
  uint4* far;  // This lane's part of the matrix's first far block.
  int near;

  __device__ __forceinline__ bool is_near(int p) const { return kRows != kTall || p < near; }
  __device__ __forceinline__ int near_of(int columns) const {
    return is_near(columns) ? columns : near;
  }
  __device__ __forceinline__ PlainBlock* row(int i) const {
    return reinterpret_cast<PlainBlock*>(&shared + 1) + shared.row_start(i, near);
  }
  __device__ __forceinline__ PlainBlock* inverse(int i) const { return row(i) + near_of(i); }
  __device__ __forceinline__ PlainBlock* factor(int i) const { return inverse(i) + 1; }
  __device__ __forceinline__ uint4* far_block(int i, int p) const {
    return far + (blocks_above(i - near) + p - near) * 2 * kPlane;
  }

  // A block of A waits where its result will be, or if that is far, in the row's last two places.
  __device__ __forceinline__ PlainBlock& landing(int i, int p) const {
    return row(i)[is_near(p) ? p : near + (p - near) % 2];
  }

  __device__ __forceinline__ void keep(int i, int p, const Operand& x) const {
    if (is_near(p)) planes_of(row(i) + p).put(0, x);
    else x.store(far_block(i, p));
  }
  __device__ __forceinline__ Block recall(int i, int p) const {
    return to_block(is_near(p) ? planes_of(row(i) + p).template left<2>(0)
                               : Operand::load(far_block(i, p)));
  }

  __device__ __forceinline__ float2& row_scales(int i) const {
    return *reinterpret_cast<float2*>(shared.scales + kBlockSide * i + lane_row());
  }
  __device__ __forceinline__ float4 column_scales(int p) const {
    return *reinterpret_cast<const float4*>(shared.scales + kBlockSide * p + lane_column());
  }
};
