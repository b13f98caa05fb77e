// CUDA's arithmetic and bit intrinsics. The approximate ones are exact here.
#pragma once
#include <math.h>
#include <stdlib.h>

#include <limits>
#include <type_traits>

#include <emu/core.h>

namespace emu {

// Keeps the compiler from fusing the operation that made `x` into the next one.
template <class T>
T rounded(T x) {
  volatile T kept = x;
  return kept;
}

// The card's conversions saturate, and turn NaN into 0.
template <class Integer>
Integer saturate(double x) {
  using Limits = std::numeric_limits<Integer>;
  return x != x               ? 0
         : x <= Limits::min() ? Limits::min()
         : x >= Limits::max() ? Limits::max()
                              : Integer(x);
}

inline float round_to_tf32(float x) {
  return isfinite(x) ? bits_as<float>((bits_as<uint32_t>(x) + 0x1000) & 0xffffe000) : x;
}

template <class A, class B>
using Arithmetic =
    std::enable_if_t<std::is_convertible_v<A, double> && !std::is_class_v<A> && !std::is_class_v<B>,
                     decltype(A() + B())>;

}  // namespace emu

template <class A, class B, class T = emu::Arithmetic<A, B>>
constexpr T min(A a, B b) {
  return T(b) < T(a) || a != a ? b : a;
}
template <class A, class B, class T = emu::Arithmetic<A, B>>
constexpr T max(A a, B b) {
  return T(a) < T(b) || a != a ? b : a;
}
inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }

inline float rsqrtf(float x) { return 1 / sqrt(double(x)); }
inline float rsqrt(float x) { return rsqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rhypotf(float x, float y) { return 1 / hypot(double(x), double(y)); }
inline float sinpif(float x) noexcept { return sin(M_PI * x); }
inline float cospif(float x) noexcept { return cos(M_PI * x); }
inline void sincospif(float x, float* s, float* c) { *s = sinpif(x), *c = cospif(x); }
inline float normcdff(float x) { return erfc(-x * M_SQRT1_2) / 2; }
inline float fdividef(float x, float y) { return x / y; }
inline float __fdividef(float x, float y) { return x * (fabsf(y) > 0x1p126f ? 0 : 1 / y); }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
// glibc declares these names without exporting them.
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __tanhf tanhf
#define __sincosf sincosf

#define EMU_ROUNDED(p, T)                                                        \
  inline T __##p##add_rn(T a, T b) { return emu::rounded(a) + emu::rounded(b); } \
  inline T __##p##sub_rn(T a, T b) { return emu::rounded(a) - emu::rounded(b); } \
  inline T __##p##mul_rn(T a, T b) { return emu::rounded(a * b); }               \
  inline T __##p##div_rn(T a, T b) { return a / b; }                             \
  inline T __##p##rcp_rn(T a) { return 1 / a; }                                  \
  inline T __##p##sqrt_rn(T a) { return sqrt(a); }
EMU_ROUNDED(f, float)
EMU_ROUNDED(d, double)
#undef EMU_ROUNDED
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }

#define EMU_TO_INTEGER(name, From, To)                                    \
  inline To name##_rn(From x) { return emu::saturate<To>(nearbyint(x)); } \
  inline To name##_rz(From x) { return emu::saturate<To>(trunc(x)); }     \
  inline To name##_rd(From x) { return emu::saturate<To>(floor(x)); }     \
  inline To name##_ru(From x) { return emu::saturate<To>(ceil(x)); }
EMU_TO_INTEGER(__float2int, float, int)
EMU_TO_INTEGER(__float2uint, float, unsigned)
EMU_TO_INTEGER(__float2ll, float, long long)
EMU_TO_INTEGER(__double2int, double, int)
EMU_TO_INTEGER(__double2ll, double, long long)
#undef EMU_TO_INTEGER
inline float __int2float_rn(int x) { return x; }
inline float __uint2float_rn(unsigned x) { return x; }
inline float __ll2float_rn(long long x) { return x; }
inline float __double2float_rn(double x) { return x; }

inline int __float_as_int(float x) { return emu::bits_as<int>(x); }
inline unsigned __float_as_uint(float x) { return emu::bits_as<unsigned>(x); }
inline float __int_as_float(int x) { return emu::bits_as<float>(x); }
inline float __uint_as_float(unsigned x) { return emu::bits_as<float>(x); }
inline long long __double_as_longlong(double x) { return emu::bits_as<long long>(x); }
inline double __longlong_as_double(long long x) { return emu::bits_as<double>(x); }
inline int __double2hiint(double x) { return emu::bits_as<int2>(x).y; }
inline int __double2loint(double x) { return emu::bits_as<int2>(x).x; }
inline double __hiloint2double(int high, int low) { return emu::bits_as<double>(int2{low, high}); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __mul24(int a, int b) { return a * b; }
inline unsigned __umul24(unsigned a, unsigned b) { return a * b; }
inline int __mulhi(int a, int b) { return int64_t(a) * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline unsigned long long __umul64hi(uint64_t a, uint64_t b) { return __uint128_t(a) * b >> 64; }

inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int i = 0; i < 32; ++i) reversed |= (x >> i & 1) << (31 - i);
  return reversed;
}
// The position of the offset-th set bit, counting from `base`; downwards if offset is negative.
inline unsigned __fns(unsigned mask, unsigned base, int offset) {
  if (offset == 0) return mask >> base & 1 ? base : ~0u;
  const int step = offset > 0 ? 1 : -1;
  for (unsigned i = base; i < 32; i += step)
    if ((mask >> i & 1) && (offset -= step) == 0) return i;
  return ~0u;
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) {
  return (uint64_t(high) << 32 | low) << by % 32 >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
  return (uint64_t(high) << 32 | low) >> by % 32;
}
inline unsigned __byte_perm(unsigned x, unsigned y, unsigned selector) {
  const uint64_t bytes = uint64_t(y) << 32 | x;
  unsigned picked = 0;
  for (int i = 0; i < 4; ++i) picked |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return picked;
}
