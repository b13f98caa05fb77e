// CPU twin of kernels/common/fast_math.cuh: correctly rounded, but flushing like the card.
#pragma once

namespace emu {
inline float flush(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }
}  // namespace emu

inline float fast_rcp(float x) { return emu::flush(1 / emu::flush(x)); }
inline float fast_rsqrt(float x) { return rsqrtf(emu::flush(x)); }
inline float fast_sqrt(float x) { return sqrtf(emu::flush(x)); }
