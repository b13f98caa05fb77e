// 16 x 16 tiles for products with eigenvectors, in one fp16 plane or, when split, a high and a low one.
#pragma once
#include "../common/fp16.cuh"
#include "../common/mma.cuh"

// Two mma accumulators: columns 0-7 and 8-15.
struct Accumulator {
  float half[2][4];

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
__device__ __forceinline__ void set_pair(Operand<kPlanes>& to, int word, float first, float second) {
  const SplitHalf2 pair = split_half2(first, second, 1.0f);
  to.plane[0][word] = pair.high;
  if constexpr (kPlanes == 2) to.plane[1][word] = pair.low;
}

template <int kPlanes>
__device__ __forceinline__ Operand<kPlanes> to_operand(const Accumulator& c) {
  Operand<kPlanes> a;
#pragma unroll
  for (int word = 0; word < 4; ++word)
    set_pair(a, word, c.half[word / 2][word % 2 * 2], c.half[word / 2][word % 2 * 2 + 1]);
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

// What the back-transform needs to know of a panel besides its reflectors, as B operands, lane by
// lane. With the panel in groups of 16, tile (i, j) takes weights of group j to those of group i.
template <int kPanel, int kPlanes>
struct PanelFactor {
  static constexpr int kGroups = kPanel / 16, kTiles = kGroups * (kGroups + 1) / 2;
  static __host__ __device__ constexpr int index(int i, int j) { return j * (j + 1) / 2 + i; }

  // For i < j, the products of the two groups' reflectors. For i = j, the group's triangular
  // factor -T without its diagonal.
  Operand<kPlanes> tiles[kTiles][32];
  float diagonal[kPanel];  // Of -T, which is -tau.
};
