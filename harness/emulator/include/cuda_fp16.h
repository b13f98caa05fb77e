#pragma once
#include <emu/narrow_float.h>

namespace emu_float {
struct Binary16 {
  static constexpr uint16_t kNan = 0x7fff;  // The card rounds every NaN to this one.
#ifdef __x86_64__
  using Floats = float __attribute__((vector_size(16)));
  using Shorts = short __attribute__((vector_size(16)));
  static uint16_t narrow(float x) {
    return x != x ? kNan : __builtin_ia32_vcvtps2ph(Floats{x}, 0)[0];
  }
  static float widen(uint16_t bits) { return __builtin_ia32_vcvtph2ps(Shorts{short(bits)})[0]; }
#else
  static uint16_t narrow(float x) {
    const __fp16 half = x;
    return x != x ? kNan : emu::bits_as<uint16_t>(half);
  }
  static float widen(uint16_t bits) { return emu::bits_as<__fp16>(bits); }
#endif
};
}  // namespace emu_float

using __half = emu_float::Narrow<emu_float::Binary16>;
using __half2 = emu_float::NarrowPair<emu_float::Binary16>;
using __half_raw = __half::Raw;
using __half2_raw = __half2::Raw;
using half = __half;
using half2 = __half2;
EMU_CONVERSIONS(half, half2, __half, __half2)
