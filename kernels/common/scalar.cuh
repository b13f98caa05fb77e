// Real and complex numbers of either precision behind one set of names, for templated kernels.
#pragma once
#include <type_traits>

#include "fast_math.cuh"
#include "rough_math.cuh"
#include "warp.cuh"

template <class R>
struct alignas(2 * sizeof(R)) Complex {
  R re, im;
  Complex() = default;
  __device__ Complex(R re, R im = 0) : re(re), im(im) {}
};

template <class T> struct RealPart { using type = T; };
template <class R> struct RealPart<Complex<R>> { using type = R; };
template <class T> using Real = typename RealPart<T>::type;
template <class T> constexpr bool kIsComplex = !std::is_same_v<T, Real<T>>;

// The sign, the exponent and the first digits of a number lie in its leading 32-bit word.
template <class R> struct Format;
template <> struct Format<float> {
  static constexpr float kEpsilon = 0x1p-23f;
  static constexpr int kDigits = 24, kBias = 127, kExponentShift = 23;
};
template <> struct Format<double> {
  static constexpr double kEpsilon = 0x1p-52;
  static constexpr int kDigits = 53, kBias = 1023, kExponentShift = 20;
};

#define SCALAR_FUNCTION template <class R> __device__ __forceinline__

SCALAR_FUNCTION R real_part(R a) { return a; }
SCALAR_FUNCTION R real_part(Complex<R> a) { return a.re; }
SCALAR_FUNCTION R conjugate(R a) { return a; }
SCALAR_FUNCTION Complex<R> conjugate(Complex<R> a) { return {a.re, -a.im}; }
SCALAR_FUNCTION R larger_part(R a) { return fabs(a); }
SCALAR_FUNCTION R larger_part(Complex<R> a) { return max(fabs(a.re), fabs(a.im)); }
SCALAR_FUNCTION bool is_zero(R a) { return a == 0; }
SCALAR_FUNCTION bool is_zero(Complex<R> a) { return a.re == 0 && a.im == 0; }

SCALAR_FUNCTION Complex<R> operator-(Complex<R> a) { return {-a.re, -a.im}; }
SCALAR_FUNCTION Complex<R> operator+(Complex<R> a, Complex<R> b) {
  return {a.re + b.re, a.im + b.im};
}
SCALAR_FUNCTION Complex<R> operator-(Complex<R> a, Complex<R> b) { return a + -b; }
SCALAR_FUNCTION Complex<R> operator*(Complex<R> a, R b) { return {a.re * b, a.im * b}; }
SCALAR_FUNCTION Complex<R> operator*(Complex<R> a, Complex<R> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

// a b + c
SCALAR_FUNCTION R mul_add(R a, R b, R c) { return a * b + c; }
SCALAR_FUNCTION Complex<R> mul_add(Complex<R> a, R b, Complex<R> c) {
  return {a.re * b + c.re, a.im * b + c.im};
}
SCALAR_FUNCTION Complex<R> mul_add(Complex<R> a, Complex<R> b, Complex<R> c) {
  return mul_add(Complex<R>(-a.im, a.re), b.im, mul_add(a, b.re, c));
}

// Re(conj(a) b) + c
SCALAR_FUNCTION R real_dot_add(R a, R b, R c) { return a * b + c; }
SCALAR_FUNCTION R real_dot_add(Complex<R> a, Complex<R> b, R c) {
  return a.im * b.im + (a.re * b.re + c);
}
SCALAR_FUNCTION R abs_squared(R a) { return a * a; }
SCALAR_FUNCTION R abs_squared(Complex<R> a) { return a.re * a.re + a.im * a.im; }

// Good to about two units in the last place, for arguments and results that are normal numbers.
// Unlike a division they have no branch, so several can be in flight at once.
__device__ __forceinline__ float reciprocal(float a) { return fast_rcp(a); }
__device__ __forceinline__ double reciprocal(double a) {
  const double guess = rough_rcp(a), error = fma(-a, guess, 1.0);
  return fma(guess, fma(error, error, error), guess);
}
__device__ __forceinline__ float reciprocal_root(float a) { return fast_rsqrt(a); }
__device__ __forceinline__ double reciprocal_root(double a) {
  const double guess = rough_rsqrt(a), error = fma(-a * guess, guess, 1.0);
  return fma(guess * error, fma(error, 0.375, 0.5), guess);
}

__device__ __forceinline__ unsigned leading_word(float a) { return __float_as_uint(a); }
__device__ __forceinline__ unsigned leading_word(double a) { return __double2hiint(a); }

SCALAR_FUNCTION R from_leading_word(unsigned word) {
  if constexpr (sizeof(R) == 4) return __uint_as_float(word);
  else return __hiloint2double(word, 0);
}

// Orders numbers by the size of their larger part, with infinity and NaN above all others.
SCALAR_FUNCTION unsigned magnitude_key(R a) { return leading_word(a) & 0x7fffffffu; }
SCALAR_FUNCTION unsigned magnitude_key(Complex<R> a) {
  return max(magnitude_key(a.re), magnitude_key(a.im));
}
SCALAR_FUNCTION int key_exponent(unsigned key) {
  return int(key >> Format<R>::kExponentShift) - Format<R>::kBias;
}
SCALAR_FUNCTION bool key_is_finite(unsigned key) {
  return key_exponent<R>(key) <= Format<R>::kBias;
}

// The exponent must be that of a normal number.
SCALAR_FUNCTION R power_of_two(int exponent) {
  return from_leading_word<R>(unsigned(exponent + Format<R>::kBias) << Format<R>::kExponentShift);
}

// The nearest exponent whose power of two and its reciprocal are both normal numbers.
SCALAR_FUNCTION int invertible_exponent(int exponent) {
  return max(1 - Format<R>::kBias, min(exponent, Format<R>::kBias - 1));
}

template <class T>
__device__ __forceinline__ T not_a_number() {
  const Real<T> nan = from_leading_word<Real<T>>(0x7fffffffu);
  if constexpr (kIsComplex<T>) return {nan, nan};
  else return nan;
}

#undef SCALAR_FUNCTION

// The sum over an aligned group of kWidth lanes. All 32 lanes call.
template <int kWidth, class T>
__device__ __forceinline__ T lane_sum(T a) {
  if constexpr (kIsComplex<T>) return {warp_sum<kWidth>(a.re), warp_sum<kWidth>(a.im)};
  else return warp_sum<kWidth>(a);
}

// What `lane` of the same aligned group of kWidth lanes holds. All 32 lanes call.
template <int kWidth, class T>
__device__ __forceinline__ T from_lane(T a, int lane) {
  if constexpr (!kIsComplex<T>) return __shfl_sync(kFullWarp, a, lane, kWidth);
  else return {from_lane<kWidth>(a.re, lane), from_lane<kWidth>(a.im, lane)};
}

// Values that move in the widest accesses that their number allows. Their address must be aligned.
template <class T, int kCount>
struct alignas(kCount * sizeof(T) % 16 == 0 ? 16 : kCount * sizeof(T) % 8 == 0 ? 8 : 4) Pack {
  T items[kCount];
  __device__ T& operator[](int i) { return items[i]; }
  __device__ const T& operator[](int i) const { return items[i]; }
};

template <int kCount, class T>
__device__ __forceinline__ Pack<T, kCount> load_pack(const T* from) {
  return *reinterpret_cast<const Pack<T, kCount>*>(from);
}

template <int kCount, class T>
__device__ __forceinline__ void store_pack(T* to, const Pack<T, kCount>& pack) {
  *reinterpret_cast<Pack<T, kCount>*>(to) = pack;
}

// Folds step(index, sum) over kCount indices in up to two independent sums, to hide latency.
template <int kCount, class T, class Step>
__device__ __forceinline__ T interleaved_sum(Step step, T start = 0) {
  constexpr int kChains = kCount >= 6 ? 2 : 1;
  T sums[kChains] = {start};
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    sums[i % kChains] = step(i, i > 0 && i < kChains ? T(0) : sums[i % kChains]);
  if constexpr (kChains == 2) return sums[0] + sums[1];
  else return sums[0];
}
