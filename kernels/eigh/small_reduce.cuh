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
#include "small_plan.cuh"

namespace small_eigh {

// Calls step(h, width) for h = first ... n - 1, where `width` is a compile-time number of slots
// that covers the unfinished columns, and slides `row` after each group of kParts columns.
template <class P, int kWidth = P::kSlots, class Step>
__device__ __forceinline__ void slide_window(typename P::Scalar (&row)[P::kSlots], int first, int n,
                                             Step step) {
  constexpr int kNarrower = kWidth - (P::kSlots >= 32 ? P::kSlots / 4 : 4);
  const int end = kNarrower ? round_up(n, P::kParts) - kNarrower * P::kParts : n;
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

// Reads w.input, times `scale`. Writes the reflectors, tau, the diagonal and the coupling.
// The first kRowThreads threads of the team call.
template <class P>
__device__ __forceinline__ void reduce_to_tridiagonal(typename P::Workspace& w, int n,
                                                      typename P::R scale) {
  using T = typename P::Scalar;
  using R = typename P::R;
  constexpr int kParts = P::kParts;
  const int i = P::Threads::rank() / kParts, part = P::Threads::rank() % kParts;
  const auto sync = Team<P::kRowThreads>::sync;
  const auto own_place = [&](int h) { return P::place(i - h / kParts * kParts); };

  // Finished rows wrap round to the end of the window, which they fill with zeros.
  T own_x;
  const auto publish_column = [&](int column, T entry) {
    own_x = i > column ? entry : T(0);
    if (part != column % kParts) return;
    w.reflectors[column][own_place(column + 1)] = own_x;
    if (i == column) w.diagonal[i] = real_part(entry);
  };

  T row[P::kSlots];
#pragma unroll
  for (int j = 0; j < P::kSlots; ++j) {
    const int column = (j + 1 / kParts) * kParts + part;
    row[j] = column < P::N ? w.input[i][column] * scale : T(0);
  }
  publish_column(0, w.input[i][0] * scale);

  slide_window<P>(row, 1, n, [&](int h, auto width) {
    constexpr int kWidth = decltype(width)::value;
    T* const reflector = w.reflectors[h - 1];
    sync();
    auto v = load_pack<kWidth>(reflector + part * P::kPartStride);
    const T alpha = kParts == 1 ? v[0] : reflector[P::place(h % kParts)];
    if constexpr (kParts > 1) own_x = reflector[own_place(h)];

    const R length_squared = lane_sum<kParts>(
        interleaved_sum<kWidth, R>([&](int j, R sum) { return real_dot_add(v[j], v[j], sum); }));
    const T tail = interleaved_sum<kWidth - 1, T>(
        [&](int j, T sum) { return mul_add(row[j + 1], v[j + 1], sum); });
    const bool reflects = length_squared > kNegligibleSquare<R>;
    const R inverse_length = reflects ? reciprocal_root(length_squared) : 0;
    const R signed_inverse = copysign(inverse_length, -real_part(alpha));
    const R beta = length_squared * signed_inverse;
    const T head = alpha - T(beta);
    if (part == h % kParts) v[0] = head;
    const T own_image = lane_sum<kParts>(mul_add(row[0], v[0], tail));
    if (part == 0) w.image[own_place(h)] = i >= h ? own_image : T(0);

    // tau comes from v as it was rounded, so an inexact beta leaves H unitary.
    T tau;
    const R v_squared = real_dot_add(head - alpha, head + alpha, length_squared);
    if constexpr (kIsComplex<T>) {
      const T direction = head * -signed_inverse;
      tau = direction * (2 * real_part(direction) * reciprocal(v_squared * abs_squared(direction)));
    } else {
      tau = 2 * reciprocal(v_squared);
    }
    if (!reflects) tau = 0;
    const T own_v = i == h ? head : own_x;

    sync();
    const auto image = load_pack<kWidth>(w.image + part * P::kPartStride);
    const R curvature = lane_sum<kParts>(
        interleaved_sum<kWidth, R>([&](int j, R sum) { return real_dot_add(v[j], image[j], sum); }));
    const T image_weight = -(own_v * conjugate(tau));
    const T v_weight = -(tau * mul_add(image_weight, curvature, own_image));
    const auto update = [&](int j) {
      row[j] = mul_add(v_weight, conjugate(v[j]), mul_add(image_weight, conjugate(image[j]), row[j]));
    };
    update(0);
    publish_column(h, row[0]);
#pragma unroll
    for (int j = 1; j < kWidth; ++j) update(j);
    if (i == h && part == 0) {
      reflector[own_place(h)] = head;
      w.tau[h] = tau;
      w.coupling[h] = beta;
    }
  });
}

// Multiplies the reflectors into w.basis. kRowThreads threads call, numbered by `rank`.
template <class P>
__device__ __forceinline__ void accumulate_reflectors(typename P::Workspace& w, int n, int rank) {
  using T = typename P::Scalar;
  constexpr int kParts = P::kParts;
  const int i = rank / kParts, part = rank % kParts;

  T row[P::kSlots];
#pragma unroll
  for (int j = 0; j < P::kSlots; ++j) row[j] = (j + 1 / kParts) * kParts + part == i;
  if (part == 0) w.basis[0][i] = i == 0;

  slide_window<P>(row, 1, n, [&](int h, auto width) {
    constexpr int kWidth = decltype(width)::value;
    const auto v = load_pack<kWidth>(w.reflectors[h - 1] + part * P::kPartStride);
    const T weight = -w.tau[h] * lane_sum<kParts>(interleaved_sum<kWidth, T>(
                                     [&](int j, T sum) { return mul_add(row[j], v[j], sum); }));
#pragma unroll
    for (int j = 0; j < kWidth; ++j) row[j] = mul_add(weight, conjugate(v[j]), row[j]);
    if (part == h % kParts) w.basis[h][i] = row[0];
  });
  for (int h = n + part; h < round_up(n, 4); h += kParts) w.basis[h][i] = 0;
}

}  // namespace small_eigh
