// S = L Lᵀ and L⁻¹ for a 16 x 16 block, in fp32, by one warp and in few registers. (pivots.cuh
// needs half as many again, and solves further rows.) The time is the chain from pivot to pivot.
//
// The block stays in the tensor cores' layout (fragment.cuh). A round eliminates two columns, x and
// y, with one exchange through shared memory. With [p q; q s] on the diagonal, y becomes p y - q x,
// whose pivot is the determinant; so both reciprocals start at once. Square roots wait to the end.
//
// The same column operations turn the identity into L⁻ᵀ, and its rows need no room of their own:
// when a row of S has served as a pivot row, a row of the identity is added to it, multiplied by so
// much that what was there is lost in rounding.
//
// Entries must be below 2^16 in magnitude and pivots above 2^-30. What stands above the diagonal
// has no other effect.
#pragma once
#include <cmath>

#include "../common/fast_math.cuh"
#include "../common/warp.cuh"
#include "fragment.cuh"

constexpr float kIdentityWeight = 0x1p60f;
constexpr int kRounds = kBlockSide / 2;

// Two rows of a round's two columns.
struct alignas(16) ColumnPair {
  float x0, y0, x1, y1;

  __device__ __forceinline__ float determinant() const { return fmaf(x0, y1, -x1 * x1); }
  // With x taken out of y, where `corner` is on the diagonal.
  __device__ __forceinline__ ColumnPair reduced(const ColumnPair& corner) const {
    return {x0, fmaf(corner.x0, y0, -corner.x1 * x0), x1, fmaf(corner.x0, y1, -corner.x1 * x1)};
  }
  // For a corner: the factors that turn x and the reduced y into columns of L, times `factor`.
  // Unless both pivots are positive and finite, one of them is not finite.
  __device__ __forceinline__ float2 scales(float factor) const {
    const float product = x0 * determinant(), checked = fmaf(product, 0.0f, factor);
    return make_float2(checked * fast_rsqrt(x0), checked * fast_rsqrt(product));
  }
};

// Every round's columns. The pad keeps the rounds in different banks.
struct DiagonalScratch {
  ColumnPair rounds[kRounds][kRounds + 1];
};

// Returns factor * L⁻¹, with zeros above its diagonal; the row of a failing pivot is not finite.
// `scratch` is in shared memory, and keeps what finish_factor needs.
__device__ __forceinline__ Block invert_factor(Block s, float factor, DiagonalScratch& scratch) {
  const int own_round = lane_row() / 2, first_round = lane_column() / 2;
  const auto publish = [&](int round, int c) {
    const ColumnPair held = {s.at(0, c), s.at(0, c + 1), s.at(1, c), s.at(1, c + 1)};
    if (first_round + c / 2 == round) scratch.rounds[round][own_round] = held;
    __syncwarp();
  };
  const auto eliminate = [&](int round) {
    const ColumnPair* const pairs = scratch.rounds[round];
    const ColumnPair corner = pairs[round];
    ColumnPair own = pairs[own_round];
    if (own_round == round) own.x0 = own.y1 = kIdentityWeight;
    own = own.reduced(corner);
    const float x_weight = fast_rcp(corner.x0), y_weight = fast_rcp(corner.determinant());
    const float x0 = own.x0 * x_weight, y0 = own.y0 * x_weight * y_weight;
    const float x1 = own.x1 * x_weight, y1 = own.y1 * x_weight * y_weight;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int c = 2 * ((round + 1 + i) % 2);  // The next round's columns first.
      const ColumnPair top = pairs[first_round + c / 2].reduced(corner);
      s.at(0, c) = fmaf(-y0, top.y0, fmaf(-x0, top.x0, s.at(0, c)));
      s.at(1, c) = fmaf(-y1, top.y0, fmaf(-x1, top.x0, s.at(1, c)));
      s.at(0, c + 1) = fmaf(-y0, top.y1, fmaf(-x0, top.x1, s.at(0, c + 1)));
      s.at(1, c + 1) = fmaf(-y1, top.y1, fmaf(-x1, top.x1, s.at(1, c + 1)));
    }
  };
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    publish(round, round % 2 * 2);
    if (round + 1 < kRounds) eliminate(round);
  }

  // The columns of L⁻ᵀ are the rows of the inverse.
  const ColumnPair* const pairs = scratch.rounds[own_round];
  const ColumnPair corner = pairs[own_round];
  const float2 scales = corner.scales(factor / kIdentityWeight);
  Block inverse;
#pragma unroll
  for (int c = 0; c < 4; c += 2) {
    const int round = first_round + c / 2;
    ColumnPair v = {};
    if (round == own_round) v.x0 = v.y1 = kIdentityWeight;
    if (round < own_round) v = pairs[round];
    v = v.reduced(corner);
    inverse.at(0, c) = v.x0 * scales.x, inverse.at(0, c + 1) = v.x1 * scales.x;
    inverse.at(1, c) = v.y0 * scales.y, inverse.at(1, c + 1) = v.y1 * scales.y;
  }
  return inverse;
}

// Returns L, with zeros above its diagonal, and NaN elsewhere if any pivot has failed.
__device__ __forceinline__ Block finish_factor(const DiagonalScratch& scratch) {
  const int row = lane_row(), column = lane_column();
  Block l;
  bool positive = true;
#pragma unroll
  for (int c = 0; c < 4; c += 2) {
    const int round = (column + c) / 2;
    const ColumnPair* const pairs = scratch.rounds[round];
    const ColumnPair corner = pairs[round], v = pairs[row / 2].reduced(corner);
    const float2 scales = corner.scales(1.0f);
    positive &= scales.x * scales.y < INFINITY;
    l.at(0, c) = v.x0 * scales.x, l.at(0, c + 1) = v.y0 * scales.y;
    l.at(1, c) = v.x1 * scales.x, l.at(1, c + 1) = v.y1 * scales.y;
  }
  positive = __all_sync(kFullWarp, positive);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    float& entry = l.at(i / 4, i % 4);
    entry = column + i % 4 > row + i / 4 ? 0.0f : positive ? entry : NAN;
  }
  return l;
}
