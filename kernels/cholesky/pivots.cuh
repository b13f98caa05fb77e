// Elimination of a 16 x 16 block S = L Lᵀ by one warp, in fp32, which also solves 16 further rows:
// X Lᵀ = C. Its time is the chain from pivot to pivot, which is most of a lone matrix's time.
//
// Lanes 0 to 15 hold the rows of -S, and lanes 16 to 31 those of -C. A round eliminates two columns
// with one exchange through shared memory. With the corner [p q; q s], the first column is x and
// the second, y, becomes p y - q x: free of division, so that the exchange runs side by side with
// the reciprocals. Every lane works out the next corner for itself, and square roots wait until the
// end.
//
// The cubes of the pivots must lie in the float range. Only the lower triangle of S is used.
#pragma once
#include <cmath>

#include "../common/fast_math.cuh"
#include "../common/warp.cuh"
#include "fragment.cuh"

// A block on its way from the tensor cores' layout to a row a lane.
struct StagedBlock {
  float4 quads[69];

  // These places avoid bank conflicts both ways.
  static __device__ __forceinline__ constexpr int place(int row, int quarter) {
    return 17 * quarter + 2 * (quarter / 2) + row;
  }
  __device__ __forceinline__ void put(const Block& block) {
#pragma unroll
    for (int r = 0; r < 2; ++r) quads[place(lane_row() + r, lane_index() % 4)] = block.row(r);
  }
  __device__ __forceinline__ void put_identity(float factor) {
    Block block;
#pragma unroll
    for (int i = 0; i < 8; ++i) block.at(i / 4, i % 4) = on_diagonal(i / 4, i % 4) ? factor : 0.0f;
    put(block);
  }
};

class Elimination {
  static constexpr int kRounds = kBlockSide / 2;
  static constexpr int kStride = 2 * 32 + 4;  // Each lane's x and y of one round, and padding.

 public:
  static constexpr int kScratchFloats = (kRounds + 2) * kStride;

  // `scratch` is the warp's own shared memory, aligned to 16 bytes. It holds the results.
  __device__ __forceinline__ Elimination(const StagedBlock& minus_s, const StagedBlock& minus_c,
                                         float* scratch)
      : scratch_(scratch) {
    const int lane = lane_index();
    const float4* const own = (lane < kBlockSide ? minus_s : minus_c).quads + lane % kBlockSide;
    float p = minus_s.quads[0].x, q = minus_s.quads[1].x, s = minus_s.quads[1].y;
    float2 row[kRounds];        // This lane's entries, by pairs of columns.
    float2 multiples[kRounds] = {};  // What each round subtracts, as multiples of its two columns.
    const auto fetch = [&](int quarter) {
      const float4 v = own[StagedBlock::place(0, quarter)];
      row[2 * quarter] = make_float2(v.x, v.y), row[2 * quarter + 1] = make_float2(v.z, v.w);
    };
    const auto subtract = [](float entry, float2 multiple, float top_x, float top_y) {
      return fmaf(-multiple.y, top_y, fmaf(-multiple.x, top_x, entry));
    };
    const auto update = [&](int pair, int round, float4 top) {
      row[pair].x = subtract(row[pair].x, multiples[round], top.x, top.y);
      row[pair].y = subtract(row[pair].y, multiples[round], top.z, top.w);
    };
    fetch(0);

#pragma unroll
    for (int r = 0; r < kRounds; ++r) {
      const int ahead = kRounds + r % 2;  // Where the next two columns pass, not yet updated.
      const float x = row[r].x, y = fmaf(p, row[r].y, -q * x), determinant = fmaf(p, s, -q * q);
      reinterpret_cast<float2*>(scratch + r * kStride)[lane] = make_float2(x, y);
      if (r + 1 < kRounds) reinterpret_cast<float2*>(scratch + ahead * kStride)[lane] = row[r + 1];
      __syncwarp();
      if (r < 2 || lane_column() == r / 2 * 4) column_corners_[r % 2] = make_float2(p, determinant);
      if (r < 1 || lane_row() == 2 * r) row_corner_ = make_float2(p, determinant);
      if (r + 1 == kRounds) break;

      const float4 top = two_rows(r, r + 1), corner = two_rows(ahead, r + 1);
      const float x_weight = fast_rcp(p), y_weight = x_weight * fast_rcp(determinant);
      multiples[r] = make_float2(x * x_weight, y * y_weight);
      // The same operations as in the corner's own rows, so that both get the same bits.
      const float2 upper = make_float2(top.x * x_weight, top.y * y_weight);
      const float2 lower = make_float2(top.z * x_weight, top.w * y_weight);
      p = subtract(corner.x, upper, top.x, top.y);
      q = subtract(corner.z, lower, top.x, top.y);
      s = subtract(corner.w, lower, top.z, top.w);
      update(r + 1, r, top);
      // Later columns are brought up to date only when they are near, which evens out the work.
      if (r == 0) fetch(1);
      if (r + 2 < kRounds) update(r + 2, r, two_rows(r, r + 2));
      if (r == 1 || r == 3) fetch((r + 3) / 2);
#pragma unroll
      for (int earlier = 0; earlier < kRounds; ++earlier)
        if (earlier <= r && r + 3 < kRounds) update(r + 3, earlier, two_rows(earlier, r + 3));
    }
  }

  // X. The column of a pivot that is not positive is not finite.
  __device__ __forceinline__ Block solved() const { return scaled_rows(kRounds); }

  // Xᵀ, which is -L⁻¹ if the further rows were the identity's.
  __device__ __forceinline__ Block solved_transposed() const {
    const float2 scale = scales(row_corner_);
    Block x;
#pragma unroll
    for (int c = 0; c < 4; c += 2) {
      const float4 v = two_rows(lane_row() / 2, kRounds + (lane_column() + c) / 2);
      x.at(0, c) = v.x * scale.x, x.at(0, c + 1) = v.z * scale.x;
      x.at(1, c) = v.y * scale.y, x.at(1, c + 1) = v.w * scale.y;
    }
    return x;
  }

  // L, with zeros above its diagonal, and NaN elsewhere if any pivot is not positive and finite.
  __device__ __forceinline__ Block factor() const {
    bool positive = true;
#pragma unroll
    for (const float2& corner : column_corners_)
      positive &= corner.x < 0.0f && corner.y > 0.0f && corner.y < INFINITY;
    positive = __all_sync(kFullWarp, positive);
    Block l = scaled_rows(0);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float& entry = l.at(i / 4, i % 4);
      entry = lane_column() + i % 4 > lane_row() + i / 4 ? 0.0f : positive ? entry : NAN;
    }
    return l;
  }

 private:
  // A round's x and y in lanes 2 * pair and 2 * pair + 1.
  __device__ __forceinline__ float4 two_rows(int round, int pair) const {
    return reinterpret_cast<const float4*>(scratch_ + round * kStride)[pair];
  }

  // What turns x and y into columns of L, from their round's p and determinant.
  static __device__ __forceinline__ float2 scales(float2 corner) {
    return make_float2(-fast_rsqrt(-corner.x), fast_rsqrt(-corner.x * corner.y));
  }

  __device__ __forceinline__ Block scaled_rows(int first_pair) const {
    Block block;
#pragma unroll
    for (int c = 0; c < 4; c += 2) {
      const float2 scale = scales(column_corners_[c / 2]);
      const float4 v = two_rows((lane_column() + c) / 2, first_pair + lane_row() / 2);
      block.at(0, c) = v.x * scale.x, block.at(0, c + 1) = v.y * scale.y;
      block.at(1, c) = v.z * scale.x, block.at(1, c + 1) = v.w * scale.y;
    }
    return block;
  }

  const float* const scratch_;
  float2 column_corners_[2], row_corner_;  // Of the rounds that this lane's part of a Block needs.
};
