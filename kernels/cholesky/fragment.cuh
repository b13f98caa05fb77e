// The 16 x 16 block, held by one warp, and the one product of all sizes above the tiny ones.
//
// Lane 4g + t holds rows 2g, 2g+1 and columns 4t to 4t+3. That is the tensor cores' accumulator
// layout with rows and columns permuted alike, so products keep it and memory sees whole float4.
// Rounded to fp16, the same eight numbers are the lane's share of either operand of x yᵀ. Operands
// are therefore stored as they are held, in "planes" of 512 bytes, and never transposed.
#pragma once
#include <cmath>

#include "../common/fp16.cuh"
#include "../common/mma.cuh"

constexpr int kBlockSide = 16;
constexpr int kPlane = 32;  // uint4 in a plane.
constexpr int kPlaneBytes = kPlane * sizeof(uint4);

__device__ __forceinline__ int lane_index() { return threadIdx.x % 32; }
__device__ __forceinline__ int lane_row() { return lane_index() / 4 * 2; }
__device__ __forceinline__ int lane_column() { return lane_index() % 4 * 4; }

__device__ __forceinline__ float invert_power_of_two(float x) {
  return __uint_as_float(0x7f000000u - __float_as_uint(x));
}

// The power of two whose square takes a diagonal entry to between 4^kLevel and 4 times that. An
// entry that is not positive and finite gives NaN, as later pivots might not notice it.
template <int kLevel>
__device__ __forceinline__ float levelling_scale(float diagonal) {
  const bool subnormal = diagonal < 0x1p-126f;
  const int exponent = __float_as_uint(subnormal ? diagonal * 0x1p64f : diagonal) >> 23;
  const int biased = 127 + kLevel + (subnormal ? 96 : 64) - (exponent + 1) / 2;
  return diagonal > 0.0f && diagonal < INFINITY ? __uint_as_float(biased << 23) : NAN;
}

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

__device__ __forceinline__ void add_multiple(Block& sum, float factor, const Block& term) {
#pragma unroll
  for (int i = 0; i < 8; ++i) sum.at(i / 4, i % 4) += factor * term.at(i / 4, i % 4);
}

// Whether a lane's entry lies on its block's diagonal.
__device__ __forceinline__ bool on_diagonal(int row, int column) {
  return lane_row() + row == lane_column() + column;
}

// A block as the sum of kParts fp16 blocks: 11 bits with one, 22 with two. Each part is stored as
// one plane. The tensor cores want a left operand's four words in one order and a right operand's
// in another, so there are two layouts of a plane:
//   - by lanes: a uint4 for each lane, which arrives in one piece, and serves as a right operand;
//   - by words: four tiles of 8 x 8, which ldmatrix reads in either order.
template <int kParts>
struct Fragment {
  uint32_t words[kParts][4];  // Word 2e + r: the lane's row r, columns e and e + 2.

  __device__ __forceinline__ uint4 lane_words(int part) const {
    return make_uint4(words[part][0], words[part][2], words[part][1], words[part][3]);
  }
  __device__ __forceinline__ void set_lane_words(int part, uint4 v) {
    words[part][0] = v.x, words[part][2] = v.y, words[part][1] = v.z, words[part][3] = v.w;
  }

  // The largest of this lane's high parts.
  __device__ __forceinline__ float magnitude() const {
    __half2 most = __habs2(as_half2(words[0][0]));
#pragma unroll
    for (int i = 1; i < 4; ++i) most = __hmax2(most, __habs2(as_half2(words[0][i])));
    return fmaxf(__low2float(most), __high2float(most));
  }

  // By lanes. `planes` points at this lane's uint4 of the first plane.
  static __device__ __forceinline__ Fragment load(const uint4* planes) {
    Fragment f;
#pragma unroll
    for (int part = 0; part < kParts; ++part) f.set_lane_words(part, planes[part * kPlane]);
    return f;
  }
  __device__ __forceinline__ void store(uint4* planes) const {
#pragma unroll
    for (int part = 0; part < kParts; ++part) planes[part * kPlane] = lane_words(part);
  }
};

// Planes that are stored by words in shared memory.
class SharedPlanes {
 public:
  __device__ __forceinline__ explicit SharedPlanes(uint32_t address)
      : left_(address + lane_index() * 16),
        right_(left_ + (lane_index() / 8 % 2 - lane_index() / 16) * 128) {}

  __device__ __forceinline__ SharedPlanes operator+(int planes) const {
    SharedPlanes moved = *this;
    moved.left_ += planes * kPlaneBytes, moved.right_ += planes * kPlaneBytes;
    return moved;
  }

  template <int kParts>
  __device__ __forceinline__ Fragment<kParts> left(int plane) const {
    Fragment<kParts> f;
#pragma unroll
    for (int part = 0; part < kParts; ++part)
      ldmatrix(f.words[part], left_ + (plane + part) * kPlaneBytes);
    return f;
  }

  template <int kParts>
  __device__ __forceinline__ Fragment<kParts> right(int plane) const {
    Fragment<kParts> f;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      uint32_t v[4];
      ldmatrix(v, right_ + (plane + part) * kPlaneBytes);
      f.set_lane_words(part, make_uint4(v[0], v[1], v[2], v[3]));
    }
    return f;
  }

  template <int kParts>
  __device__ __forceinline__ void put(int plane, const Fragment<kParts>& f) const {
#pragma unroll
    for (int part = 0; part < kParts; ++part)
      stmatrix(left_ + (plane + part) * kPlaneBytes, f.words[part]);
  }

 private:
  uint32_t left_, right_;
};

template <int kParts>
__device__ __forceinline__ Fragment<kParts> to_fragment(Block b) {
  Fragment<kParts> f;
#pragma unroll
  for (int i = 0; i < 4 * kParts; ++i) {
    float &first = b.at(i % 2, i / 2 % 2), &second = b.at(i % 2, i / 2 % 2 + 2);
    const float2 kept = unpack_half2(f.words[i / 4][i % 4] = pack_half2(first, second));
    first -= kept.x, second -= kept.y;
  }
  return f;
}

template <int kParts>
__device__ __forceinline__ Block to_block(const Fragment<kParts>& f) {
  Block b;
#pragma unroll
  for (int i = 0; i < 4 * kParts; ++i) {
    float &first = b.at(i % 2, i / 2 % 2), &second = b.at(i % 2, i / 2 % 2 + 2);
    const float2 part = unpack_half2(f.words[i / 4][i % 4]);
    first = i < 4 ? part.x : first + part.x, second = i < 4 ? part.y : second + part.y;
  }
  return b;
}

template <int kParts>
__device__ __forceinline__ void add_parts(Block& sum, const Fragment<kParts>& x, int x_part,
                                          const Fragment<kParts>& y, int y_part) {
  const uint32_t(&right)[4] = y.words[y_part];
  mma_m16n8k16(sum.halves[0], x.words[x_part], right[0], right[2]);
  mma_m16n8k16(sum.halves[1], x.words[x_part], right[1], right[3]);
}

// x yᵀ, without the product of the two low parts. The small terms come first, because tensor cores
// round their sums toward zero.
__device__ __forceinline__ Block product(const Fragment<2>& x, const Fragment<2>& y) {
  Block sum = {};
  add_parts(sum, x, 0, y, 1), add_parts(sum, x, 1, y, 0), add_parts(sum, x, 0, y, 0);
  return sum;
}

// sum += x yᵀ. With two parts, that rounding would be the largest error, so the sum is taken
// outside.
template <int kParts>
__device__ __forceinline__ void add_product(Block& sum, const Fragment<kParts>& x,
                                            const Fragment<kParts>& y) {
  if constexpr (kParts == 1) add_parts(sum, x, 0, y, 0);
  else add_multiple(sum, 1.0f, product(x, y));
}
