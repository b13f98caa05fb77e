// The whole eigendecomposition A = Q diag(values) Q^H of Hermitian matrices up to 68 x 68, real or
// complex, in one launch. A team of threads owns a matrix from load to store (small_plan.cuh).
//
//   1. Read one triangle, and scale by a power of two.
//   2. Reduce to a real tridiagonal matrix, T = B^H A B (small_reduce.cuh).
//   3. Find T's eigenvalues and its eigenvectors Z, all at once (small_spectrum.cuh). Where they
//      prove too close for single precision, go on in double; where they are too close for
//      double, use QL (small_ql.cuh).
//   4. Make Z orthogonal by Newton-Schulz steps, Z <- Z (3 I - Z^T Z) / 2. Two vectors overlap by
//      at most their residuals over their eigenvalues' gap, so removing the overlap adds no more
//      than those residuals.
//   5. Q = B Z.
//
// Eigenvalues are good to a few eps ||A||, not to high relative accuracy. A diagonal matrix is only
// sorted, so its result is exact.
#pragma once
#include "small_product.cuh"
#include "small_ql.cuh"
#include "small_reduce.cuh"
#include "small_spectrum.cuh"

namespace small_eigh {

template <class T>
struct Problem {
  const T* a;
  T* q;  // Null for eigenvalues only.
  Real<T>* values;
  int64_t batch;
  int n;
  bool upper = false;
  Real<T> tolerance = Format<Real<T>>::kEpsilon;  // Relative to ||A||; at least eps.
  int limit = 64;         // On multisection rounds, and on QL sweeps for one eigenvalue.
  int* status = nullptr;  // If given, so is `iterations`.
  int* iterations = nullptr;
};

struct Survey {
  bool finite, diagonal;
  int shift;  // Scale by 2^shift.
};

// Fills w.input with the whole matrix, padded with zeros, or with zeros alone if it is not finite.
template <class P, class T>
__device__ __forceinline__ Survey load_matrix(typename P::Workspace& w, const T* a, int n,
                                              bool upper) {
  using R = typename P::R;
  constexpr int N = P::N, kCount = N / P::kProbes;
  const int column = P::Threads::rank() % N, first_row = P::Threads::rank() / N;
  const auto row_of = [&](int j) { return first_row + j * P::kProbes; };
  // The triangle's rows in this column, and those of them that exist.
  const int start = upper ? 0 : column;
  const unsigned padded_rows = upper ? column + 1 : N - column;
  const unsigned rows = column >= n ? 0 : upper ? column + 1 : n - column;

  T entries[kCount];
#pragma unroll
  for (int j = 0; j < kCount; ++j)
    entries[j] = unsigned(row_of(j) - start) < rows ? a[row_of(j) * n + column] : T(0);
  unsigned key = 0;
  bool coupled = false;
#pragma unroll
  for (int j = 0; j < kCount; ++j) {
    const int row = row_of(j);
    const T entry = row == column ? T(real_part(entries[j])) : entries[j];
    key = max(key, magnitude_key(entry));
    coupled |= (row != column) & !is_zero(entry);
    if (unsigned(row - start) < padded_rows)
      w.input[column][row] = conjugate(entry), w.input[row][column] = entry;
  }
  key = P::Threads::largest(key, w.scratch);
  const bool finite = key_is_finite<R>(key);
  if (!finite) {
#pragma unroll 1
    for (int j = 0; j < kCount; ++j) w.input[row_of(j)][column] = 0;
  }
  const bool diagonal = !P::Threads::any(coupled && finite);
  // Unscaled, a diagonal matrix keeps its smallest entries whatever its largest.
  const int shift = invertible_exponent<R>(kScaledExponent - key_exponent<R>(key));
  return {finite, diagonal, diagonal ? 0 : shift};
}

// Newton-Schulz steps on w.vectors. Each squares the error, so the one that starts from an error
// of about sqrt(N eps) is the last. An exactly orthogonal matrix keeps its bits.
template <class P>
__device__ __forceinline__ void orthogonalise(typename P::Workspace& w, int n) {
  using R = typename P::R;
  constexpr R kLastError = (sizeof(R) == 4 ? 0x1p-11 : 0x1p-26) * (P::N >= 32 ? 4 : 1);
  constexpr int kMostSteps = 10;  // More than singular values within one half of 1 can need.
  Tile<P, R> tile;
  bool wanted = true;
#pragma unroll 1
  for (int step = 0; step < kMostSteps && P::Threads::any_in_step(wanted); ++step) {
    tile.template multiply<true>(w.vectors, w.vectors, n);
    R error = 0;
#pragma unroll
    for (int r = 0; r < tile.kRows; ++r) {
#pragma unroll
      for (int c = 0; c < tile.kColumns; ++c) {
        const R identity = tile.row + r == tile.column + c && tile.row + r < n;
        const R excess = tile.sums[r][c] - identity;
        error = max(error, fabs(excess));
        tile.sums[r][c] = mul_add(excess, R(-0.5), identity);
      }
    }
    tile.store(w.correction);
    const bool far = P::Threads::any(error > kLastError);
    tile.template multiply<false>(w.vectors, w.correction, n);
    P::Threads::sync();
    if (wanted) tile.store(w.vectors);
    P::Threads::sync();
    wanted &= far;
  }
}

template <class P, class T>
__device__ __forceinline__ void store_vectors(const typename P::Workspace& w, T* q, int n,
                                              bool finite) {
  Tile<P, T> tile;
  tile.template multiply<true>(w.basis, w.vectors, n);
#pragma unroll
  for (int r = 0; r < tile.kRows; ++r) {
    if (tile.row + r >= n || tile.column >= n) break;
    T* const to = q + (tile.row + r) * n + tile.column;
    if (n % tile.kColumns == 0 && finite) {
      store_pack(to, tile.sums[r]);
      continue;
    }
#pragma unroll
    for (int c = 0; c < tile.kColumns; ++c)
      if (tile.column + c < n) to[c] = finite ? tile.sums[r][c] : not_a_number<T>();
  }
}

// Step 3. Fills w.vectors.
template <class P, class R>
__device__ __forceinline__ Outcome<R> solve_tridiagonal(typename P::Workspace& w, int n,
                                                        bool diagonal, R tolerance, int limit) {
  using Threads = typename P::Threads;
  const int j = Threads::rank();
  const R bound = spectral_bound<P>(w);
  const Attempt<R> first =
      solve_isolated<P, R>(w, w.spectrum, n, {-bound, 2}, bound, tolerance, 0, limit, !diagonal);
  Outcome<R> outcome{j < n ? w.spectrum.values[j] : 0, first.bracket.rounds, first.proven};

  if constexpr (sizeof(R) == 4) {
    const bool wanted = !outcome.converged && !diagonal;
    if (Threads::any_in_step(wanted)) {
      // A ramp on the diagonal, well within the tolerance, parts even eigenvalues that are equal.
      const double finer = tolerance * 0x1p-26, ramp = tolerance * bound / (4 * P::N);
      // The first brackets are off by that, and by a few roundings.
      const double slack = 6 * tolerance;
      const Bracket<double> start{first.bracket.lower - slack * bound,
                                  max(double(first.bracket.width), 2.0 * tolerance) + 2 * slack,
                                  first.bracket.rounds};
      const Attempt<double> second =
          solve_isolated<P, double>(w, w.in_double, n, start, bound, finer, ramp, limit, wanted);
      if (second.proven)
        outcome = {j < n ? R(w.in_double.values[j]) : 0, second.bracket.rounds, true};
    }
  }

  if (Threads::any_in_step(!outcome.converged)) {
    const R negligible = diagonal ? 0 : tolerance * bound / 2;
    const auto found = solve_by_ql<P>(w, n, negligible, limit, !outcome.converged);
    if (!outcome.converged) outcome = found;
  }
  Threads::sync();
  return outcome;
}

template <class P>
__global__ void __launch_bounds__(P::Threads::kBlockThreads, P::kMinBlocks)
    small_eigh_kernel(Problem<typename P::Scalar> problem) {
  using R = typename P::R;
  using Threads = typename P::Threads;
  auto& w = Threads::template workspace<typename P::Workspace>();
  const int n = problem.n, rank = Threads::rank();
  const bool spare = Threads::in_grid() >= problem.batch;
  const int64_t matrix = spare ? 0 : Threads::in_grid();

  prepare_reduction<P>(w);
  const Survey survey = load_matrix<P>(w, problem.a + matrix * n * n, n, problem.upper);
  // The shuffle tells the compiler that a warp's lanes all have one role.
  const int role = P::kUnrolled ? __shfl_sync(kFullWarp, rank / P::kRowThreads, 0) : 0;
  if (role == 0) reduce_to_tridiagonal<P>(w, n, power_of_two<R>(survey.shift));
  if (!P::kUnrolled) Threads::sync();
  if (P::kUnrolled ? role == 1 : problem.q != nullptr)
    accumulate_reflectors<P>(w, n, rank % P::kRowThreads);
  Threads::sync();

  const auto outcome =
      solve_tridiagonal<P>(w, n, survey.diagonal, problem.tolerance, problem.limit);
  if (!spare && rank < n) {
    problem.values[matrix * n + rank] =
        survey.finite ? outcome.value * power_of_two<R>(-survey.shift) : not_a_number<R>();
  }
  if (!spare && rank == 0 && problem.status) {
    const SolveStatus status = outcome.converged ? kConverged : kLimitReached;
    problem.status[matrix] = survey.finite ? status : kNonFiniteInput;
    problem.iterations[matrix] = outcome.iterations;
  }
  if (!problem.q) return;
  orthogonalise<P>(w, n);
  if (!spare) store_vectors<P>(w, problem.q + matrix * n * n, n, survey.finite);
}

template <int kOrder, int kProbes, int kParts, int kPacked = 1, class T>
int start(const Problem<T>& problem) {
  using P = Plan<T, kOrder, kProbes, kParts, kPacked>;
  return P::Threads::template start<typename P::Workspace>(small_eigh_kernel<P>, problem);
}

// While every matrix can have a multiprocessor almost to itself, only the chain's length counts.
template <class T>
bool leaves_card_idle(const Problem<T>& problem) {
  return problem.batch <= 2 * sm_count();
}

}  // namespace small_eigh
