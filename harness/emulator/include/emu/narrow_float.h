// The 16-bit float types. Arithmetic is done in fp32 and rounded once more.
// They have a namespace of their own, or a pointer to one would bring all of emu into overloads.
#pragma once
#include <cuda_runtime.h>

namespace emu_float {

// `Format` converts between float and 16 bits. The constructors are trivial, as shared memory
// needs.
template <class Format>
struct Narrow {
  struct Raw {
    unsigned short x;
  };
  unsigned short bits;
  Narrow() = default;
  Narrow(Raw raw) : bits(raw.x) {}
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  Narrow(T x) : bits(Format::narrow(float(x))) {}
  operator float() const { return Format::widen(bits); }
  operator Raw() const { return {bits}; }
  Narrow operator-() const { return Raw{static_cast<unsigned short>(bits ^ 0x8000)}; }
};

template <class Format>
struct alignas(4) NarrowPair {
  struct alignas(4) Raw {
    unsigned short x, y;
  };
  Narrow<Format> x, y;
  NarrowPair() = default;
  NarrowPair(Narrow<Format> x, Narrow<Format> y) : x(x), y(y) {}
  NarrowPair(Raw raw) { x.bits = raw.x, y.bits = raw.y; }
  operator Raw() const { return {x.bits, y.bits}; }
  NarrowPair operator-() const { return {-x, -y}; }
};

}  // namespace emu_float

#define EMU_ONE emu_float::Narrow<F>
#define EMU_TWO emu_float::NarrowPair<F>
#define EMU_BINARY(one, two, result)                     \
  template <class F> EMU_ONE one(EMU_ONE a, EMU_ONE b) { \
    const float x = a, y = b;                            \
    return result;                                       \
  }                                                      \
  template <class F> EMU_TWO two(EMU_TWO a, EMU_TWO b) { return {one(a.x, b.x), one(a.y, b.y)}; }
#define EMU_OPERATOR(op, name)                                                                \
  EMU_BINARY(name, name##2, x op y)                                                           \
  namespace emu_float {                                                                       \
  EMU_BINARY(operator op, operator op, x op y)                                                \
  template <class F> EMU_ONE& operator op## = (EMU_ONE & a, emu::NotDeduced<EMU_ONE> b) {     \
    return a = a op b;                                                                        \
  }                                                                                           \
  template <class F> EMU_TWO& operator op## = (EMU_TWO & a, EMU_TWO b) { return a = a op b; } \
  }
#define EMU_UNARY(one, two, result)           \
  template <class F> EMU_ONE one(EMU_ONE a) { \
    const float x = a;                        \
    return result;                            \
  }                                           \
  template <class F> EMU_TWO two(EMU_TWO a) { return {one(a.x), one(a.y)}; }
#define EMU_COMPARE(name, op)                                                         \
  template <class F> bool name(EMU_ONE a, EMU_ONE b) { return float(a) op float(b); } \
  template <class F> EMU_TWO name##2(EMU_TWO a, EMU_TWO b) {                          \
    return {name(a.x, b.x), name(a.y, b.y)};                                          \
  }                                                                                   \
  template <class F> unsigned name##2_mask(EMU_TWO a, EMU_TWO b) {                    \
    return name(a.x, b.x) * 0xffffu | name(a.y, b.y) * 0xffff0000u;                   \
  }
EMU_OPERATOR(+, __hadd)
EMU_OPERATOR(-, __hsub)
EMU_OPERATOR(*, __hmul)
EMU_OPERATOR(/, __hdiv)
EMU_BINARY(__hadd_rn, __hadd2_rn, x + y)
EMU_BINARY(__hsub_rn, __hsub2_rn, x - y)
EMU_BINARY(__hmul_rn, __hmul2_rn, x* y)
EMU_BINARY(__hmax, __hmax2, fmaxf(x, y))
EMU_BINARY(__hmin, __hmin2, fminf(x, y))
EMU_BINARY(__hmax_nan, __hmax2_nan, x != x || x > y ? x : y)
EMU_BINARY(__hmin_nan, __hmin2_nan, x != x || x < y ? x : y)
EMU_UNARY(__habs, __habs2, fabsf(x))
EMU_UNARY(__hneg, __hneg2, -x)
EMU_UNARY(hsqrt, h2sqrt, sqrtf(x))
EMU_UNARY(hrsqrt, h2rsqrt, rsqrtf(x))
EMU_UNARY(hrcp, h2rcp, 1 / x)
EMU_UNARY(hexp, h2exp, expf(x))
EMU_UNARY(hexp2, h2exp2, exp2f(x))
EMU_UNARY(hlog, h2log, logf(x))
EMU_COMPARE(__heq, ==)
EMU_COMPARE(__hne, !=)
EMU_COMPARE(__hlt, <)
EMU_COMPARE(__hle, <=)
EMU_COMPARE(__hgt, >)
EMU_COMPARE(__hge, >=)

template <class F> EMU_ONE __hfma(EMU_ONE a, EMU_ONE b, EMU_ONE c) { return fmaf(a, b, c); }
template <class F> EMU_TWO __hfma2(EMU_TWO a, EMU_TWO b, EMU_TWO c) {
  return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
}
template <class F> EMU_TWO __h2div(EMU_TWO a, EMU_TWO b) { return a / b; }
template <class F> bool __hisnan(EMU_ONE a) { return isnan(float(a)); }
template <class F> int __hisinf(EMU_ONE a) { return __builtin_isinf_sign(float(a)); }
template <class F> float __low2float(EMU_TWO a) { return a.x; }
template <class F> float __high2float(EMU_TWO a) { return a.y; }
template <class F> EMU_TWO __lowhigh2highlow(EMU_TWO a) { return {a.y, a.x}; }
#undef EMU_ONE
#undef EMU_TWO
#undef EMU_BINARY
#undef EMU_OPERATOR
#undef EMU_UNARY
#undef EMU_COMPARE

// The conversions, whose names spell the type: `half` and `half2`, or `bfloat16` and `bfloat162`.
#define EMU_CONVERSIONS(one, two, One, Two)                                    \
  inline One __float2##one(float x) { return x; }                              \
  inline One __float2##one##_rn(float x) { return x; }                         \
  inline One __double2##one(double x) { return x; }                            \
  inline One __int2##one##_rn(int x) { return x; }                             \
  inline float __##one##2float(One x) { return x; }                            \
  inline int __##one##2int_rn(One x) { return __float2int_rn(x); }             \
  inline Two make_##two(One x, One y) { return {x, y}; }                       \
  inline Two __halves2##two(One x, One y) { return {x, y}; }                   \
  inline Two __##one##2##two(One x) { return {x, x}; }                         \
  inline Two __float2##two##_rn(float x) { return {x, x}; }                    \
  inline Two __floats2##two##_rn(float x, float y) { return {x, y}; }          \
  inline Two __float22##two##_rn(float2 v) { return {v.x, v.y}; }              \
  inline float2 __##two##2float2(Two v) { return {v.x, v.y}; }                 \
  inline One __low2##one(Two v) { return v.x; }                                \
  inline One __high2##one(Two v) { return v.y; }                               \
  inline Two __low2##two(Two v) { return {v.x, v.x}; }                         \
  inline Two __high2##two(Two v) { return {v.y, v.y}; }                        \
  inline Two __lows2##two(Two a, Two b) { return {a.x, b.x}; }                 \
  inline Two __highs2##two(Two a, Two b) { return {a.y, b.y}; }                \
  inline unsigned short __##one##_as_ushort(One x) { return x.bits; }          \
  inline short __##one##_as_short(One x) { return x.bits; }                    \
  inline One __ushort_as_##one(unsigned short bits) { return One::Raw{bits}; } \
  inline One __short_as_##one(short bits) { return __ushort_as_##one(bits); }
