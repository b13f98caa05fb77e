// Householder reduction of a small Hermitian matrix to a real tridiagonal one, in registers.
//
// Step h = 1 ... n - 1 takes x, column h - 1 from row h down, to beta e_h with a real beta. Its
// reflector is H = I - tau v v^H, where v = x - beta e_h is left unnormalised so that the product
// A v need not wait for a division. Then A <- H^H A H, as in LAPACK's hetd2.
//
// Each thread holds a window of one row. The window slides as columns are finished, so the column
// of the step is always in slot 0 and one loop body serves many steps. Vectors cross between
// threads through shared memory, already shifted to the window; every thread then forms the inner
// products by itself, which is quicker than a tree of shuffles. A step has two exchanges.
#pragma once
#include "../common/sync.cuh"
#include "small_plan.cuh"

namespace small_eigh {

// The last step of a real matrix would only change a sign.
template <class P>
__device__ __forceinline__ int last_step(int n) {
  return kIsComplex<typename P::Scalar> ? n - 1 : n - 2;
}

// Calls step(h, width) for h = first ... last_step, where `width` is a compile-time number of slots
// that covers the unfinished columns, and slides `row` after each group of kParts columns.
template <class P, int kWidth = P::kSlots, class Step>
__device__ __forceinline__ void slide_window(typename P::Scalar (&row)[P::kSlots], int first, int n,
                                             Step step) {
  constexpr int kNarrower = kWidth - (P::kSlots >= 32 ? P::kSlots / 4 : 4);
  const int end = kNarrower ? round_up(n, P::kParts) - kNarrower * P::kParts : last_step<P>(n) + 1;
  int h = first;
#pragma unroll 1
  for (; h < end; ++h) {
    step(h, std::integral_constant<int, kWidth>());
    if (h % P::kParts == P::kParts - 1) {
#pragma unroll
      for (int j = 0; j < kWidth; ++j) row[j] = j + 1 < kWidth ? row[(j + 1) % kWidth] : 0;
    }
  }
  if constexpr (kNarrower > 0) slide_window<P, kNarrower>(row, h, n, step);
}

// Reflectors pass to the followers in groups. Each group has a named barrier of its own, so the
// reduction never waits. Groups are counted back from the last step, which is a group by itself.
template <class P>
struct Handover {
  static constexpr unsigned kGroup = P::N <= 32 ? 4 : 8;
  int last;

  __device__ int barrier(int h) const { return 2 + (last - h + kGroup - 1) / kGroup; }
  __device__ bool ends_group(int h) const { return h == last || (last - h) % kGroup == 1; }

  __device__ void offer(int h) const {
    if constexpr (P::kHasFollowers) {
      __syncwarp();
      if (ends_group(h)) barrier_arrive(barrier(h), 2 * P::kRowThreads);
    }
  }
  __device__ void await(int h) const {
    if (P::kHasFollowers && (h == 1 || ends_group(h - 1)))
      barrier_sync(barrier(h), 2 * P::kRowThreads);
  }
};

// Reads w.input, times `scale`. Writes the reflectors, tau, the diagonal and the coupling.
// The first kRowThreads threads of the team call.
template <class P>
__device__ __forceinline__ void reduce_to_tridiagonal(typename P::Workspace& w, int n,
                                                      typename P::R scale) {
  using T = typename P::Scalar;
  using R = typename P::R;
  constexpr int kParts = P::kParts;
  const int i = P::Threads::rank() / kParts, part = P::Threads::rank() % kParts;
  const Handover<P> handover{last_step<P>(n)};
  const auto sync = [] {
    if constexpr (P::kRowThreads <= 32) __syncwarp();
    else barrier_sync(1, P::kRowThreads);
  };
  const auto own_place = [&](int h) { return P::place(i - h / kParts * kParts); };

  // Finished rows wrap round to the end of the window, which they fill with zeros.
  T own_x;
  const auto publish_column = [&](int column, T entry) {
    own_x = i > column ? entry : T(0);
    if (part != column % kParts) return;
    w.reflectors[column][own_place(column + 1)] = own_x;
    if (i == column) w.diagonal[i] = real_part(entry);
  };

  // The next x is fetched at the end of a step, where the update hides the wait.
  T v[P::kSlots];
  const auto fetch_column = [&](int column, auto width) {
    sync();
    const auto x = load_pack<decltype(width)::value>(w.reflectors[column] + part * P::kPartStride);
#pragma unroll
    for (int j = 0; j < width; ++j) v[j] = x[j];
    if constexpr (kParts > 1) own_x = w.reflectors[column][own_place(column + 1)];
  };

  T row[P::kSlots];
#pragma unroll
  for (int j = 0; j < P::kSlots; ++j) {
    const int column = (j + 1 / kParts) * kParts + part;
    row[j] = column < P::N ? w.input[i][column] * scale : T(0);
  }
  publish_column(0, w.input[i][0] * scale);
  fetch_column(0, std::integral_constant<int, P::kSlots>());

  slide_window<P>(row, 1, n, [&](int h, auto width) {
    constexpr int kWidth = decltype(width)::value;
    T* const reflector = w.reflectors[h - 1];
    const T alpha = kParts == 1 ? v[0] : reflector[P::place(h % kParts)];

    // The sum starts just above zero, so that its root needs no guard.
    const R length_squared = lane_sum<kParts>(
        interleaved_sum<kWidth, R>([&](int j, R sum) { return real_dot_add(v[j], v[j], sum); },
                                   kNegligibleSquare<R> * Format<R>::kEpsilon / 16));
    const T tail = interleaved_sum<kWidth - 1, T>(
        [&](int j, T sum) { return mul_add(row[j + 1], v[j + 1], sum); });
    const R inverse_length = reciprocal_root(length_squared);
    const R signed_square = copysign(length_squared, real_part(alpha));
    const T head = alpha + T(signed_square * inverse_length);
    if (part == h % kParts) v[0] = head;
    const T own_image = lane_sum<kParts>(mul_add(row[0], v[0], tail));
    if (part == 0) w.image[own_place(h)] = i >= h ? own_image : T(0);

    // tau comes from v as it was rounded, so an inexact beta leaves H unitary.
    T tau;
    const R v_squared = real_dot_add(head - alpha, head + alpha, length_squared);
    if constexpr (kIsComplex<T>) {
      const T direction = head * copysign(inverse_length, signed_square);
      tau = direction * (2 * real_part(direction) * reciprocal(v_squared * abs_squared(direction)));
    } else {
      tau = 2 * reciprocal(v_squared);
    }
    const bool reflects = length_squared > kNegligibleSquare<R>;
    if (!reflects) tau = 0;
    const T own_v = i == h ? head : own_x;

    sync();
    const auto image = load_pack<kWidth>(w.image + part * P::kPartStride);
    if (i == h && part == 0) {
      reflector[own_place(h)] = head;
      w.tau[h] = tau;
      w.coupling[h] = reflects ? -signed_square * inverse_length : 0;
    }
    const R curvature = lane_sum<kParts>(interleaved_sum<kWidth, R>(
        [&](int j, R sum) { return real_dot_add(v[j], image[j], sum); }));
    const T image_weight = -(own_v * conjugate(tau));
    const T v_weight = mul_add(-tau * image_weight, curvature, -tau * own_image);
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      row[j] = mul_add(image_weight, conjugate(image[j]), row[j]);
      row[j] = mul_add(v_weight, conjugate(v[j]), row[j]);
      if (j == 0) publish_column(h, row[0]);
    }
    fetch_column(h, width);
    handover.offer(h);
  });
  if constexpr (!kIsComplex<T>) {
    if (i == n - 1 && i > 0 && part == i % kParts) w.diagonal[i] = row[0], w.coupling[i] = own_x;
  }
}

// Multiplies the reflectors into w.basis. kRowThreads threads call, numbered by `rank`. The basis
// overwrites the input, so followers need n > 2: their first wait is what keeps the two apart.
template <class P>
__device__ __forceinline__ void accumulate_reflectors(typename P::Workspace& w, int n, int rank) {
  using T = typename P::Scalar;
  constexpr int kParts = P::kParts;
  const int i = rank / kParts, part = rank % kParts;

  T row[P::kSlots];
#pragma unroll
  for (int j = 0; j < P::kSlots; ++j) row[j] = (j + 1 / kParts) * kParts + part == i;
  const Handover<P> handover{last_step<P>(n)};

  slide_window<P>(row, 1, n, [&](int h, auto width) {
    constexpr int kWidth = decltype(width)::value;
    handover.await(h);
    const auto v = load_pack<kWidth>(w.reflectors[h - 1] + part * P::kPartStride);
    const T weight = -w.tau[h] * lane_sum<kParts>(interleaved_sum<kWidth, T>(
                                     [&](int j, T sum) { return mul_add(row[j], v[j], sum); }));
#pragma unroll
    for (int j = 0; j < kWidth; ++j) row[j] = mul_add(weight, conjugate(v[j]), row[j]);
    if (part == h % kParts) w.basis[h][i] = row[0];
  });
  if (part == 0) w.basis[0][i] = i == 0;
  if (!kIsComplex<T> && n > 1 && part == (n - 1) % kParts) w.basis[n - 1][i] = row[0];
#pragma unroll 1
  for (int h = n + part; h < round_up(n, P::kDepth); h += kParts) w.basis[h][i] = 0;
}

}  // namespace small_eigh
