// The pieces of torch's CUDA headers that `load_inline` sources use.
#pragma once
#include <c10/util/Exception.h>
#include <cuda_runtime.h>

#define C10_CUDA_CHECK(call)                                                  \
  do {                                                                        \
    const cudaError_t emu_status = (call);                                    \
    TORCH_CHECK(!emu_status, "CUDA error: ", cudaGetErrorString(emu_status)); \
  } while (0)
#define AT_CUDA_CHECK(call) C10_CUDA_CHECK(call)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())

namespace c10::cuda {
struct CUDAGuard {
  template <class Device> explicit CUDAGuard(const Device&) {}
};
using OptionalCUDAGuard = CUDAGuard;
inline cudaStream_t getCurrentCUDAStream(int = -1) { return nullptr; }
}  // namespace c10::cuda

namespace at::cuda {
using namespace c10::cuda;
inline cudaDeviceProp* getCurrentDeviceProperties() {
  static cudaDeviceProp properties;
  return &properties;
}
}  // namespace at::cuda
