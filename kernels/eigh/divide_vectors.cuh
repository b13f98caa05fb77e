// Eigenvectors in memory, and the tensor-core pieces that merge them.
//
// A merged node's vectors are U diag(Q1, Q2), where U_ji is proportional to z_i / (p_i - root_j).
// U is never stored: each lane computes its own fragments. Operands are fp16 and sums fp32. With
// kSplit a number is the sum of two fp16, and a product takes three.
//
// A product leaves each lane with four pairs of columns that lie 8 apart. It stores them side by
// side, which transposes the 4 x 4 pairs of every 32 columns. The next level undoes that in the
// same way, so a leaf starts in whichever order makes the result's the natural one.
#pragma once
#include "../common/fast_math.cuh"
#include "../common/fp16.cuh"
#include "../common/mma.cuh"
#include "divide_tree.cuh"

// The diagonal blocks of one level's eigenvectors, each moved to column 0.
template <bool kSplit>
struct VectorRows {
  static constexpr int kPlanes = kSplit ? 2 : 1;
  using Words = uint32_t[kPlanes][4];  // Eight numbers.

  __half* planes[kPlanes];
  float* full;  // If set, with kSplit, the numbers are here in fp32 instead.
  int stride;  // Offsets within a node fit in 32 bits, unsigned.

  __device__ __forceinline__ VectorRows from(int64_t row, int column) const {
    VectorRows moved = *this;
#pragma unroll
    for (__half*& plane : moved.planes) plane += row * stride + column;
    if (kSplit && full) moved.full += row * stride + column;
    return moved;
  }

  __device__ __forceinline__ void store(unsigned at, const float (&x)[8]) const {
    if (kSplit && full) {
      reinterpret_cast<float4*>(full + at)[0] = {x[0], x[1], x[2], x[3]};
      reinterpret_cast<float4*>(full + at)[1] = {x[4], x[5], x[6], x[7]};
      return;
    }
    SplitHalf2 p[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) p[i] = split_half2(x[2 * i], x[2 * i + 1], 1.0f);
    *reinterpret_cast<uint4*>(planes[0] + at) = {p[0].high, p[1].high, p[2].high, p[3].high};
    if constexpr (kSplit)
      *reinterpret_cast<uint4*>(planes[1] + at) = {p[0].low, p[1].low, p[2].low, p[3].low};
  }

  __device__ __forceinline__ void store_words(unsigned at, const Words& words) const {
    if (kSplit && full) {
      float x[8];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 high = unpack_half2(words[0][i]), low = unpack_half2(words[kPlanes - 1][i]);
        x[2 * i] = high.x + low.x, x[2 * i + 1] = high.y + low.y;
      }
      return store(at, x);
    }
#pragma unroll
    for (int p = 0; p < kPlanes; ++p)
      *reinterpret_cast<uint4*>(planes[p] + at) = {words[p][0], words[p][1], words[p][2],
                                                   words[p][3]};
  }
};

// A warp's 32 rows of a product, in 32 columns. With g = lane / 4, a lane has eight numbers in each
// of rows g, g + 8, g + 16 and g + 24.
struct ProductSums {
  float tiles[2][4][4];

  template <bool kSplit>
  __device__ __forceinline__ void store(int row, VectorRows<kSplit> out, unsigned at) const {
    float x[8];
#pragma unroll
    for (int c = 0; c < 8; ++c) x[c] = tiles[row / 2][c / 2][row % 2 * 2 + c % 2];
    out.store(at + threadIdx.x % 4 * 8, x);
  }
};

// The same rows of U, for 32 terms.
template <bool kSplit>
struct Coefficients {
  uint32_t high[2][2][4], low[2][2][4];

  // `observe(row, term, a, b)` sees the coefficients of two neighbouring terms before rounding.
  template <class Observer>
  __device__ __forceinline__ void generate(const RowRecipe (&recipes)[4], const float2* terms,
                                           Observer observe) {
#pragma unroll
    for (int octet = 0; octet < 4; ++octet) {
      const int term = 8 * octet + threadIdx.x % 4 * 2;
      float x[4];
      load_four(x, terms + term);
#pragma unroll
      for (int row = 0; row < 4; ++row) {
        const RowRecipe& r = recipes[row];
        const float to_a = fmaf(x[0] - r.origin, r.norm, r.shift);
        const float to_b = fmaf(x[2] - r.origin, r.norm, r.shift);
        // Sharing a reciprocal in half of the rows balances the two kinds of arithmetic unit.
        const float both = fast_rcp(to_a * to_b);
        const float a = row % 2 ? x[1] * to_b * both : x[1] * fast_rcp(to_a);
        const float b = row % 2 ? x[3] * to_a * both : x[3] * fast_rcp(to_b);
        observe(row, term, a, b);
        const SplitHalf2 pair = split_half2(a, b, 1.0f);
        high[octet / 2][row / 2][octet % 2 * 2 + row % 2] = pair.high;
        low[octet / 2][row / 2][octet % 2 * 2 + row % 2] = pair.low;
      }
    }
  }

  // Adds the product with 32 x 32 numbers in shared memory. `pitch` and `to_low` are the bytes from
  // row to row and from plane to plane.
  __device__ __forceinline__ void multiply(ProductSums& sums, uint32_t vectors, int pitch,
                                           int to_low) const {
    const int lane = threadIdx.x % 32;
    vectors += lane % 16 * pitch + lane / 16 * 16;
#pragma unroll
    for (int step = 0; step < 2; ++step) {
      uint32_t b[2][4];
      const auto load = [&](uint32_t from) {
        ldmatrix_trans(b[0], from + 16 * step * pitch);
        ldmatrix_trans(b[1], from + 16 * step * pitch + 32);
      };
      const auto add = [&](const uint32_t(&a)[2][4]) {
#pragma unroll
        for (int i = 0; i < 4; ++i)
#pragma unroll
          for (int t = 0; t < 2; ++t)
            mma_m16n8k16(sums.tiles[t][i], a[t], b[i / 2][i % 2 * 2], b[i / 2][i % 2 * 2 + 1]);
      };
      load(vectors);
      add(high[step]);
      if constexpr (kSplit) {
        add(low[step]);
        load(vectors + to_low);
        add(high[step]);
      }
    }
  }
};
