// The 16 x 16 block, held by one warp, and the one product that the tiled factorisation uses.
//
// Lane 4g + t holds rows 2g, 2g+1 and columns 4t to 4t+3. That is the tensor cores' accumulator
// layout with rows and columns permuted alike, so products keep it and memory sees whole float4.
// Rounded to fp16, the same eight numbers are the lane's share of either operand of x yᵀ. Operands
// are therefore stored just as they are held, in "planes" of one uint4 a lane, and never transposed.
#pragma once
#include "../common/fp16.cuh"
#include "../common/mma.cuh"

constexpr int kBlockSide = 16;
constexpr int kPlane = 32;  // uint4 in a plane.

__device__ __forceinline__ int lane_index() { return threadIdx.x % 32; }
__device__ __forceinline__ int lane_row() { return lane_index() / 4 * 2; }
__device__ __forceinline__ int lane_column() { return lane_index() % 4 * 4; }

struct Block {
  float halves[2][4];  // One accumulator for the even columns, one for the odd.

  __device__ __forceinline__ float& at(int row, int column) {
    return halves[column % 2][2 * row + column / 2];
  }
  __device__ __forceinline__ float at(int row, int column) const {
    return halves[column % 2][2 * row + column / 2];
  }
  __device__ __forceinline__ float4 row(int r) const {
    return make_float4(at(r, 0), at(r, 1), at(r, 2), at(r, 3));
  }
  __device__ __forceinline__ void set_row(int r, float4 v) {
    at(r, 0) = v.x, at(r, 1) = v.y, at(r, 2) = v.z, at(r, 3) = v.w;
  }
};

// A block as the sum of kParts fp16 blocks: 11 bits with one, 22 with two.
template <int kParts>
struct Fragment {
  uint4 parts[kParts];  // x, y: the lane's first row; z, w: its second.

  // `planes` points at this lane's word of the first plane.
  static __device__ __forceinline__ Fragment load(const uint4* planes) {
    Fragment f;
#pragma unroll
    for (int part = 0; part < kParts; ++part) f.parts[part] = planes[part * kPlane];
    return f;
  }
  __device__ __forceinline__ void store(uint4* planes) const {
#pragma unroll
    for (int part = 0; part < kParts; ++part) planes[part * kPlane] = parts[part];
  }
};

__device__ __forceinline__ uint4 pack_plane(const Block& b) {
  return make_uint4(pack_half2(b.at(0, 0), b.at(0, 2)), pack_half2(b.at(0, 1), b.at(0, 3)),
                    pack_half2(b.at(1, 0), b.at(1, 2)), pack_half2(b.at(1, 1), b.at(1, 3)));
}

__device__ __forceinline__ void add_plane(Block& b, uint4 plane, float sign) {
  const uint32_t words[4] = {plane.x, plane.y, plane.z, plane.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float2 pair = unpack_half2(words[i]);
    b.at(i / 2, i % 2) += sign * pair.x;
    b.at(i / 2, i % 2 + 2) += sign * pair.y;
  }
}

template <int kParts>
__device__ __forceinline__ Fragment<kParts> to_fragment(Block b) {
  Fragment<kParts> f;
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    f.parts[part] = pack_plane(b);
    add_plane(b, f.parts[part], -1.0f);
  }
  return f;
}

template <int kParts>
__device__ __forceinline__ Block to_block(const Fragment<kParts>& f) {
  Block b = {};
#pragma unroll
  for (int part = 0; part < kParts; ++part) add_plane(b, f.parts[part], 1.0f);
  return b;
}

// sum += x yᵀ, without the product of two low parts.
template <int kParts>
__device__ __forceinline__ void add_product(Block& sum, const Fragment<kParts>& x,
                                            const Fragment<kParts>& y) {
#pragma unroll
  for (int i = 0; i < kParts; ++i) {
    const uint32_t left[4] = {x.parts[i].x, x.parts[i].z, x.parts[i].y, x.parts[i].w};
#pragma unroll
    for (int j = 0; i + j < kParts; ++j) {
      mma_m16n8k16(sum.halves[0], left, y.parts[j].x, y.parts[j].y);
      mma_m16n8k16(sum.halves[1], left, y.parts[j].z, y.parts[j].w);
    }
  }
}
