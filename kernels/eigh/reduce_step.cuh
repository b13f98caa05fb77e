// What the kernels of the reduction to tridiagonal form have in common.
//
// Step h starts from x, column h - 1 of the matrix from row h down. The reflector I - tau v v^T
// maps x to a multiple of its head, row h; then with y = A v and w = tau y - (tau^2 / 2)(v.y) v the
// matrix becomes A - v w^T - w v^T, whose column h gives d[h] and the next x. Step 0 has x = 0.
// The tail of v is a multiple of the tail of x, so the product with A need not wait for the norm.
//
// A launch runs a range of steps. It takes x and the trailing matrix from the launch before it.
#pragma once
#include "../common/fast_math.cuh"
#include "../common/fp16.cuh"

struct Reflector {
  float scale;  // The tail of v over that of x: a power of two that brings |v| into [0.7, 2).
  float head, tau;
  float beta;  // What x becomes: the off-diagonal entry.
};

// The head is rounded to T before tau is taken, so that the stored reflector is orthogonal.
template <class T>
__device__ __forceinline__ Reflector make_reflector(float alpha, float tail_squared) {
  constexpr float kNegligibleSquared = 1e-30f;  // The matrix has a norm of at least 1/8.
  const bool needed = tail_squared > kNegligibleSquared;
  const float norm_squared = fmaf(alpha, alpha, tail_squared);
  const float signed_norm = copysignf(fast_sqrt(norm_squared), alpha);
  // From the exponent of the squared norm, so as not to wait for the root.
  const uint32_t inverse_exponent =
      (190u << 23) - (((__float_as_uint(norm_squared) + (1u << 23)) >> 1) & 0x7f800000u);
  const float scale = needed ? __uint_as_float(inverse_exponent) : 0.0f;
  const float head = float(T(scale * (alpha + signed_norm)));
  const float tau = 2.0f * fast_rcp(fmaf(head, head, scale * scale * tail_squared));
  return {scale, head, needed ? tau : 0.0f, needed ? -signed_norm : alpha};
}

// The end of a step, from v.y and y at the head: w, and the next x from the head's column.
struct Closing {
  float tau, shift, v_head, w_head;

  __device__ __forceinline__ float w(float v, float y) const { return fmaf(-shift, v, tau * y); }
  __device__ __forceinline__ float next(float v, float w, float column) const {
    return fmaf(-v, w_head, fmaf(-w, v_head, column));
  }
};

__device__ __forceinline__ Closing close_step(const Reflector& h, float dot, float y_head) {
  Closing closing{h.tau, 0.5f * h.tau * h.tau * dot, h.head};
  closing.w_head = closing.w(h.head, y_head);
  return closing;
}

// The results of a batch. `vectors` is (3, batch, m): d, e, and x between launches.
template <class T>
struct Reduction {
  float* vectors;
  T* reflectors;
  int m;
  int64_t pitch;  // batch * m

  __device__ __forceinline__ Reduction of(int64_t matrix) const {
    return {vectors + matrix * m, reflectors + matrix * m * m, m, pitch};
  }
  __device__ __forceinline__ float& d(int row) const { return vectors[row]; }
  __device__ __forceinline__ float& e(int row) const { return vectors[pitch + row]; }
  __device__ __forceinline__ float& x(int row) const { return vectors[2 * pitch + row]; }
  __device__ __forceinline__ T& reflector(int head, int row) const {
    return reflectors[int64_t(head - 1) * m + row];
  }

  __device__ __forceinline__ void set_row(int row, float beside, float diagonal) const {
    d(row) = diagonal;
    if (row > 0) e(row - 1) = beside;
  }
  // Leaves an entry of x for the next launch, which finds the tail rounded.
  __device__ __forceinline__ void hand_over(int head, int row, float entry) const {
    x(row) = row == head ? entry : float(T(entry));
  }
};
