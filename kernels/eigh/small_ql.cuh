// The last resort for a small tridiagonal matrix: serial, but indifferent to clusters. It also
// sorts a matrix that is diagonal already.
#pragma once
#include "small_plan.cuh"

namespace small_eigh {

struct QlResult {
  int place;   // Of the thread's eigenvalue, in ascending order.
  int sweeps;  // The most that one eigenvalue took.
  bool converged;
};

// Implicit QL with Wilkinson's shift. Thread j < N runs the whole recurrence on a copy of T of its
// own, so that it never waits for another, and applies the rotations to row j of w.rotated.
// Writes w.spectrum.values in ascending order. Couplings up to `negligible` count as zero.
template <class P>
__device__ __forceinline__ QlResult implicit_ql(typename P::Workspace& w, int n, int j,
                                                typename P::R negligible, int limit) {
  using R = typename P::R;
  R d[P::N], e[P::N];
  R* const z = w.rotated[j];
  uint64_t splits = 0;  // Bit k: rows k and k + 1 are uncoupled.
#pragma unroll 4
  for (int k = 0; k < P::N; ++k) {
    d[k] = w.diagonal[k], e[k] = w.coupling[(k + 1) % P::N], z[k] = k == j && j < n;
    splits |= uint64_t(fabs(e[k]) <= negligible) << k;
  }

  QlResult result{j, 0, true};
  for (int top = 0; top < n - 1; ++top) {
    for (int sweeps = 1; !(splits >> top & 1); ++sweeps) {
      if (sweeps > limit) {
        result.converged = false;
        break;
      }
      result.sweeps = max(result.sweeps, sweeps);
      const int bottom = top + __ffsll(splits >> top) - 1;
      const R half_gap = (d[top + 1] - d[top]) / 2, top_squared = e[top] * e[top];
      const R radius_squared = mul_add(half_gap, half_gap, top_squared);
      const R radius = copysign(radius_squared * reciprocal_root(radius_squared), half_gap);
      R g = mul_add(top_squared, reciprocal(half_gap + radius), d[bottom] - d[top]);
      R sine = 1, cosine = 1, lower_d = d[bottom], lower_z = z[bottom];
      // Each row is fetched one rotation ahead of its use.
      R next_d = d[bottom - 1], next_e = e[bottom - 1], next_z = z[bottom - 1];
      uint64_t found = 0;
#pragma unroll 2
      for (int k = bottom - 1; k >= top; --k) {
        const R upper_d = next_d, upper_z = next_z, bulge = sine * next_e, b = cosine * next_e;
        const int ahead = max(k - 1, 0);
        next_d = d[ahead], next_e = e[ahead], next_z = z[ahead];
        const R length_squared = mul_add(g, g, bulge * bulge);
        const bool rotates = length_squared > kNegligibleSquare<R>;
        const R inverse_length = reciprocal_root(max(length_squared, kNegligibleSquare<R>));
        sine = (rotates ? bulge : 0) * inverse_length;
        cosine = rotates ? g * inverse_length : 1;
        const R r = mul_add(upper_d - lower_d, sine, 2 * b * cosine);
        g = mul_add(cosine, r, -b);
        d[k + 1] = mul_add(sine, r, lower_d);
        lower_d = mul_add(-sine, r, upper_d);
        const R length = length_squared * inverse_length;
        e[k + 1] = length;
        found = found << 1 | (length <= negligible);
        z[k + 1] = mul_add(sine, upper_z, cosine * lower_z);
        lower_z = mul_add(cosine, upper_z, -sine * lower_z);
      }
      d[top] = lower_d, e[top] = g, z[top] = lower_z;
      splits |= (found << 1 | (fabs(g) <= negligible)) << top;
    }
  }

  if (j < n) {
    const R value = d[j];
    result.place = 0;
#pragma unroll 2
    for (int k = 0; k < n; ++k) result.place += d[k] < value || (d[k] == value && k < j);
    w.spectrum.values[result.place] = value;
  }
  return result;
}

}  // namespace small_eigh
