// A warp's work on one row of 16 x 16 blocks.
//
// For each column p left of the diagonal, the warp subtracts the products of the finished columns,
// multiplies by the transposed inverse of diagonal block p, and takes the result's square from its
// own diagonal block. Then it factors and inverts that block. It waits only for the row that it
// needs next.
//
// Precision. Rows and columns are scaled by powers of two, to a diagonal between 2^12 and 2^14. An
// operand is the sum of two fp16 blocks, which gives 22 bits, and all else is fp32. A product with
// an inverse errs in proportion to the inverse's size, so where that is large it is refined.
#pragma once
#include "../common/sync.cuh"
#include "onchip_layout.cuh"
#include "onchip_output.cuh"

// Inverses are kept times this, and what they multiply is divided by it: both then suit fp16.
constexpr float kInverseGain = 128.0f;
constexpr float kLargeInverse = 16.0f;  // With the gain, an inverse's diagonal is at least 1.

__device__ __forceinline__ Block scaled(Block b, float2 down, float4 across = {1, 1, 1, 1}) {
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const float4 v = b.row(r);
    const float s = r ? down.y : down.x;
    b.set_row(r, {v.x * s * across.x, v.y * s * across.y, v.z * s * across.z, v.w * s * across.w});
  }
  return b;
}

template <int kRows, bool kWhole>
struct RowFactor {
  static constexpr int kAhead = kRows == kTall ? 2 : kWhole ? 3 : 4;  // Blocks on their way in.
  // Whether blocks are stored as they finish. Otherwise they wait until the row is done, as their
  // stores would take long, or take registers.
  static constexpr bool kEager = kWhole && kRows != kTall;

  const Triangle<kRows> kept;
  const InputRow<kWhole> input;
  const OutputRow<kWhole> output;
  const int i;
  Workspace<kRows>& shared = kept.shared;
  Block diagonal = input.load_diagonal(i);  // Scaled and negated once run() has begun.

  __device__ __forceinline__ void fetch(int p) const {
    if (p < i || (!kWhole && p == i && i > 0)) input.fetch(kept.landing(i, p), p, p == i);
    cp_async_commit();
  }

  __device__ __forceinline__ void publish_scales() {
    input.pad_diagonal(diagonal);
#pragma unroll
    for (int c = 0; c < 4; c += 2)
      if (on_diagonal(0, c))
        kept.row_scales(i) = {levelling_scale<6>(diagonal.at(0, c)),
                              levelling_scale<6>(diagonal.at(1, c + 1))};
  }

  // Block p of A's row, scaled, and divided by the gain.
  __device__ __forceinline__ Block take(int p) const {
    cp_async_wait<kAhead - (kWhole ? 1 : 2)>();
    __syncwarp();
    float2 scales = kept.row_scales(i);
    scales.x *= kWhole || input.row < input.n ? 1.0f / kInverseGain : 0.0f;
    scales.y *= kWhole || input.row + 1 < input.n ? 1.0f / kInverseGain : 0.0f;
    const Block fetched = input.fetched(kept.landing(i, p), kept.landing(i, p + 1));
    const Block block = scaled(fetched, scales, kept.column_scales(p));
    __syncwarp();
    if constexpr (kRows == kNarrow) cp_async_commit();  // All are on their way.
    else fetch(p + kAhead);
    return block;
  }

  // Takes off the products of this row and row p in the columns before p.
  __device__ __forceinline__ void subtract_products(Block& block, int p) const {
    const auto subtract = [&](const Block& b) { add_multiple(block, -1.0f / kInverseGain, b); };
    const SharedPlanes own = planes_of(kept.row(i)), pivot = planes_of(kept.row(p));
    if constexpr (kRows == kWide) {
      // With registers to spare, loads run ahead, and the small terms have sums of their own.
      Operand x[2], y[2];
      Block small[2] = {};
      const auto load = [&](int s, int k) {
        x[s] = own.left<2>(2 * k), y[s] = pivot.right<2>(2 * k);
      };
      const auto use = [&](int s) {
        Block large = {};
        add_parts(large, x[s], 0, y[s], 0);
        add_parts(small[0], x[s], 0, y[s], 1), add_parts(small[1], x[s], 1, y[s], 0);
        subtract(large);
      };
      load(0, 0);
#pragma unroll 1
      for (int k = 0; k + 1 < p; k += 2) {
        load(1, k + 1), use(0);
        if (k + 2 < p) load(0, k + 2);
        use(1);
      }
      if (p % 2) use(0);
      subtract(small[0]), subtract(small[1]);
    } else {
#pragma unroll 2
      for (int k = 0; k < kept.near_of(p); ++k)
        subtract(product(own.left<2>(2 * k), pivot.right<2>(2 * k)));
#pragma unroll 2
      for (int k = kept.near_of(p); k < p; ++k)
        subtract(product(Operand::load(kept.far_block(i, k)), Operand::load(kept.far_block(p, k))));
    }
  }

  // One step of iterative refinement of X Lᵀ = C. To spare registers, C waits in X's place.
  __device__ __forceinline__ void refine(Block& x, const Operand& c, int p) const {
    kept.keep(i, p, c);
    __syncwarp();
    mbarrier_wait(&shared.factor_ready[p], 0);
    const Block found = product(to_fragment<2>(x), to_fragment<2>(kept.factor(p)->get()));
    Block residual = kept.recall(i, p);
    add_multiple(residual, -1.0f / kInverseGain, found);
    add_product(x, to_fragment<2>(residual), planes_of(kept.inverse(p)).template right<2>(0));
    __syncwarp();
  }

  // Keeps block p of the row as an operand, and updates the diagonal block.
  __device__ __forceinline__ void solve(int p, bool is_last) {
    Block block = take(p);
    if (p > 0) mbarrier_wait(&shared.row_ready[p], 0), subtract_products(block, p);
    const Operand c = to_fragment<2>(block);

    mbarrier_wait(&shared.inverse_ready[p], 0);
    const Operand inverse = planes_of(kept.inverse(p)).template right<2>(0);
    block = product(c, inverse);
    if (__any_sync(kFullWarp, inverse.magnitude() > kLargeInverse)) refine(block, c, p);
    const Operand x = to_fragment<2>(block);
    kept.keep(i, p, x);
    const Block square = product(x, x);
    if (is_last) mbarrier_wait(&shared.factor_ready[p], 0);  // Row p has the scratch until then.
    add_multiple(diagonal, 1.0f, square);
    // After the last, all later rows wait for this one, so its store is put off.
    if (kEager && !is_last) output.store(unscaled(to_block(x)), p);
  }

  __device__ __forceinline__ Block unscaled(const Block& block) const {
    const float2 scales = kept.row_scales(i);
    return scaled(block, {invert_power_of_two(scales.x), invert_power_of_two(scales.y)});
  }

  // Writes the row of L, with pace(p) before each block of zeros. Returns whether this or an
  // earlier pivot has failed.
  template <class Pace>
  __device__ __forceinline__ bool run(Pace pace) {
#pragma unroll
    for (int p = 1; p < kAhead; ++p) fetch(p);
    const float2 scales = kept.row_scales(i);
    diagonal = scaled(diagonal, {-scales.x, -scales.y}, kept.column_scales(i));

    constexpr bool kLastApart = kEager && kRows == kWide;  // Elsewhere shorter code is faster.
#pragma unroll 1
    for (int p = 0; p + kLastApart < i; ++p) solve(p, !kLastApart && p + 1 == i);
    if (kLastApart && i > 0) solve(i - 1, true);

    shared.minus_diagonal.put(diagonal);
    mbarrier_arrive(&shared.row_ready[i]);  // By all lanes, each for its own copies.
    __syncwarp();
    const Elimination pivots(shared.minus_diagonal, shared.minus_gain, shared.scratch);
    planes_of(kept.inverse(i)).put(0, to_fragment<2>(pivots.solved_transposed()));
    warp_arrive(&shared.inverse_ready[i]);
    const Block factor = pivots.factor();
    kept.factor(i)->put(factor);
    mbarrier_arrive(&shared.factor_ready[i]);

    if (kEager) output.store(unscaled(factor), i);
    if (kEager && i > 0) output.store(unscaled(kept.recall(i, i - 1)), i - 1);
    const auto finished = [&](int p) {
      return unscaled(p < i ? kept.recall(i, p) : kept.factor(i)->get());
    };
    output.store_from(kEager ? i + 1 : 0, finished, pace);
    return isnan(factor.at(0, 0));
  }
};
