// The secular equation f(x) = 1 + sum_i w_i / (p_i - x) = 0, whose roots are the eigenvalues of
// diag(p) + rho z z^T for w_i = rho z_i^2. One thread finds one root; all is fp32.
//
// A root is held as an offset from the nearer of its two poles, so that its distance from every
// pole has full relative accuracy. Each step keeps that pole's term exact and fits all the others
// with a constant and one free pole, matching two derivatives. Convergence is cubic and the fit's
// error can be bounded, so the last step needs no evaluation to confirm it: most roots take two.
//
// Only the first evaluation visits all poles. Later ones sum a window round the root and continue
// the rest by its Taylor series, which is renewed whenever its error bound is too large.
//
// An eigenvector is z_i / (p_i - root), of squared norm f'(root) / rho. That is orthogonal enough
// for fp16, as deflation has removed the small z that make roots ill-conditioned. For more, z is
// recomputed so that the roots found are exact (Gu and Eisenstat).
#pragma once
#include "../common/fast_math.cuh"
#include "divide_tree.cuh"

constexpr int kWindowPoles = 24;

// A block's own lists. The poles are distinct ascending integers. From `count` to `padded`, a
// multiple of 8, poles and origins are kFarPole, and weights and offsets are zero.
struct SecularEquation {
  float *poles, *weights, *origins, *offsets;
  int count, padded;
  float rho;  // The weights sum to 2 rho at most.

  __device__ __forceinline__ float pole_or_far(int i) const {
    const float pole = poles[max(min(i, count - 1), 0)];
    return i < 0 ? -kFarPole : i < count ? pole : kFarPole;
  }

  __device__ __forceinline__ void pad(int i) const {
    poles[i] = origins[i] = kFarPole;
    weights[i] = offsets[i] = 0.0f;
  }
};

struct SecularRoot {
  float origin, offset;
  float slope;  // Of f, about as accurate as the offset.
};

// Some of the terms of f, f' and f'' / 2.
struct SecularSums {
  float value, slope, bend;

  // Takes in kCount poles from `first` on.
  template <int kCount>
  __device__ __forceinline__ void add(const SecularEquation& eq, int first, SecularRoot at) {
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      float poles[4], weights[4];
      load_four(poles, eq.poles + first + i);
      load_four(weights, eq.weights + first + i);
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        const float inverse = fast_rcp((poles[c] - at.origin) - at.offset);
        const float steepness = weights[c] * inverse * inverse;
        value = fmaf(weights[c], inverse, value);
        slope += steepness;
        bend = fmaf(steepness, inverse, bend);
      }
    }
  }
};

__device__ __forceinline__ SecularSums sum_all_poles(const SecularEquation& eq, SecularRoot at) {
  SecularSums sums{};
#pragma unroll 2
  for (int i = 0; i < eq.padded; i += 8) sums.add<8>(eq, i, at);
  return sums;
}

// The same for the lanes in `wanted`. If they are few, the whole warp serves them one at a time.
__device__ __forceinline__ SecularSums sum_all_poles(const SecularEquation& eq, SecularRoot at,
                                                     unsigned wanted) {
  constexpr int kPolesPerReduction = 10;  // A warp's reduction costs as much as this many terms.
  if (__popc(wanted) * (4 * ((eq.padded + 127) / 128) + kPolesPerReduction) >= eq.padded)
    return sum_all_poles(eq, at);
  const int lane = threadIdx.x % 32;
  SecularSums mine{};
  for (; wanted; wanted &= wanted - 1) {
    const int owner = __ffs(wanted) - 1;
    const SecularRoot point{__shfl_sync(kFullWarp, at.origin, owner),
                            __shfl_sync(kFullWarp, at.offset, owner)};
    SecularSums part{};
#pragma unroll 1
    for (int i = 4 * lane; i < eq.padded; i += 128) part.add<4>(eq, i, point);
    const SecularSums whole{warp_sum(part.value), warp_sum(part.slope), warp_sum(part.bend)};
    if (lane == owner) mine = whole;
  }
  return mine;
}

// The terms of the poles outside a root's window, expanded about a point of its interval.
struct FarField {
  SecularSums sums;
  float offset;             // Of that point from the root's origin.
  float inverse_clearance;  // One over the distance from the interval to the nearest such pole.

  __device__ __forceinline__ void renew(SecularSums all, SecularSums near, float at) {
    sums = {all.value - near.value, fmaxf(all.slope - near.slope, 0x1p-22f * all.slope),
            all.bend - near.bend};
    offset = at;
  }

  // Whether the series would move the root, or the slope there, by more than the tolerance.
  __device__ __forceinline__ bool is_stale(float at, float near_slope, float tolerance) const {
    const float move = fabsf(at - offset), reach = move * inverse_clearance, x = fabsf(at);
    const float error = sums.slope * reach * reach * fmaxf(move, x);
    return (x > 4.0f * fabsf(offset)) | (error > tolerance * x * (near_slope + sums.slope));
  }

  __device__ __forceinline__ SecularSums add_to(SecularSums near, float at) const {
    const float move = at - offset, mean_slope = fmaf(move, sums.bend, sums.slope);
    return {near.value + fmaf(move, mean_slope, sums.value),
            near.slope + fmaf(move, sums.bend, mean_slope), near.bend + sums.bend};
  }
};

// The search for one root, mirrored if need be so that the root lies to the right of its origin.
struct RootSearch {
  float x, low, high;   // The iterate and its bracket, as distances from the origin.
  float weight;         // Of the origin.
  float behind, ahead;  // Distances from the origin to the poles on either side.

  // Moves x, given f and its derivatives there. Returns whether the new x is within tolerance.
  __device__ __forceinline__ bool step(float f, float slope, float bend, float tolerance,
                                       bool trust_fit) {
    high = f > 0.0f ? x : high;
    low = f > 0.0f ? low : x;

    // Without the origin's term, f(x + s) is about rest + rest_slope s / (1 - curve s). The limits
    // on the slope and the curve only ever remove rounding errors.
    const float inverse = fast_rcp(x), term = weight * inverse;
    const float rest = f + term;
    const float rest_slope = fmaxf(slope - term * inverse, 0x1p-23f * slope);
    const float to_behind = fast_rcp(behind + x), to_ahead = fast_rcp(ahead - x);
    const float curve = fminf(
        fmaxf((bend + term * inverse * inverse) * fast_rcp(rest_slope), -to_behind), to_ahead);
    const float lean = fmaxf(fmaf(curve, x, 1.0f), behind * to_behind);

    // The fit meets weight / y at the least positive root of a y^2 + b y = c.
    const float a = rest_slope - rest * curve;
    const float b = rest * lean - rest_slope * x + weight * curve;
    const float c = weight * lean;
    const float radical = fast_sqrt(fmaxf(fmaf(b, b, 4.0f * a * c), 0.0f));
    const float y = (b > 0.0f ? 2.0f * c : radical - b) * fast_rcp(b > 0.0f ? b + radical : 2 * a);

    // The fit is off by at most rest_slope |s|^3 / (distance to the nearest other pole)^2.
    const float move = fabsf(y - x);
    const float reach = move * fmaxf(fast_rcp(behind + fminf(x, y)), to_ahead);
    const bool converged =
        (y > 0.0f) & (y <= 4.0f * x) &
        (rest_slope * move * reach * reach * y <= tolerance * fmaf(rest_slope * y, y, weight));
    const bool usable = converged | (trust_fit & (y > low) & (y < high));
    const float middle = fast_sqrt(low * high);
    x = usable ? fminf(fmaxf(y, low), high) : middle;
    return converged | (high - low <= 0x1p-20f * high);
  }
};

// Finds the root above pole `index`. The whole warp calls; a lane with index >= count only helps.
// With kWindowed it shares one equation, of kWindow poles or more with the padding. Otherwise there
// are just kWindow, and the slope is not returned.
template <int kWindow, bool kWindowed>
__device__ __forceinline__ SecularRoot find_root(const SecularEquation& eq, int index,
                                                 float tolerance) {
  // Halving the exponent's range alone closes any bracket in 27 steps.
  constexpr int kFittedSteps = 12, kMaxSteps = kFittedSteps + 28;
  bool done = index >= eq.count;
  const bool outermost = index == eq.count - 1;
  const float below = eq.pole_or_far(index), above = eq.pole_or_far(index + 1);
  const float half_gap = done ? 1.0f : outermost ? 1.01f * eq.rho : 0.5f * (above - below);
  SecularRoot root{done ? -kFarPole : below, half_gap};

  int window = 0;
  FarField far{};
  if constexpr (kWindowed) {
    window = max(min((index + 2 - kWindow / 2) & -4, eq.padded - kWindow), 0);
    const float to_right = outermost ? kFarPole : eq.pole_or_far(window + kWindow) - above;
    far.inverse_clearance = fast_rcp(fminf(below - eq.pole_or_far(window - 1), to_right));
  }

  const float weight_below = eq.weights[min(index, eq.padded - 1)];
  const float weight_above = eq.weights[min(index + 1, eq.padded - 1)];
  const float gap_below = below - eq.pole_or_far(index - 1);
  const float gap_above = eq.pole_or_far(index + 2) - above;
  RootSearch search{};
  search.x = half_gap, search.high = outermost ? 2.0f * half_gap : half_gap;
  search.ahead = above - below;
  float side = 1.0f;
#pragma unroll 1
  for (int steps = 0; steps < kMaxSteps; ++steps) {
    SecularSums sums{};
    sums.add<kWindow>(eq, window, root);
    if constexpr (kWindowed) {
      const bool stale = !done & ((steps == 0) | far.is_stale(root.offset, sums.slope, tolerance));
      const unsigned wanted = eq.padded > kWindow ? __ballot_sync(kFullWarp, stale) : 0;
      if (wanted) {
        const SecularSums all = sum_all_poles(eq, root, wanted);
        if (stale) far.renew(all, sums, root.offset);
      }
      sums = far.add_to(sums, root.offset);
    }
    const float f = 1.0f + sums.value;
    if (steps == 0) {  // The sign of f halfway between the poles tells which is nearer.
      const bool upper = f < 0.0f && index < eq.count - 1;
      side = upper ? -1.0f : 1.0f;
      root.origin = upper ? above : root.origin;
      far.offset = side * half_gap;
      search.weight = upper ? weight_above : weight_below;
      search.low = 0x1p-27f * search.weight;  // The other terms sum to less than 2^27.
      search.behind = upper ? gap_above : gap_below;
    }
    const bool found =
        search.step(side * f, sums.slope, side * sums.bend, tolerance, steps < kFittedSteps);
    root.offset = done ? root.offset : side * search.x;
    done |= found;
    if (__all_sync(kFullWarp, done)) break;
  }
  if constexpr (kWindowed) {
    SecularSums near{};
    near.add<kWindow>(eq, window, root);
    root.slope = far.add_to(near, root.offset).slope;
  }
  return root;
}

// The weight at `pole` for which the stored roots are exact: the product of its distances to all
// roots over that of its distances to the other poles, which are at least 1.
__device__ __forceinline__ float matching_weight(const SecularEquation& eq, float pole) {
  float product = 1.0f;
#pragma unroll 4
  for (int i = 0; i < eq.padded; i += 4) {
    float poles[4], origins[4], offsets[4];
    load_four(poles, eq.poles + i);
    load_four(origins, eq.origins + i);
    load_four(offsets, eq.offsets + i);
    float to_roots = 1.0f, to_poles = 1.0f;
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      to_roots *= (origins[c] - pole) + offsets[c];
      to_poles *= fmaxf(fabsf(poles[c] - pole), 1.0f);
    }
    product *= to_roots * fast_rcp(to_poles);
  }
  return fabsf(product);
}

// Whether dropping z from rho z z^T, where |z|^2 = 2, would leave a residual above the limit.
__device__ __forceinline__ bool is_coupled(float rho, float z, float limit) {
  return 1.4142135f * rho * fabsf(z) > limit;
}
