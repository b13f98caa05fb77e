#pragma once
#include <cuda_runtime.h>

inline void __pipeline_memcpy_async(void* to, const void* from, size_t bytes, size_t zeros = 0) {
  emu::cp_async(emu::smem_address(to), from, bytes, bytes - zeros);
}
inline void __pipeline_commit() { emu::commit_copies(emu::kCpAsync); }
inline void __pipeline_wait_prior(size_t groups) { emu::wait_copies(emu::kCpAsync, groups); }
