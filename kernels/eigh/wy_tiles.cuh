// 16 x 16 tiles for products with eigenvectors, in one fp16 plane or, when split, a high and a low one.
#pragma once
#include "../common/fp16.cuh"
#include "../common/mma.cuh"

// Halves added to a row in shared memory, so that the eight rows of an ldmatrix miss each other.
constexpr int kRowPad = 8;

// Two mma accumulators: columns 0-7 and 8-15.
struct Accumulator {
  float half[2][4];
};

// Either an A operand, or two B operands side by side. The low plane is not rescaled: every
// operand here is of order one, so its absolute error of 2^-25 is all that counts.
template <int kPlanes>
struct Operand {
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

// The B operands of a product with the transpose of a tile in shared memory, or with the tile.
template <bool kTransposed, int kPlanes, int kRows, int kStride>
__device__ __forceinline__ Operand<kPlanes> load_operand(const __half (&from)[kPlanes][kRows][kStride],
                                                         int row, int column, int lane) {
  Operand<kPlanes> b;
#pragma unroll
  for (int p = 0; p < kPlanes; ++p) {
    const uint32_t corner = Smem(from).address + 2 * ((p * kRows + row) * kStride + column);
    if constexpr (kTransposed)
      ldmatrix(b.plane[p], corner + 2 * ((lane / 16 * 8 + lane % 8) * kStride + (lane & 8)));
    else
      ldmatrix_trans(b.plane[p], corner + 2 * (lane % 16 * kStride + lane / 16 * 8));
  }
  return b;
}

// What the back-transform needs of a panel's triangular factor T, laid out as in shared memory.
template <int kPanel, int kPlanes>
struct alignas(16) PanelFactor {
  __half above[kPlanes][kPanel][kPanel + kRowPad];  // -T above the diagonal, zero elsewhere.
  float diagonal[kPanel];                           // -T on the diagonal, which is -tau.
};
