// Implicit QL with Wilkinson's shift: the last resort for a small tridiagonal matrix. It is serial,
// but indifferent to clusters. It also sorts a matrix that is diagonal already.
//
// Thread j < N runs the whole recurrence of a sweep, so that it waits for no other. It applies the
// rotations to row j of w.rotated, and keeps row j of the new matrix, which it writes afterwards.
#pragma once
#include "small_plan.cuh"

namespace small_eigh {

// A bit for each row.
template <class P>
using RowBits = std::conditional_t<P::N <= 64, uint64_t, unsigned __int128>;

template <class Bits>
__device__ __forceinline__ int lowest_bit(Bits bits) {
  if constexpr (sizeof(Bits) == 8) return __ffsll(bits) - 1;
  else return uint64_t(bits) ? lowest_bit<uint64_t>(bits) : 64 + lowest_bit<uint64_t>(bits >> 64);
}

// Chases a bulge from row `bottom` up to row `top`. Returns a bit for each coupling from top + 1
// on, set if it has become negligible.
template <class P, class R>
__device__ __forceinline__ RowBits<P> ql_sweep(typename P::Workspace& w, int j, int top, int bottom,
                                               R negligible, R& own_diagonal, R& own_coupling) {
  const auto& t = w.steps;
  R* const z = w.rotated[j];
  const R half_gap = (t[top + 1].diagonal - t[top].diagonal) / 2;
  const R top_squared = abs_squared(t[top + 1].coupling);
  const R radius_squared = mul_add(half_gap, half_gap, top_squared);
  const R radius = copysign(radius_squared * reciprocal_root(radius_squared), half_gap);
  R lower_d = t[bottom].diagonal, lower_z = z[bottom], sine = 1, cosine = 1;
  R g = mul_add(top_squared, reciprocal(half_gap + radius), lower_d - t[top].diagonal);

  // Each row is fetched one rotation ahead of its use.
  R next_d = t[bottom - 1].diagonal, next_e = t[bottom].coupling, next_z = z[bottom - 1];
  RowBits<P> splits = 0;
#pragma unroll 2
  for (int k = bottom; k > top; --k) {
    const R upper_d = next_d, upper_z = next_z, bulge = sine * next_e, b = cosine * next_e;
    const int ahead = max(k - 2, 0);
    next_d = t[ahead].diagonal, next_e = t[k - 1].coupling, next_z = z[ahead];
    const R length_squared = mul_add(g, g, mul_add(bulge, bulge, kVanishingSquare<R>));
    const R inverse_length = reciprocal_root(length_squared);
    const bool rotates = length_squared > kNegligibleSquare<R>;
    sine = rotates ? bulge * inverse_length : 0;
    cosine = rotates ? g * inverse_length : 1;
    const R r = mul_add(upper_d - lower_d, sine, 2 * b * cosine);
    const R length = length_squared * inverse_length;
    if (j == k) own_diagonal = mul_add(sine, r, lower_d);
    if (j == k + 1 && k < bottom) own_coupling = length;
    splits = splits << 1 | (length <= negligible);
    g = mul_add(cosine, r, -b);
    lower_d = mul_add(-sine, r, upper_d);
    z[k] = mul_add(sine, upper_z, cosine * lower_z);
    lower_z = mul_add(cosine, upper_z, -sine * lower_z);
  }
  z[top] = lower_z;
  if (j == top) own_diagonal = lower_d;
  if (j == top + 1) own_coupling = g;
  return splits << 1 | (fabs(g) <= negligible);
}

template <class R>
struct Outcome {
  R value;  // Thread j < n has eigenvalue j.
  int iterations;
  bool converged;
};

// Solves the matrix in w.steps, into w.vectors. Couplings up to `negligible` count as zero, and an
// eigenvalue may take `limit` sweeps. The whole team calls; if not `wanted` it only keeps in step.
template <class P, class R>
__device__ __forceinline__ Outcome<R> solve_by_ql(typename P::Workspace& w, int n, R negligible,
                                                  int limit, bool wanted) {
  using Threads = typename P::Threads;
  const int j = Threads::rank();
  const bool works = wanted && j < P::N;
  Outcome<R> outcome{0, 0, true};
  R own_diagonal = 0, own_coupling = 0;
  RowBits<P> splits = 0;  // Bit k: rows k and k + 1 are uncoupled.
  Threads::sync();
  if (works) {
    own_diagonal = w.steps[j].diagonal, own_coupling = w.steps[j].coupling;
#pragma unroll 4
    for (int k = 0; k < P::N; ++k) {
      w.rotated[j][k] = k == j && j < n;
      splits |= RowBits<P>(fabs(w.steps[(k + 1) % P::N].coupling) <= negligible) << k;
    }
  }

  for (int top = 0, sweeps = 0;; ++sweeps) {
    for (; works && top < n - 1 && (splits >> top & 1 || sweeps == limit); ++top, sweeps = 0)
      outcome.converged &= splits >> top & 1;
    const bool sweeping = works && top < n - 1;
    if (!Threads::any_in_step(Threads::any(sweeping))) break;
    if (sweeping) {
      const int bottom = top + lowest_bit(splits >> top);
      splits |= ql_sweep<P>(w, j, top, bottom, negligible, own_diagonal, own_coupling) << top;
      outcome.iterations = max(outcome.iterations, sweeps + 1);
    }
    Threads::sync();
    if (sweeping) w.steps[j].diagonal = own_diagonal, w.steps[j].coupling = own_coupling;
  }

  if (works) {
    int place = j < n ? 0 : j;
#pragma unroll 4
    for (int k = 0; k < n; ++k) {
      const R other = w.steps[k].diagonal;
      place += (j < n) & ((other < own_diagonal) | ((other == own_diagonal) & (k < j)));
    }
    w.spectrum.values[place] = own_diagonal;
#pragma unroll 4
    for (int k = 0; k < P::N; ++k) w.vectors[k][place] = w.rotated[k][j];
  }
  Threads::sync();
  if (works) outcome.value = w.spectrum.values[j];
  return outcome;
}

}  // namespace small_eigh
