// All eigenpairs of a small real tridiagonal matrix T at once: multisection on Sturm counts, then
// one twisted factorisation for each vector (Parlett and Dhillon, "Fernando's solution to
// Wilkinson's problem", 1997). That yields each vector's residual, and the residuals prove
// afterwards whether the eigenvalues were far enough apart for the working precision W.
#pragma once
#include "small_plan.cuh"

namespace small_eigh {

// Gershgorin's bound on the eigenvalues' magnitudes. The whole team calls.
template <class P>
__device__ __forceinline__ typename P::R spectral_bound(typename P::Workspace& w) {
  constexpr bool kStraddles = P::Threads::kStraddles;
  constexpr int kLanes = P::N < 32 || kStraddles ? P::N : 32;
  using R = typename P::R;
  R bound = 0;
#pragma unroll
  for (int k = threadIdx.x % kLanes; k < P::N; k += kLanes) {
    const auto radius = fabs(w.steps[k].coupling) + fabs(w.steps[(k + 1) % P::N].coupling);
    bound = max(bound, fabs(w.steps[k].diagonal) + radius);
  }
  // The leading word, rounded up, is all that a bound needs.
  const unsigned key = magnitude_key(bound) + 8;
  if constexpr (kStraddles) return from_leading_word<R>(P::Threads::largest(key, w.scratch));
  else if constexpr (kLanes < 32) return from_leading_word<R>(warp_max<kLanes>(key));
  else return from_leading_word<R>(__reduce_max_sync(kFullWarp, key));
}

// The minors of T - x that grow from one corner. Their recurrence has no division, and the scaling
// of T lets eight steps pass between renormalisations. A minor that underflows all the same leads
// to a wrong count or to NaN, and either fails the proof.
template <class W>
struct Minors {
  static constexpr int kRun = 8;
  W latest = 1, previous = 0;

  __device__ void step(W shifted_diagonal, W coupling_squared) {
    const W next = mul_add(shifted_diagonal, latest, -coupling_squared * previous);
    previous = latest, latest = next;
  }

  // Returns the power of two by which both were multiplied.
  __device__ W renormalise() {
    constexpr unsigned kUnit = 1u << Format<W>::kExponentShift, kBias = Format<W>::kBias;
    const unsigned larger = leading_word(max(fabs(latest), fabs(previous)));
    const W factor = from_leading_word<W>(2 * kBias * kUnit - (larger & (2 * kBias + 1) * kUnit));
    latest *= factor, previous *= factor;
    return factor;
  }
};

// The largest one that is less than `limit`.
__host__ __device__ constexpr int power_of_two_below(int limit) {
  return limit > 2 ? 2 * power_of_two_below(ceil_div(limit, 2)) : 1;
}

__device__ __forceinline__ int sign_changes(uint32_t signs) { return __popc(signs ^ signs >> 1); }
__device__ __forceinline__ int sign_changes(uint64_t signs) { return __popcll(signs ^ signs >> 1); }

// The number of eigenvalues below x: the sign changes along the minors from both corners, which
// halves the chain, and the sign of the pivot where they meet.
template <int N, bool kUnrolled, class W>
__device__ __forceinline__ int count_below(const W* diagonal, const W* coupling_squared, W x) {
  constexpr int kTopRows = N - N / 2;
  constexpr int kRun = kTopRows < Minors<W>::kRun ? kTopRows : Minors<W>::kRun;
  Minors<W> top, bottom;
  std::conditional_t<N <= 64, uint32_t, uint64_t> top_signs = 0, bottom_signs = 0;
  const auto run = [&](int first, int rows) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (i == rows) break;
      const int k = first + i, m = N - 1 - k;
      top.step(diagonal[k] - x, coupling_squared[k]);
      const bool paired = N % 2 == 0 || k < m;  // An odd order's middle row goes to the top.
      if (paired) bottom.step(diagonal[m] - x, coupling_squared[(m + 1) % N]);
      top_signs = top_signs << 1 | leading_word(top.latest) >> 31;
      if (paired) bottom_signs = bottom_signs << 1 | leading_word(bottom.latest) >> 31;
    }
    if (N > 8) top.renormalise(), bottom.renormalise();
  };
  constexpr int kRuns = kTopRows / kRun, kUnroll = kUnrolled ? kRuns : 1;
#pragma unroll kUnroll
  for (int i = 0; i < kRuns; ++i) run(i * kRun, kRun);
  if constexpr (kTopRows % kRun) run(kRuns * kRun, kTopRows % kRun);
  const W determinant = mul_add(top.latest, bottom.latest,
                                -coupling_squared[kTopRows] * top.previous * bottom.previous);
  top_signs >>= 1;  // The last row from the top is the one where they meet.
  return sign_changes(top_signs) + sign_changes(bottom_signs) +
         ((leading_word(determinant) >> 31 ^ top_signs ^ bottom_signs) & 1);
}

// Where a thread's eigenvalue lies. The width is in units of the spectral bound.
template <class W>
struct Bracket {
  W lower, width;
  int rounds;  // That it has taken.
};

// Narrows each eigenvalue's bracket until its middle is good to tolerance * bound, and writes that
// to s.values. With kFromWhole all start from the whole spectrum, so the first round shares all the
// team's probes; in any other each has kProbes of its own. The whole team calls.
template <class P, bool kFromWhole, class W>
__device__ __forceinline__ Bracket<W> multisect(Spectrum<W, P::N>& s,
                                                unsigned char (&counts)[P::kThreads],
                                                Bracket<W> start, W bound, W tolerance, int limit) {
  constexpr int N = P::N, kProbes = P::kProbes;
  constexpr bool kInRegisters = N * sizeof(W) <= 288;
  const int rank = P::Threads::rank(), index = rank / kProbes, probe = rank % kProbes;
  const unsigned probe_lanes = ((1u << kProbes) - 1) << (threadIdx.x % 32 - probe);
  const auto held_diagonal = load_pack<N>(s.diagonal);
  const auto held_squares = load_pack<N>(s.coupling_squared);
  const W* const diagonal = kInRegisters ? held_diagonal.items : s.diagonal;
  const W* const squares = kInRegisters ? held_squares.items : s.coupling_squared;

  W width = start.width * (W(1) / (kFromWhole ? P::kThreads : kProbes + 1));  // After this round.
  W lower = start.lower, x = mul_add(W(kFromWhole ? rank : probe + 1), width * bound, lower);
#pragma unroll 1
  for (int rounds = kFromWhole ? 1 : start.rounds + 1;; ++rounds) {
    const int count = count_below<N, kInRegisters>(diagonal, squares, x);
    int passed = 0;  // The probes that are not above the eigenvalue.
    if (kFromWhole && rounds == 1) {
      counts[rank] = count;
      P::Threads::sync();
      // One uneven step leaves a power of two of candidates.
      constexpr int kLeft = power_of_two_below(P::kThreads);
      if (counts[P::kThreads - kLeft] <= index) passed = P::kThreads - kLeft;
#pragma unroll
      for (int stride = kLeft / 2; stride > 0; stride /= 2)
        if (counts[passed + stride] <= index) passed += stride;
    } else {
      passed = kProbes == 1 ? count <= index
                            : __popc(__ballot_sync(kFullWarp, count <= index) & probe_lanes);
    }
    lower = mul_add(W(passed), width * bound, lower);
    if (width <= 2 * tolerance || rounds >= limit) {
      if (probe == 0) s.values[index] = mul_add(width / 2, bound, lower);
      return {lower, width, rounds};
    }
    width *= W(1) / (kProbes + 1);
    x = mul_add(W(probe + 1), width * bound, lower);
  }
}

// The pivots' reciprocals in the factorisation of T - x from one corner, as ratios of minors, so
// that no division waits for another.
template <class W>
struct InversePivots {
  Minors<W> minors;
  W guarded = 1;  // The latest minor, moved off zero by far less than a rounding error.

  __device__ W next(int index, W shifted_diagonal, W coupling_squared) {
    if (index > 0 && index % Minors<W>::kRun == 0) guarded *= minors.renormalise();
    const W numerator = guarded;
    minors.step(shifted_diagonal, coupling_squared);
    guarded = mul_add(numerator, Format<W>::kEpsilon * Format<W>::kEpsilon / 16, minors.latest);
    return numerator * reciprocal(guarded);
  }
};

// Thread j < n factors T - values[j] from both corners and joins the factors at the row where the
// pivot gamma is least. The vector z that they give has (T - values[j]) z = gamma e_twist.
// Writes column j of w.vectors, the residual, and the Rayleigh quotient in place of the value.
template <class P, class W>
__device__ __forceinline__ void twisted_vector(typename P::Workspace& w, Spectrum<W, P::N>& s,
                                               int j) {
  constexpr int N = P::N;
  using R = typename P::R;
  const W value = s.values[j];

  // Above the twist z[k] = up[k] z[k + 1]; below it z[k] = down(k) z[k - 1]. Only the pivots need
  // the working precision. In double the factors would not fit in registers, so one waits in z's
  // place.
  W up[N];
  R held[N];
  const auto down = [&](int k) -> R& { return sizeof(W) == 8 ? w.vectors[k][j] : held[k]; };
  InversePivots<W> top, bottom;
#pragma unroll
  for (int k = 0; k < N; ++k)
    up[k] = -s.coupling[(k + 1) % N] * top.next(k, s.diagonal[k] - value, s.coupling_squared[k]);
  if constexpr (sizeof(W) == 8) __threadfence_block();  // Or T is kept in registers too.

  // Each pivot's leading word carries its row in the low byte. The least as an unsigned number is
  // the smallest positive pivot, and the least as a signed one is the smallest negative pivot.
  unsigned positive = ~0u;
  int negative = INT32_MAX;
  R z[N];
  W factor_below = 0;
#pragma unroll
  for (int k = N - 1; k >= 0; --k) {
    const int after = (k + 1) % N;
    const W shifted = s.diagonal[k] - value;
    W pivot = k > 0 ? mul_add(s.coupling[k], up[(k + N - 1) % N], shifted) : shifted;
    if (k < N - 1) pivot = mul_add(s.coupling[after], factor_below, pivot);
    const unsigned word = __byte_perm(leading_word(pivot), k, 0x3214);
    positive = min(positive, word), negative = min(negative, int(word));
    factor_below = -s.coupling[k] * bottom.next(N - 1 - k, shifted, s.coupling_squared[after]);
    down(k) = R(factor_below), z[k] = R(up[k]);
  }
  const unsigned least = positive << 1 <= unsigned(negative) << 1 ? positive : negative;
  const W gamma = from_leading_word<W>(least);
  const float twist = least & 255;  // Comparing floats gives a 1 or a 0 in one instruction.

  if constexpr (sizeof(W) == 8) __threadfence_block();
  R above = 0, below = 0;
#pragma unroll
  for (int k = N - 1; k >= 0; --k) z[k] = above = mul_add(z[k], above, R(k == twist));
#pragma unroll
  for (int k = 0; k < N; ++k) {
    const R factor = down(k);
    z[k] = mul_add(factor, below, z[k]);
    below = mul_add(factor, below, R(k == twist));
  }
  const R inverse_length = reciprocal_root(
      interleaved_sum<N, R>([&](int k, R sum) { return mul_add(z[k], z[k], sum); }));
#pragma unroll
  for (int k = 0; k < N; ++k) w.vectors[k][j] = z[k] * inverse_length;
  s.values[j] = mul_add(gamma * inverse_length, W(inverse_length), value);
  // A length that overflowed must not pass for a small residual.
  s.residuals[j] = inverse_length > 0 ? fabs(gamma) * inverse_length : not_a_number<W>();
}

// Whether pair j is accurate, and clear of the next. If all are, the n vectors belong to n
// different eigenvalues and their matrix has singular values within one half of 1, from where
// the Newton-Schulz iteration converges. NaN fails.
template <int N, class W>
__device__ __forceinline__ bool is_isolated(const Spectrum<W, N>& s, int n, int j, W bound,
                                            W tolerance) {
  const int next = min(j + 1, n - 1);
  const W margin = 4 * (s.residuals[j] + s.residuals[next]) + 12 * Format<W>::kEpsilon * bound;
  return (s.residuals[j] <= W(N / 4 + 3) * tolerance * bound) &
         ((next == j) | (s.values[next] - s.values[j] > margin));
}

template <class W>
struct Attempt {
  bool proven;
  Bracket<W> bracket;
};

// Solves T + ramp * diag(0, 1, ...) to tolerance * bound, into s.values and w.vectors. The whole
// team calls; one that is not `wanted` only keeps in step, and is never proven.
template <class P, class W>
__device__ __forceinline__ Attempt<W> solve_isolated(typename P::Workspace& w, Spectrum<W, P::N>& s,
                                                     int n, Bracket<W> start, W bound, W tolerance,
                                                     W ramp, int limit, bool wanted) {
  using Threads = typename P::Threads;
  const int j = Threads::rank();
  if (j < P::N) {
    // Rows from n on lie above the whole spectrum. No coupling is left at zero, which would let a
    // minor of zero wipe out all those after it.
    s.diagonal[j] = j < n ? mul_add(W(j), ramp, W(w.steps[j].diagonal)) : 2 * bound;
    const W least = j ? bound * (Format<W>::kEpsilon / 16) : 0, coupling = w.steps[j].coupling;
    s.coupling[j] = copysign(max(fabs(coupling), least), coupling);
    s.coupling_squared[j] = abs_squared(s.coupling[j]);
  }
  Threads::sync();
  constexpr bool kFromWhole = std::is_same_v<W, typename P::R>;
  const auto found = multisect<P, kFromWhole>(s, w.counts, start, bound, tolerance, limit);
  Threads::sync();
  if (wanted && j < n) twisted_vector<P>(w, s, j);
  if (j >= n && j < P::N) {
#pragma unroll 4
    for (int k = 0; k < P::N; ++k) w.vectors[k][j] = 0;
  }
  Threads::sync();
  return {!Threads::any(!wanted || (j < n && !is_isolated(s, n, j, bound, tolerance))), found};
}

}  // namespace small_eigh
