// The whole eigendecomposition A = Q diag(values) Q^H of Hermitian matrices up to 64 x 64, real or
// complex, in one launch. A team of threads owns a matrix from load to store (small_plan.cuh).
//
//   1. Read one triangle, and scale by a power of two.
//   2. Reduce to a real tridiagonal matrix, T = B^H A B (small_reduce.cuh).
//   3. Find T's eigenvalues and its eigenvectors Z (small_spectrum.cuh).
//   4. Make Z orthogonal by Newton-Schulz steps, Z <- Z (3 I - Z^T Z) / 2. Two vectors overlap by
//      at most their residuals over their eigenvalues' gap, so removing the overlap adds no more
//      than those residuals.
//   5. Q = B Z.
//
// All arithmetic is in the input's precision. Eigenvalues are good to a few eps ||A||, not to high
// relative accuracy. A diagonal matrix is only sorted, so its result is exact.
#pragma once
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
  int limit = 60;         // On multisection rounds, and on QL sweeps for one eigenvalue.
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
  const auto is_read = [&](int row) { return upper ? row <= column : row >= column; };

  T entries[kCount];
#pragma unroll
  for (int j = 0; j < kCount; ++j) {
    const int row = row_of(j);
    entries[j] = is_read(row) && row < n && column < n ? a[row * n + column] : T(0);
  }
  unsigned key = 0;
  bool coupled = false;
#pragma unroll
  for (int j = 0; j < kCount; ++j) {
    const int row = row_of(j);
    const T entry = row == column ? T(real_part(entries[j])) : entries[j];
    key = max(key, magnitude_key(entry));
    coupled |= row != column && !is_zero(entry);
    if (is_read(row)) w.input[column][row] = conjugate(entry), w.input[row][column] = entry;
  }
  key = P::Threads::largest(key, w.scratch);
  const bool finite = key_is_finite<R>(key);
  if (!finite) {
    for (int j = 0; j < kCount; ++j) w.input[row_of(j)][column] = 0;
  }
  const bool diagonal = !P::Threads::any(coupled && finite);
  // Unscaled, a diagonal matrix keeps its smallest entries whatever its largest.
  const int shift = invertible_exponent<R>(kScaledExponent - key_exponent<R>(key));
  return {finite, diagonal, diagonal ? 0 : shift};
}

// A thread's share of an N x N product: kRows rows of four columns.
template <class P, class T>
struct Tile {
  using R = typename P::R;
  static constexpr int N = P::N, kRows = N / (4 * P::kProbes);
  const int row = P::Threads::rank() / (N / 4) * kRows, column = P::Threads::rank() % (N / 4) * 4;
  Pack<T, 4> sums[kRows];

  // X Y, or X^T Y, summed over the first n indices rounded up to four.
  template <bool kTransposed>
  __device__ __forceinline__ void multiply(const T (&x)[N][N], const R (&y)[N][N], int n) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) sums[r] = {{0, 0, 0, 0}};
#pragma unroll 2
    for (int first = 0; first < n; first += 4) {
      Pack<T, 4> along[kRows];
      if constexpr (!kTransposed) {
#pragma unroll
        for (int r = 0; r < kRows; ++r) along[r] = load_pack<4>(&x[row + r][first]);
      }
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        Pack<T, kRows> across;
        if constexpr (kTransposed) across = load_pack<kRows>(&x[first + k][row]);
        const auto right = load_pack<4>(&y[first + k][column]);
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
#pragma unroll
          for (int c = 0; c < 4; ++c)
            sums[r][c] = mul_add(kTransposed ? across[r] : along[r][k], right[c], sums[r][c]);
        }
      }
    }
  }

  __device__ __forceinline__ void store(T (&to)[N][N]) const {
#pragma unroll
    for (int r = 0; r < kRows; ++r) store_pack(&to[row + r][column], sums[r]);
  }
};

// Newton-Schulz steps on w.vectors. Each squares the error, so the one that starts from an error
// of about sqrt(eps) is the last. An exactly orthogonal matrix keeps its bits.
template <class P>
__device__ __forceinline__ void orthogonalise(typename P::Workspace& w, int n) {
  using R = typename P::R;
  constexpr R kLastError = sizeof(R) == 4 ? 0x1p-10 : 0x1p-25;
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
      for (int c = 0; c < 4; ++c) {
        const R identity = tile.row + r == tile.column + c && tile.row + r < n;
        const R excess = tile.row + r < n ? tile.sums[r][c] - identity : 0;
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
    if (n % 4 == 0 && finite) {
      store_pack(to, tile.sums[r]);
      continue;
    }
#pragma unroll
    for (int c = 0; c < 4; ++c)
      if (tile.column + c < n) to[c] = finite ? tile.sums[r][c] : not_a_number<T>();
  }
}

template <class P>
__global__ void __launch_bounds__(P::Threads::kBlockThreads)
    small_eigh_kernel(Problem<typename P::Scalar> problem) {
  using R = typename P::R;
  using Threads = typename P::Threads;
  constexpr int N = P::N;
  auto& w = Threads::template workspace<typename P::Workspace>();
  const int n = problem.n, rank = Threads::rank();
  const bool spare = Threads::in_grid() >= problem.batch;
  const int64_t matrix = spare ? 0 : Threads::in_grid();

  if (rank < N) w.coupling[rank] = 0;
  const Survey survey = load_matrix<P>(w, problem.a + matrix * n * n, n, problem.upper);
  if (rank < P::kRowThreads) reduce_to_tridiagonal<P>(w, n, power_of_two<R>(survey.shift));
  Threads::sync();

  const R bound = spectral_bound<P>(w, n);
  if (rank < N) {
    if (rank >= n) w.diagonal[rank] = kPadding;
    // A coupling of zero would let a minor of zero wipe out all those after it.
    const R least = rank ? bound * (Format<R>::kEpsilon / 16) : 0;
    w.coupling_squared[rank] = abs_squared(max(fabs(w.coupling[rank]), least));
  }
  Threads::sync();
  int iterations = multisect<P>(w, n, bound, problem.tolerance, problem.limit);
  Threads::sync();

  // Where the team has threads to spare, these two run side by side.
  if (rank < N) twisted_vector<P>(w, n, rank, bound);
  const int basis_rank = rank - (P::kThreads - P::kRowThreads);
  if (problem.q && basis_rank >= 0) accumulate_reflectors<P>(w, n, basis_rank);
  Threads::sync();

  const bool crowded = Threads::any(
      survey.diagonal || (rank < n && !is_isolated<P>(w, n, rank, bound, problem.tolerance)));
  bool converged = true;
  if (Threads::any_in_step(crowded)) {
    const bool works = crowded && rank < N;
    const R negligible = survey.diagonal ? 0 : problem.tolerance * bound / 2;
    QlResult result{};
    if (works) result = implicit_ql<P>(w, n, rank, negligible, problem.limit);
    Threads::sync();
    if (works) {
      for (int k = 0; k < N; ++k) w.vectors[k][result.place] = w.rotated[k][rank];
      iterations = result.sweeps, converged = result.converged;
    }
    Threads::sync();
  }

  if (!spare && rank < n) {
    problem.values[matrix * n + rank] =
        survey.finite ? w.values[rank] * power_of_two<R>(-survey.shift) : not_a_number<R>();
  }
  if (!spare && rank == 0 && problem.status) {
    problem.status[matrix] = !survey.finite ? kNonFiniteInput : converged ? kConverged : kLimitReached;
    problem.iterations[matrix] = iterations;
  }
  if (!problem.q) return;
  orthogonalise<P>(w, n);
  if (!spare) store_vectors<P>(w, problem.q + matrix * n * n, n, survey.finite);
}

template <int kOrder, int kProbes, int kParts, class T>
int start(const Problem<T>& problem) {
  using P = Plan<T, kOrder, kProbes, kParts>;
  return P::Threads::template start<typename P::Workspace>(small_eigh_kernel<P>, problem);
}

// Lanes to a row, by order: as few as keep a row and two vectors in registers. While every matrix
// can have a multiprocessor almost to itself, extra probes shorten the chain instead.
template <class T>
int solve(const Problem<T>& problem) {
  constexpr int kWords = sizeof(T) / 4;
  const int n = problem.n;
  if (n <= 4) return start<4, 1, 1>(problem);
  if (n <= 8) return start<8, 1, 1>(problem);
  if (n <= 16) return start<16, kWords == 4 ? 2 : 1, kWords == 4 ? 2 : 1>(problem);
  if (n <= 32) {
    if constexpr (kWords == 1)
      if (problem.batch <= 3 * sm_count()) return start<32, 4, 1>(problem);
    return start<32, kWords, kWords>(problem);
  }
  if (n <= 64) return start<64, kWords == 1 ? 2 : 4, kWords == 1 ? 2 : 4>(problem);
  return cudaErrorInvalidValue;
}

}  // namespace small_eigh
