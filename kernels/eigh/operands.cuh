// 16 x 16 tiles for products with eigenvectors, in one fp16 plane or, when split, a high and a low
// one.
#pragma once
#include "../common/fp16.cuh"
#include "../common/mma.cuh"
#include "../common/tensor_copy.cuh"

// Two mma accumulators: columns 0-7 and 8-15.
struct Accumulator {
  float half[2][4];

  // Neighbours in row g + 8 (word % 2) and columns 2t + 8 (word / 2), as in an A operand.
  __device__ __forceinline__ float2 pair(int word) const {
    return make_float2(half[word / 2][word % 2 * 2], half[word / 2][word % 2 * 2 + 1]);
  }
  __device__ __forceinline__ void set_pair(int word, float2 pair) {
    half[word / 2][word % 2 * 2] = pair.x, half[word / 2][word % 2 * 2 + 1] = pair.y;
  }

  // As the k-th tile in 16 rows of a box of fp32.
  __device__ __forceinline__ static float2& in_box(char* box, int k, int word, int lane) {
    return *reinterpret_cast<float2*>(
        box + box_offset(word % 2 * 8 + lane / 4, 64 * k + word / 2 * 32 + lane % 4 * 8));
  }
  __device__ __forceinline__ void load_from_box(char* box, int k, int lane) {
#pragma unroll
    for (int word = 0; word < 4; ++word) set_pair(word, in_box(box, k, word, lane));
  }
  __device__ __forceinline__ void store_in_box(char* box, int k, int lane) const {
#pragma unroll
    for (int word = 0; word < 4; ++word) in_box(box, k, word, lane) = pair(word);
  }

  // For sums over several warps, through shared memory.
  __device__ __forceinline__ void store(float4 (&to)[2][32], int lane) const {
#pragma unroll
    for (int h = 0; h < 2; ++h)
      to[h][lane] = make_float4(half[h][0], half[h][1], half[h][2], half[h][3]);
  }
  __device__ __forceinline__ void add(const float4 (&from)[2][32], int lane) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float4 part = from[h][lane];
      half[h][0] += part.x, half[h][1] += part.y, half[h][2] += part.z, half[h][3] += part.w;
    }
  }
};

// Either an A operand, or two B operands side by side. The low plane is not rescaled: every
// operand here is of order one, so its absolute error of 2^-25 is all that counts.
template <int kPlanes>
struct alignas(16) Operand {
  uint32_t plane[kPlanes][4];
};

template <int kPlanes>
__device__ __forceinline__ void set_pair(Operand<kPlanes>& to, int word, float first,
                                         float second) {
  const SplitHalf2 pair = split_half2(first, second, 1.0f);
  to.plane[0][word] = pair.high;
  if constexpr (kPlanes == 2) to.plane[1][word] = pair.low;
}

template <int kPlanes>
__device__ __forceinline__ Operand<kPlanes> to_operand(const Accumulator& c) {
  Operand<kPlanes> a;
#pragma unroll
  for (int word = 0; word < 4; ++word) set_pair(a, word, c.pair(word).x, c.pair(word).y);
  return a;
}

template <int kPlanes>
__device__ __forceinline__ void multiply_add(Accumulator& c, const Operand<kPlanes>& a,
                                             const Operand<kPlanes>& b) {
#pragma unroll
  for (int term = 0; term < 2 * kPlanes - 1; ++term)
#pragma unroll
    for (int h = 0; h < 2; ++h)
      mma_m16n8k16(c.half[h], a.plane[term % 2], b.plane[term / 2][2 * h],
                   b.plane[term / 2][2 * h + 1]);
}

// How a product uses a tile T of a box: T times something, something times T, or times T'.
enum class Use { kLeft, kRight, kRightTransposed };

// Reads operands from boxes of fp16, in which two planes alternate every 16 bytes.
template <Use kUse, int kPlanes = 1>
struct BoxReader {
  uint32_t address;  // Of this lane's row in the first tile.

  // `first_row` is the address of a row whose number in its box is a multiple of 8.
  __device__ __forceinline__ BoxReader(Smem first_row, int lane)
      : address(first_row.address +
                (kUse == Use::kRightTransposed
                     ? box_offset(lane / 16 * 8 + lane % 8, (lane & 8) * 2 * kPlanes)
                     : box_offset(lane % 16, (lane & 16) * kPlanes))) {}

  // The tile that lies `down` and `across` tiles from the first.
  __device__ __forceinline__ Operand<kPlanes> operator()(int down, int across) const {
    Operand<kPlanes> tile;
#pragma unroll
    for (int p = 0; p < kPlanes; ++p) {
      const uint32_t row = (address ^ 16 * (2 * across * kPlanes + p)) + down * 16 * kBoxRowBytes;
      if constexpr (kUse == Use::kRight)
        ldmatrix_trans(tile.plane[p], row);
      else
        ldmatrix(tile.plane[p], row);
    }
    return tile;
  }
};
