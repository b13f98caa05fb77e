// CPU twin of kernels/common/registers.cuh: a fiber has no register budget.
#pragma once

template <int kCount> void keep_registers() {}
template <int kCount> void claim_registers() {}
inline void scheduling_fence() {}
