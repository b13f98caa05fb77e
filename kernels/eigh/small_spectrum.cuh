// Eigenvalues and eigenvectors of a small real tridiagonal matrix T, by two methods.
//
// The quick one treats all eigenvalues at once: multisection on Sturm counts, then one twisted
// factorisation for each vector (Parlett and Dhillon, "Fernando's solution to Wilkinson's
// problem", 1997). It yields each vector's residual, and those prove afterwards whether the
// eigenvalues were far enough apart. Where they were not, implicit QL, which is serial but
// indifferent to clusters, solves that matrix instead.
#pragma once
#include "small_plan.cuh"

namespace small_eigh {

// Gershgorin's bound on the eigenvalues' magnitudes. The whole team calls.
template <class P>
__device__ __forceinline__ typename P::R spectral_bound(const typename P::Workspace& w, int n) {
  constexpr int kLanes = P::N < 32 ? P::N : 32;
  typename P::R bound = 0;
#pragma unroll
  for (int k = threadIdx.x % kLanes; k < P::N; k += kLanes) {
    const auto radius = fabs(w.coupling[k]) + fabs(w.coupling[(k + 1) % P::N]);
    if (k < n) bound = max(bound, fabs(w.diagonal[k]) + radius);
  }
  // The leading word, rounded up, is all that a bound needs.
  const unsigned key = magnitude_key(bound) + 8;
  return from_leading_word<typename P::R>(kLanes == 32 ? __reduce_max_sync(kFullWarp, key)
                                                       : warp_max<kLanes>(key));
}

// The number of eigenvalues below x: the sign changes along the leading minors of T - x. Their
// recurrence has no division. The scaling of T lets eight steps pass between renormalisations.
template <class P>
__device__ __forceinline__ int count_below(const typename P::R* diagonal,
                                           const typename P::R* coupling_squared, int rows,
                                           typename P::R x) {
  using R = typename P::R;
  constexpr int kRun = P::N < 8 ? P::N : 8;
  R minor = 1, previous = 0;
  unsigned signs = 0;
  int count = 0;
#pragma unroll
  for (int first = 0; first < P::N; first += kRun) {
    if (first >= rows) break;
#pragma unroll
    for (int k = first; k < first + kRun; ++k) {
      const R next = mul_add(diagonal[k] - x, minor, -coupling_squared[k] * previous);
      previous = minor, minor = next;
      signs = signs << 1 | leading_word(minor) >> 31;
    }
    count += __popc((signs ^ signs >> 1) & ((1u << kRun) - 1));
    constexpr unsigned kExponentMask = (2 * Format<R>::kBias + 1) << Format<R>::kExponentShift;
    const unsigned exponent = leading_word(max(fabs(minor), fabs(previous))) & kExponentMask;
    const R factor = from_leading_word<R>((2 * Format<R>::kBias << Format<R>::kExponentShift) - exponent);
    minor *= factor, previous *= factor;
  }
  return count;
}

// Narrows each eigenvalue's bracket, kProbes + 1 times a round, until its middle is good to
// tolerance * bound. Writes w.values and returns the number of rounds. The whole team calls.
template <class P>
__device__ __forceinline__ int multisect(typename P::Workspace& w, int n, typename P::R bound,
                                         typename P::R tolerance, int limit) {
  using R = typename P::R;
  constexpr int kProbes = P::kProbes;
  constexpr bool kFitsRegisters = P::N * sizeof(R) <= 128;
  const int index = P::Threads::rank() / kProbes, probe = P::Threads::rank() % kProbes;
  const auto diagonal = load_pack<P::N>(w.diagonal);
  const auto coupling_squared = load_pack<P::N>(w.coupling_squared);

  R lower = -bound, width = 2;  // The width is in units of the bound.
  int rounds = 0;
#pragma unroll 1
  for (; width > 2 * tolerance && rounds < limit; ++rounds) {
    width *= R(1) / (kProbes + 1);
    const R step = width * bound, x = mul_add(R(probe + 1), step, lower);
    const int count = kFitsRegisters
                          ? count_below<P>(diagonal.items, coupling_squared.items, P::N, x)
                          : count_below<P>(w.diagonal, w.coupling_squared, n, x);
    int passed = count <= index;
    if constexpr (kProbes > 1) {
      const unsigned votes = __ballot_sync(kFullWarp, passed) >> (threadIdx.x % 32 - probe);
      passed = __popc(votes & ((1u << kProbes) - 1));
    }
    lower = mul_add(R(passed), step, lower);
  }
  if (probe == 0) w.values[index] = mul_add(width / 2, bound, lower);
  return rounds;
}

// Thread j < N factors T - values[j] from both ends and joins the factors at the row where the
// pivot gamma is least. The vector z that they give has (T - values[j]) z = gamma e_twist.
// Writes column j of w.vectors, the residual, and the Rayleigh quotient in place of the value.
template <class P>
__device__ __forceinline__ void twisted_vector(typename P::Workspace& w, int n, int j,
                                               typename P::R bound) {
  using R = typename P::R;
  constexpr int N = P::N;
  const R value = w.values[j], least_pivot = bound * (Format<R>::kEpsilon / 16);
  const auto invert = [&](R pivot) {
    return reciprocal(copysign(max(fabs(pivot), least_pivot), pivot));
  };

  // Above the twist z[k] = up[k] z[k + 1]; below it z[k] = down[k] z[k - 1].
  R up[N], down[N];
  R top_inverse = 0, bottom_inverse = 0;
#pragma unroll
  for (int k = 0; k < N; ++k) {
    const int m = N - 1 - k, after_k = (k + 1) % N, after_m = (m + 1) % N;
    top_inverse = invert(mul_add(-w.coupling_squared[k], top_inverse, w.diagonal[k] - value));
    bottom_inverse =
        invert(mul_add(-w.coupling_squared[after_m], bottom_inverse, w.diagonal[m] - value));
    up[k] = -w.coupling[after_k] * top_inverse;
    down[m] = -w.coupling[m] * bottom_inverse;
  }

  R gamma = kPadding;
  int twist = 0;
#pragma unroll
  for (int k = 0; k < N; ++k) {
    R pivot = w.diagonal[k] - value;
    if (k > 0) pivot = mul_add(w.coupling[k], up[(k + N - 1) % N], pivot);
    if (k < N - 1) pivot = mul_add(w.coupling[(k + 1) % N], down[(k + 1) % N], pivot);
    if (fabs(pivot) < fabs(gamma)) gamma = pivot, twist = k;
  }
  if (j >= n) twist = j;

  R above = 0, below = 0;
#pragma unroll
  for (int k = 0; k < N; ++k) {
    const int m = N - 1 - k;
    up[m] = above = mul_add(up[m], above, R(m == twist));
    down[k] = below = mul_add(down[k], below, R(k == twist));
  }
#pragma unroll
  for (int k = 0; k < N; ++k) up[k] = k > twist ? down[k] : up[k];
  const R inverse_length = reciprocal_root(
      interleaved_sum<N, R>([&](int k, R sum) { return mul_add(up[k], up[k], sum); }));
#pragma unroll
  for (int k = 0; k < N; ++k) w.vectors[k][j] = up[k] * inverse_length;
  w.values[j] = mul_add(gamma * inverse_length, inverse_length, value);
  // A length that overflowed must not pass for a small residual.
  w.residuals[j] = inverse_length > 0 ? fabs(gamma) * inverse_length : kPadding;
}

// Whether pair j is accurate, and clear of the next. If all are, the n vectors belong to n
// different eigenvalues and their matrix has singular values within one half of 1, from where
// the Newton-Schulz iteration converges. NaN fails.
template <class P>
__device__ __forceinline__ bool is_isolated(const typename P::Workspace& w, int n, int j,
                                            typename P::R bound, typename P::R tolerance) {
  using R = typename P::R;
  const R residual = w.residuals[j];
  const bool accurate = residual <= R(P::N / 4 + 3) * tolerance * bound;
  if (j == n - 1) return accurate;
  const R margin = 4 * (residual + w.residuals[j + 1]) + 12 * Format<R>::kEpsilon * bound;
  return accurate && w.values[j + 1] - w.values[j] > margin;
}

struct QlResult {
  int place;   // Of the thread's eigenvalue, in ascending order.
  int sweeps;  // The most that one eigenvalue took.
  bool converged;
};

// Implicit QL with Wilkinson's shift. Thread j < N runs the whole recurrence on a copy of T of its
// own, so that it never waits for another, and applies the rotations to row j of w.rotated.
// Writes w.values in ascending order. Couplings up to `negligible` count as zero.
template <class P>
__device__ __forceinline__ QlResult implicit_ql(typename P::Workspace& w, int n, int j,
                                                typename P::R negligible, int limit) {
  using R = typename P::R;
  R d[P::N], e[P::N];
  R* const z = w.rotated[j];
  uint64_t splits = 0;  // Bit k: rows k and k + 1 are uncoupled.
#pragma unroll 4
  for (int k = 0; k < P::N; ++k) {
    d[k] = w.diagonal[k], e[k] = w.coupling[(k + 1) % P::N], z[k] = k == j;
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
    for (int k = 0; k < n; ++k) result.place += d[k] < value || (d[k] == value && k < j);
    w.values[result.place] = value;
  }
  return result;
}

}  // namespace small_eigh
