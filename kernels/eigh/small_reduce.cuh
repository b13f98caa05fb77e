// Householder reduction of a small Hermitian matrix to a real tridiagonal one, in registers.
//
// Step h = 1 ... n - 1 takes x, column h - 1 from row h down, to beta e_h with a real beta. Its
// reflector is H = I - tau v v^H, where v = x - beta e_h is left unnormalised so that A v need not
// wait for a division. Then A <- H^H A H, as in LAPACK's hetd2.
//
// A thread holds one row, or a part of one. A step has two exchanges through shared memory, of x
// and of A v. Every thread then forms the inner products by itself, which is quicker than a tree of
// shuffles. Registers need fixed indices, so either all steps are unrolled, or each row
// slides down its registers and the step's column is always in slot 0.
#pragma once
#include "../common/sync.cuh"
#include "small_plan.cuh"

namespace small_eigh {

template <int kValue>
using Constant = std::integral_constant<int, kValue>;

// Unrolled steps can stop only at a multiple of eight; on the padding they change nothing.
template <class P>
__device__ __forceinline__ int reduced_order(int n) {
  return P::kUnrolled ? round_up(n, 8) : n;
}

// The last step of a real matrix would only change a sign, and is left out.
template <class P>
constexpr int kSkippedSteps = kIsComplex<typename P::Scalar> ? 0 : 1;

// The following warp takes the reflectors in groups: step 1, steps 2 to 5, and so on, so that the
// last group is short. Each group has an mbarrier of its own, and the reduction never waits.
__device__ __forceinline__ int group_of(int h) { return (h + 2) / 4; }
__device__ __forceinline__ bool opens_group(int h) { return h == 1 || h % 4 == 2; }

// One thread's part of the reduction. In a step, slots kFirst ... kEnd - 1 of `row` are unfinished.
template <class P>
struct Reduction {
  using T = typename P::Scalar;
  using R = typename P::R;
  static constexpr int kParts = P::kParts, kSlots = P::kSlots;

  typename P::Workspace& w;
  const int i = P::Threads::rank() / kParts, part = P::Threads::rank() % kParts;
  T row[kSlots], own_x;

  // The column that slot 0 of part 0 holds in step h.
  static __device__ int window(int h) { return P::kUnrolled ? 0 : h / kParts * kParts; }

  // Gives this row's entry of a vector of step h to all rows. Finished rows wrap round to the end
  // of a sliding window, which they fill with zeros.
  __device__ void publish(T (&vector)[P::kVectorLength], int h, T entry) const {
    vector[P::place(i - window(h))] = P::kUnrolled || i >= h ? entry : T(0);
  }

  template <int kEnd>
  __device__ auto collect(const T (&vector)[P::kVectorLength]) const {
    Team<P::kRowThreads>::sync();
    return load_pack<round_up(kEnd, 4)>(vector + part * P::kPartStride);
  }

  __device__ Reduction(typename P::Workspace& w, R scale) : w(w) {
#pragma unroll
    for (int j = 0; j < kSlots; ++j) {
      const int column = window(1) + j * kParts + part;
      row[j] = column < P::N ? w.input[i][column] * scale : T(0);
    }
    own_x = w.input[i][0] * scale;
    if (part == 0) publish(w.column, 1, own_x);
    if (i == 0 && part == 0) w.steps[0].diagonal = real_part(own_x);
  }

  template <int kFirst, int kEnd>
  __device__ __forceinline__ void step(int h) {
    constexpr int kWidth = kEnd - kFirst;
    const bool holds_head = part == h % kParts;
    auto v = collect<kEnd>(w.column);
    const T alpha = kParts == 1 ? v[kFirst] : w.column[P::place(h % kParts)];
    if constexpr (kParts > 1) own_x = w.column[P::place(i - window(h))];

    const R x_squared = lane_sum<kParts>(interleaved_sum<kWidth, R>(
        [&](int j, R sum) { return real_dot_add(v[kFirst + j], v[kFirst + j], sum); },
        kVanishingSquare<R>));
    const T tail = interleaved_sum<kWidth - 1, T>(
        [&](int j, T sum) { return mul_add(row[kFirst + 1 + j], v[kFirst + 1 + j], sum); });
    const R inverse_length = reciprocal_root(x_squared);
    const R signed_square = copysign(x_squared, real_part(alpha));
    const T head = alpha + T(signed_square * inverse_length);
    if (holds_head) v[kFirst] = head;
    const T own_image = lane_sum<kParts>(mul_add(row[kFirst], v[kFirst], tail));
    if (part == 0) publish(w.image, h, own_image);

    // tau comes from v as it was rounded, so an inexact beta leaves H unitary.
    const R v_squared = real_dot_add(head - alpha, head + alpha, x_squared);
    T tau = 2 * reciprocal(v_squared);
    if constexpr (kIsComplex<T>) {
      const T direction = head * copysign(inverse_length, signed_square);
      tau = direction * (2 * direction.re * reciprocal(v_squared * abs_squared(direction)));
    }
    const bool reflects = x_squared > kNegligibleSquare<R>;
    if (!reflects) tau = 0;
    const T own_v = i > h ? own_x : i == h ? head : T(0);
    if (part == 0) w.reflectors[h][P::place(i)] = own_v;

    const auto image = collect<kEnd>(w.image);
    const R curvature = lane_sum<kParts>(interleaved_sum<kWidth, R>(
        [&](int j, R sum) { return real_dot_add(v[kFirst + j], image[kFirst + j], sum); }));
    const T image_weight = -(own_v * conjugate(tau));
    const T v_weight = mul_add(-tau * image_weight, curvature, -tau * own_image);
#pragma unroll
    for (int j = kFirst; j < kEnd; ++j) {
      row[j] = mul_add(image_weight, conjugate(image[j]), row[j]);
      row[j] = mul_add(v_weight, conjugate(v[j]), row[j]);
      if (j == kFirst && holds_head) publish(w.column, h + 1, own_x = row[j]);
    }
    const R beta = reflects ? -signed_square * inverse_length : 0;
    if (i == h && holds_head) w.steps[h] = {tau, beta, real_part(row[kFirst])};
  }

  // Takes the place of a real matrix's last step.
  template <int kSlot>
  __device__ __forceinline__ void finish(int h) {
    if constexpr (!kIsComplex<T>) {
      Team<P::kRowThreads>::sync();
      if (i == h && h > 0 && part == h % kParts)
        w.steps[h] = {0, w.column[P::place(i - window(h))], row[kSlot]};
    }
  }

  template <int h = 1>
  __device__ __forceinline__ void run_unrolled(int order) {
    const bool last = h == P::N - 1 || (h % 8 == 7 && h == order - 1);
    if (!last) step<h, P::N>(h);
    if (last || opens_group(h + 1)) mbarrier_arrive(&w.handovers[group_of(h)]);
    if (last) finish<h>(h);
    else if constexpr (h < P::N - 1) run_unrolled<h + 1>(order);
  }

  // Each loop serves the steps whose unfinished columns need more than a narrower window.
  template <int kWidth = kSlots>
  __device__ __forceinline__ void run_sliding(int order, int h = 1) {
    constexpr int kNarrower = round_up(kWidth, P::kStage) - P::kStage;
    const int end =
        kNarrower ? round_up(order, kParts) - kNarrower * kParts : order - kSkippedSteps<P>;
#pragma unroll 1
    for (; h < end; ++h) {
      step<0, kWidth>(h);
      if (h % kParts == kParts - 1) {
#pragma unroll
        for (int j = 0; j < kWidth; ++j) row[j] = j + 1 < kWidth ? row[(j + 1) % kWidth] : 0;
      }
    }
    if constexpr (kNarrower > 0) run_sliding<kNarrower>(order, h);
    else finish<0>(order - 1);
  }
};

// The whole team calls this, and then passes a sync, before the reduction.
template <class P>
__device__ __forceinline__ void prepare_reduction(typename P::Workspace& w) {
  const int rank = P::Threads::rank();
  if (rank < P::N) w.steps[rank] = {0, 0, 0};
  if (P::kUnrolled && rank <= group_of(P::N - 1)) mbarrier_init(&w.handovers[rank], 32);
}

// Takes w.input times `scale` to w.reflectors and w.steps. The first kRowThreads threads call.
template <class P>
__device__ __forceinline__ void reduce_to_tridiagonal(typename P::Workspace& w, int n,
                                                      typename P::R scale) {
  Reduction<P> reduction(w, scale);
  if constexpr (P::kUnrolled) reduction.run_unrolled(reduced_order<P>(n));
  else reduction.run_sliding(n);
}

// Multiplies the reflectors into w.basis. kRowThreads threads call, numbered by `rank`. The basis
// overwrites the input, which the reduction has read before it hands over a first reflector.
template <class P>
__device__ __forceinline__ void accumulate_reflectors(typename P::Workspace& w, int n, int rank) {
  using T = typename P::Scalar;
  constexpr int kParts = P::kParts, kSlots = P::kSlots;
  const int i = rank / kParts, part = rank % kParts;
  const int steps_end = reduced_order<P>(n) - kSkippedSteps<P>;

  T row[kSlots];
#pragma unroll
  for (int j = 0; j < kSlots; ++j) row[j] = j * kParts + part == i;

  // Reflector h leaves the columns before h alone, so each stage drops some slots.
  const auto stage = [&](auto first) {
    constexpr int kFirst = decltype(first)::value, kWidth = kSlots - kFirst;
    constexpr int kEnd = kWidth < P::kStage ? kSlots : kFirst + P::kStage;
#pragma unroll 1
    for (int h = max(kFirst * kParts, 1); h < min(kEnd * kParts, steps_end); ++h) {
      if (P::kUnrolled && opens_group(h)) mbarrier_wait(&w.handovers[group_of(h)], 0);
      const auto v =
          load_pack<round_up(kWidth, 4)>(w.reflectors[h] + part * P::kPartStride + kFirst);
      const T weight = -w.steps[h].tau * lane_sum<kParts>(interleaved_sum<kWidth, T>(
                           [&](int j, T sum) { return mul_add(row[kFirst + j], v[j], sum); }));
#pragma unroll
      for (int j = 0; j < kWidth; ++j)
        row[kFirst + j] = mul_add(weight, conjugate(v[j]), row[kFirst + j]);
    }
#pragma unroll
    for (int j = kFirst; j < kEnd; ++j) w.basis[j * kParts + part][i] = row[j];
  };
  stage(Constant<0>());
  if constexpr (kSlots > P::kStage) stage(Constant<P::kStage>());
  if constexpr (kSlots > 2 * P::kStage) stage(Constant<2 * P::kStage>());
  if constexpr (kSlots > 3 * P::kStage) stage(Constant<3 * P::kStage>());
}

}  // namespace small_eigh
