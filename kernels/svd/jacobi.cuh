// One-sided Jacobi: rotates pairs of columns of a tall matrix X, and of V = I, until X's columns
// are orthogonal. Then A V = X, and their lengths are the singular values. A rotation changes each
// column and each row by a rounding error relative to its own size, so small singular values of
// graded matrices stay accurate (Demmel and Veselic, "Jacobi's method is more accurate than QR").
//
// Ownership. A thread holds a slice of the rows of two columns, in registers. Neighbouring lanes
// hold neighbouring pairs, and columns travel by shuffles in odd-even order: rotate, swap, pass one
// column on. In n steps every column meets every other. Only inner products cross between slices.
//
// Scaling. A column is stored as (x, v, weight, exponent) and stands for the unit vector
// v sqrt(weight) and its image x sqrt(weight) 2^exponent. The cosines of the rotations gather in
// `weight`, which halves the arithmetic, and `exponent` lets columns of any sizes meet.
#pragma once
#include "../common/scalar.cuh"
#include "../common/team.cuh"

namespace jacobi_svd {

// A matrix of at most M x N, with M >= N, belongs to kSlices * N / 2 threads.
template <class T, int kRows, int kColumns, int kSlices_>
struct Plan {
  using Scalar = T;
  using R = Real<T>;
  static constexpr int M = kRows, N = kColumns, kSlices = kSlices_;
  static constexpr int kPairs = N / 2, kThreads = kPairs * kSlices;
  static constexpr int kLong = M / kSlices, kShort = N / kSlices;
  using Threads = Team<kThreads>;
  static_assert(N <= 64 && N <= M && kShort >= 1);

  static __device__ int pair() { return Threads::rank() % kPairs; }
  static __device__ int row(int slot) { return Threads::rank() / kPairs + slot * kSlices; }

  struct alignas(16) Workspace {
    alignas(16) R partials[2][Threads::kWarps][Threads::kInWarp ? 1 : kPairs][4];
    T candidate[M], overlaps[M];  // These two and `filled` serve the completion of a basis.
    R filled[M], values[N];
    unsigned scratch[2][Threads::kWarps];
  };
};

template <class P>
struct Column {
  using T = typename P::Scalar;
  T x[P::kLong], v[P::kShort];
  typename P::R weight;
  int label;  // 64 * exponent + the column's first position, so that one shuffle moves both.

  __device__ int exponent() const { return label >> 6; }
  __device__ int origin() const { return label & 63; }

  template <class Visit>
  __device__ __forceinline__ void for_each_field(Column& other, bool vectors, Visit visit) {
    visit(weight, other.weight);
    visit(label, other.label);
#pragma unroll
    for (int i = 0; i < P::kLong; ++i) visit(x[i], other.x[i]);
    if (!vectors) return;
#pragma unroll
    for (int i = 0; i < P::kShort; ++i) visit(v[i], other.v[i]);
  }
};

template <int kCount, class T>
__device__ __forceinline__ Real<T> length_squared(const T (&a)[kCount]) {
  return interleaved_sum<kCount, Real<T>>(
      [&](int i, Real<T> sum) { return real_dot_add(a[i], a[i], sum); });
}

template <class P, bool kVectors>
struct ColumnPair {
  using T = typename P::Scalar;
  using R = typename P::R;
  using Threads = typename P::Threads;

  typename P::Workspace& w;
  Column<P> left, right;
  int buffer = 0;
  // Over this sweep: the largest squared cosine between two columns, and squared tangent of a turn.
  R worst_cosine = 0, worst_tangent = 0;

  // Combines the first kCount values over the slices of this pair; all get the same bits.
  template <int kCount, class Combine>
  __device__ __forceinline__ Pack<R, 4> across_slices(Pack<R, 4> values, Combine combine) {
#pragma unroll
    for (int distance = P::kPairs; distance < P::kThreads && distance < 32; distance *= 2) {
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        values[i] = combine(values[i], __shfl_xor_sync(kFullWarp, values[i], distance));
    }
    if constexpr (!Threads::kInWarp) {
      auto& partials = w.partials[buffer ^= 1];  // Two buffers spare a second barrier.
      if (threadIdx.x % 32 < P::kPairs) store_pack(partials[threadIdx.x / 32][P::pair()], values);
      __syncthreads();
#pragma unroll
      for (int warp = 0; warp < Threads::kWarps; ++warp) {
        const auto other = load_pack<4>(partials[warp][P::pair()]);
#pragma unroll
        for (int i = 0; i < kCount; ++i) values[i] = warp ? combine(values[i], other[i]) : other[i];
      }
    }
    return values;
  }

  template <int kCount>
  __device__ __forceinline__ Pack<R, 4> sum_slices(Pack<R, 4> values) {
    return across_slices<kCount>(values, [](R a, R b) { return a + b; });
  }

  // Brings each column's weight and largest entry close to 1 by powers of two, without rounding.
  // A column that has fallen below 2^least_exponent becomes zero.
  __device__ __forceinline__ void normalise(int least_exponent) {
    const auto largest_of = [](const Column<P>& column) {
      R largest = 0;
#pragma unroll
      for (int i = 0; i < P::kLong; ++i) largest = max(largest, larger_part(column.x[i]));
      return largest;
    };
    const auto largest = across_slices<2>({{largest_of(left), largest_of(right)}},
                                          [](R a, R b) { return max(a, b); });
    if constexpr (kVectors) {  // Take the weights afresh, so that their errors do not add up.
      const auto lengths = sum_slices<2>({{length_squared(left.v), length_squared(right.v)}});
      left.weight = 1 / lengths[0], right.weight = 1 / lengths[1];
    }
    const auto rescale = [&](Column<P>& column, R largest) {
      const int x_shift = invertible_exponent<R>(key_exponent<R>(magnitude_key(largest)));
      const int v_shift = key_exponent<R>(magnitude_key(column.weight)) / 2;
      if (largest > 0) column.label += 64 * (x_shift + v_shift);
      const R factor = column.exponent() < least_exponent ? 0 : power_of_two<R>(-x_shift);
      column.weight *= power_of_two<R>(-2 * v_shift);
#pragma unroll
      for (int i = 0; i < P::kLong; ++i) column.x[i] = column.x[i] * factor;
      if constexpr (kVectors) {
#pragma unroll
        for (int i = 0; i < P::kShort; ++i) column.v[i] = column.v[i] * power_of_two<R>(v_shift);
      }
    };
    rescale(left, largest[0]);
    rescale(right, largest[1]);
  }

  // Makes the two columns orthogonal, if `allowed` and their squared cosine is above `threshold`.
  __device__ __forceinline__ void rotate(bool allowed, R threshold) {
    const T partial = interleaved_sum<P::kLong, T>(
        [&](int i, T sum) { return mul_add(conjugate(left.x[i]), right.x[i], sum); });
    Pack<R, 4> sums{{length_squared(left.x), length_squared(right.x), real_part(partial)}};
    if constexpr (kIsComplex<T>) sums[3] = partial.im;
    sums = sum_slices<kIsComplex<T> ? 4 : 3>(sums);
    T inner = sums[2];
    if constexpr (kIsComplex<T>) inner.im = sums[3];

    // The Gram matrix of the true columns is [a^2 p, a b g; a b conj(g), b^2 q], up to a factor.
    const int excess = left.exponent() - right.exponent();
    const R ratio = abs(excess) < Format<R>::kBias ? power_of_two<R>(-abs(excess)) : 0;
    const R a = excess < 0 ? ratio : 1, b = excess < 0 ? 1 : ratio;
    const T left_inner = inner * left.weight, right_inner = inner * right.weight;
    const R p = sums[0] * left.weight, q = sums[1] * right.weight;
    const R g_squared = real_dot_add(left_inner, right_inner, R(0));
    const R half_gap = mul_add(q, b * b / 2, -p * (a * a / 2));
    const R coupling_squared = g_squared * (ratio * ratio);
    const R radius_squared = mul_add(half_gap, half_gap, coupling_squared);
    // Columns that are too small for these squares wait for the next normalisation.
    const bool leaning = allowed && g_squared > threshold * p * q;
    const bool turns = leaning && radius_squared > R(sizeof(R) == 4 ? 1e-36 : 1e-300);
    const R radius =
        copysign(radius_squared, half_gap) * reciprocal_root(turns ? radius_squared : 1);
    const R inverse = reciprocal(turns ? half_gap + radius : 1), gain = turns ? inverse : 0;

    const T from_right = -conjugate(right_inner) * gain, from_left = left_inner * gain;
    const auto shear = [](T& first, T& second, T into_first, T into_second) {
      const T old = first;
      first = mul_add(into_first, second, first);
      second = mul_add(into_second, old, second);
    };
#pragma unroll
    for (int i = 0; i < P::kLong; ++i)
      shear(left.x[i], right.x[i], from_right * (b * b), from_left * (a * a));
    if constexpr (kVectors) {
#pragma unroll
      for (int i = 0; i < P::kShort; ++i)
        shear(left.v[i], right.v[i], from_right * ratio, from_left * ratio);
    }
    const R tangent_squared = coupling_squared * gain * gain;
    const R shrink = reciprocal(1 + tangent_squared);
    left.weight *= shrink, right.weight *= shrink;
    worst_tangent = max(worst_tangent, tangent_squared);
    const R cosine_squared = (turns ? g_squared : leaning) * reciprocal(turns ? p * q : 1);
    worst_cosine = max(worst_cosine, cosine_squared);
  }

  // One sweep over `pairs` pairs. Returns whether all cosines are now within the tolerance: they
  // were already, or a later turn can have refilled a cleared one by cosine * tangent at most.
  __device__ __forceinline__ bool sweep(int pairs, bool active, R tolerance) {
    const int pair = P::pair();
    const bool last = pair == pairs - 1, used = pair < pairs;
    const int next = !used ? pair : last ? 0 : pair + 1;
    const int previous = !used ? pair : pair == 0 ? pairs - 1 : pair - 1;
    const R threshold = tolerance * tolerance / 16;
    const auto fetch = [&](Column<P>& column, int lane) {
      column.for_each_field(column, kVectors,
                            [&](auto& field, auto&) { field = from_lane<P::kPairs>(field, lane); });
    };

    worst_cosine = worst_tangent = 0;
#pragma unroll 1
    for (int round = 0; round < pairs; ++round) {
      // After a rotation the two columns count as swapped, so `right` is the one that leaves.
      rotate(active, threshold);
      fetch(right, next);
      // The last thread now holds both ends of the line, which neither meet nor swap.
      rotate(active && !last, threshold);
      left.for_each_field(right, kVectors, [&](auto& first, auto& second) {
        const auto old = first;
        first = last ? second : first;
        second = last ? old : second;
      });
      fetch(left, previous);
    }

    const auto worst = [&](R own, int slot) {
      return from_leading_word<R>(Threads::largest(magnitude_key(own), w.scratch[slot]));
    };
    const R cosine = worst(worst_cosine, 0), tangent = worst(worst_tangent, 1);
    return cosine <= tolerance * tolerance || cosine * max(cosine, tangent) <= threshold;
  }
};

}  // namespace jacobi_svd
