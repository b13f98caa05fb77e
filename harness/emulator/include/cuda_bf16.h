#pragma once
#include <emu/narrow_float.h>

namespace emu_float {
struct Brain16 {
  static uint16_t narrow(float x) {
    const uint32_t bits = __float_as_uint(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  static float widen(uint16_t bits) { return __uint_as_float(uint32_t(bits) << 16); }
};
}  // namespace emu_float

using __nv_bfloat16 = emu_float::Narrow<emu_float::Brain16>;
using __nv_bfloat162 = emu_float::NarrowPair<emu_float::Brain16>;
using __nv_bfloat16_raw = __nv_bfloat16::Raw;
using __nv_bfloat162_raw = __nv_bfloat162::Raw;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;
EMU_CONVERSIONS(bfloat16, bfloat162, __nv_bfloat16, __nv_bfloat162)
