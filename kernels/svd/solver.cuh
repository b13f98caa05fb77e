// The singular value decomposition A = U diag(values) V^H of matrices up to 64 x 64, real or
// complex, in one launch: load, sweep until converged (jacobi.cuh), sort, store, and complete the
// basis. All arithmetic is in the input's precision.
//
// A wide matrix is solved as its transpose. So the kernel knows a long factor, whose columns are
// those of X at unit length, and a short one, the conjugate of the rotations' product. Which of
// them is U and which is V^H is a matter of strides alone.
#pragma once
#include "jacobi.cuh"

namespace jacobi_svd {

// A batch of packed matrices, seen as they are stored or transposed.
template <class T>
struct Matrices {
  T* data;
  int row_stride, column_stride, size;

  static Matrices of(T* data, int rows, int columns, bool transposed) {
    return {data, transposed ? 1 : columns, transposed ? rows : 1, rows * columns};
  }
  __device__ T& operator()(int64_t matrix, int row, int column) const {
    return (data + matrix * size)[row * row_stride + column * column_stride];
  }
};

template <class T>
struct Problem {
  Matrices<const T> a;                    // m x n, with m >= n
  Matrices<T> long_factor, short_factor;  // m x basis_size and n x n; null for values only
  Real<T>* values;
  int *status, *sweeps;  // Both or neither.
  int64_t batch;
  int m, n, basis_size;
  Real<T> tolerance;  // On the cosine between two columns.
  int limit;
};

// Extends the `known` orthonormal columns of the long factor to basis_size. Each new column starts
// as the unit vector that the columns so far cover least, which leaves at least 1 / m of its
// squared length, and is projected off them twice.
template <class P, class T>
__device__ __forceinline__ void complete_basis(typename P::Workspace& w, const Problem<T>& problem,
                                               int64_t matrix, int known) {
  using R = typename P::R;
  using Threads = typename P::Threads;
  const auto u = [&](int row, int j) -> T& { return problem.long_factor(matrix, row, j); };
  const auto share_out = [](int count, auto work) {
#pragma unroll 1
    for (int i = Threads::rank(); i < count; i += P::kThreads) work(i);
    Threads::sync();
  };

  Threads::sync();
  share_out(known < problem.basis_size ? problem.m : 0, [&](int row) {
    R filled = 0;
#pragma unroll 4
    for (int j = 0; j < known; ++j) filled += abs_squared(u(row, j));
    w.filled[row] = filled;
  });
  for (int column = 0; column < problem.basis_size; ++column) {
    const bool missing = column >= known;
    if (!Threads::any_in_step(missing)) continue;
    const int rows = missing ? problem.m : 0, columns = missing ? column : 0;
    int emptiest = 0;
#pragma unroll 4
    for (int row = 1; row < rows; ++row)
      if (w.filled[row] < w.filled[emptiest]) emptiest = row;
    const auto subtract_overlaps = [&](int row, T entry) {
#pragma unroll 4
      for (int j = 0; j < columns; ++j) entry = mul_add(-u(row, j), w.overlaps[j], entry);
      w.candidate[row] = entry;
    };

    share_out(columns, [&](int j) { w.overlaps[j] = conjugate(u(emptiest, j)); });
    share_out(rows, [&](int row) { subtract_overlaps(row, T(row == emptiest)); });
    share_out(columns, [&](int j) {
      T sum = 0;
#pragma unroll 4
      for (int i = 0; i < rows; ++i) sum = mul_add(conjugate(u(i, j)), w.candidate[i], sum);
      w.overlaps[j] = sum;
    });
    share_out(rows, [&](int row) { subtract_overlaps(row, w.candidate[row]); });
    R squared = 0;
#pragma unroll 4
    for (int row = 0; row < rows; ++row) squared += abs_squared(w.candidate[row]);
    share_out(rows, [&](int row) {
      const T entry = w.candidate[row] * (1 / sqrt(squared));
      u(row, column) = entry;
      w.filled[row] += abs_squared(entry);
    });
  }
}

template <class P, bool kVectors>
__global__ void __launch_bounds__(P::Threads::kBlockThreads, 1)
    jacobi_svd_kernel(Problem<typename P::Scalar> problem) {
  using T = typename P::Scalar;
  using R = typename P::R;
  using Threads = typename P::Threads;
  auto& w = Threads::template workspace<typename P::Workspace>();
  const int m = problem.m, n = problem.n;
  const bool spare = Threads::in_grid() >= problem.batch;
  const int64_t matrix = spare ? 0 : Threads::in_grid();
  ColumnPair<P, kVectors> own{w};

  // Zero wraps round in `key - 1`, so that the smallest entry found is the smallest other one.
  unsigned largest = 0, smallest = ~0u;
  const auto load = [&](Column<P>& column, int index) {
    column.weight = 1, column.label = index;
#pragma unroll
    for (int i = 0; i < P::kLong; ++i) {
      column.x[i] = index < n && P::row(i) < m ? problem.a(matrix, P::row(i), index) : T(0);
      const unsigned key = magnitude_key(column.x[i]);
      largest = max(largest, key), smallest = min(smallest, key - 1);
    }
#pragma unroll
    for (int i = 0; i < P::kShort; ++i) column.v[i] = P::row(i) == index;
  };
  load(own.left, 2 * P::pair());
  load(own.right, 2 * P::pair() + 1);
  const bool finite = key_is_finite<R>(Threads::largest(largest, w.scratch[0]));
  smallest = ~Threads::largest(~smallest, w.scratch[1]) + 1;
  // A column under the rounding error of every entry is noise, however the matrix is graded.
  const int least_exponent = key_exponent<R>(smallest) - Format<R>::kDigits - 4;

  bool active = finite;
  int sweeps = 0;
#pragma unroll 1
  for (int round = 0;; ++round) {
    own.normalise(least_exponent);
    if (round == problem.limit || !Threads::any_in_step(active)) break;
    sweeps += active;
    active &= !own.sweep((n + 1) / 2, active, problem.tolerance);
  }

  // Zero columns sort last: their place in the long factor is filled afterwards.
  const auto squares =
      own.template sum_slices<2>({{length_squared(own.left.x), length_squared(own.right.x)}});
  const auto announce = [&](const Column<P>& column, R squared) {
    const R value = scalbn(sqrt(squared * column.weight), column.exponent());
    if (P::row(0) == 0) w.values[column.origin()] = finite && squared > 0 ? value : -1;
  };
  announce(own.left, squares[0]);
  announce(own.right, squares[1]);
  Threads::sync();

  const auto store = [&](const Column<P>& column, R squared) {
    if (spare || column.origin() >= n) return;
    const R value = w.values[column.origin()];
    int place = 0;
    for (int j = 0; j < n; ++j)
      place += w.values[j] > value || (w.values[j] == value && j < column.origin());
    if (P::row(0) == 0)
      problem.values[matrix * n + place] = finite ? max(value, R(0)) : not_a_number<R>();
    if constexpr (kVectors) {
      const R x_factor = finite ? 1 / sqrt(squared) : not_a_number<R>();
      const R v_factor = finite ? sqrt(column.weight) : not_a_number<R>();
#pragma unroll
      for (int i = 0; i < P::kLong; ++i)
        if (P::row(i) < m) problem.long_factor(matrix, P::row(i), place) = column.x[i] * x_factor;
#pragma unroll
      for (int i = 0; i < P::kShort; ++i) {
        const T entry = conjugate(column.v[i]) * v_factor;
        if (P::row(i) < n) problem.short_factor(matrix, P::row(i), place) = entry;
      }
    }
  };
  store(own.left, squares[0]);
  store(own.right, squares[1]);
  if (!spare && Threads::rank() == 0 && problem.status) {
    problem.status[matrix] = !finite ? kNonFiniteInput : active ? kLimitReached : kConverged;
    problem.sweeps[matrix] = sweeps;
  }

  if constexpr (kVectors) {
    // The NaN of a matrix that is not finite spreads into the columns that complete it.
    int known = spare ? problem.basis_size : n;
    for (int j = 0; j < n && finite && !spare; ++j) known -= w.values[j] < 0;
    if (Threads::any_in_step(known < problem.basis_size))
      complete_basis<P>(w, problem, matrix, known);
  }
}

// Few slices spend least on inner products and angles, which every slice computes; more slices
// shorten the chain, and are needed where two columns would not fit a thread's registers.
template <int M, int N, class T>
int start(const Problem<T>& problem) {
  constexpr int kSlices = M == 4    ? 1
                          : M == 8  ? 2
                          : M <= 32 ? (kIsComplex<T> ? 4 : 2)
                                    : (sizeof(T) == 16 ? 8 : 4);
  using P = Plan<T, M, N, kSlices>;
  return P::Threads::template start<typename P::Workspace>(
      problem.long_factor.data ? jacobi_svd_kernel<P, true> : jacobi_svd_kernel<P, false>, problem);
}

// `a` is (batch, rows, columns). U has `columns` columns or, if `full` or wide, `rows`; likewise V.
template <class T>
int solve(const T* a, T* u, Real<T>* values, T* vh, int* status, int* sweeps, int64_t batch,
          int rows, int columns, bool full, double tolerance, int limit) {
  const bool wide = rows < columns;
  const int m = wide ? columns : rows, n = wide ? rows : columns, basis_size = full ? m : n;
  const Problem<T> problem{Matrices<const T>::of(a, m, n, wide),
                           Matrices<T>::of(wide ? vh : u, m, basis_size, wide),
                           Matrices<T>::of(wide ? u : vh, n, n, !wide),
                           values, status, sweeps, batch, m, n, basis_size,
                           Real<T>(tolerance), limit};
  if (m <= 4) return start<4, 4>(problem);
  if (m <= 8) return start<8, 8>(problem);
  if (m <= 16) return start<16, 16>(problem);
  if (m <= 32) return n <= 8 ? start<32, 8>(problem) : start<32, 32>(problem);
  if (m <= 64) return n <= 16 ? start<64, 16>(problem) : start<64, 64>(problem);
  return cudaErrorInvalidValue;
}

}  // namespace jacobi_svd
