// CPU twin of kernels/common/rough_math.cuh. Like the card, it reads and writes the high word only.
#pragma once

namespace emu {
inline double high_word_only(double x) {
  return fabs(x) < 0x1p-1022 ? copysign(0.0, x) : __hiloint2double(__double2hiint(x), 0);
}
}  // namespace emu

inline double rough_rcp(double x) { return emu::high_word_only(1 / emu::high_word_only(x)); }
inline double rough_rsqrt(double x) { return emu::high_word_only(rsqrt(emu::high_word_only(x))); }
