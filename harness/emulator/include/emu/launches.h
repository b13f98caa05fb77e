// The runtime's ways to launch a kernel. Part of cuda_runtime.h.
#pragma once
#include <utility>

namespace emu {

// The most dynamic shared memory that any kernel of this unit has been allowed.
inline size_t allowed_smem_bytes = kDefaultSmemBytes;

inline cudaError_t refuse(cudaError_t status, const char* why) {
  return cudaError_t(remember(reject_launch(status, why)));
}

// `kernel<<<config>>>(arguments)` is translated into `Chevrons(config).call(kernel, arguments)`.
struct Chevrons {
  Launch launch;
  Chevrons(dim3 grid, dim3 block, size_t smem_bytes = 0, cudaStream_t = nullptr)
      : launch{grid, block, smem_bytes, 1, false} {}
  template <class Kernel, class... Args>
  cudaError_t call(Kernel kernel, Args... args) const {
    if (launch.smem_bytes > allowed_smem_bytes)
      return refuse(cudaErrorInvalidValue,
                    "more dynamic shared memory than cudaFuncSetAttribute allowed");
    return cudaError_t(run(launch, [&] { kernel(args...); }));
  }
  template <class... Params, size_t... kIndex>
  cudaError_t call_packed(void (*kernel)(Params...), void** args, std::index_sequence<kIndex...>) {
    return call(kernel, *static_cast<Params*>(args[kIndex])...);
  }
};

}  // namespace emu

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  if (size_t(value) > emu::kMaxSmemBytes) return cudaErrorInvalidValue;
  emu::allowed_smem_bytes = max(emu::allowed_smem_bytes, size_t(value));
  return cudaSuccess;
}

// The translator removes the usual cast of `kernel` to void*, so that its parameters are known.
template <class... Params>
cudaError_t cudaLaunchCooperativeKernel(void (*kernel)(Params...), dim3 grid, dim3 block,
                                        void** args, size_t smem_bytes = 0,
                                        cudaStream_t = nullptr) {
  emu::Chevrons config(grid, block, smem_bytes);
  config.launch.cooperative = true;
  return config.call_packed(kernel, args, std::index_sequence_for<Params...>());
}

enum cudaLaunchAttributeID {
  cudaLaunchAttributeCooperative = 2,
  cudaLaunchAttributeClusterDimension = 4
};
struct cudaLaunchAttribute {
  cudaLaunchAttributeID id;
  union {
    int cooperative;
    uint3 clusterDim;
  } val;
};
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

template <class... Params, class... Args>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* c, void (*kernel)(Params...),
                               Args... args) {
  emu::Chevrons config(c->gridDim, c->blockDim, c->dynamicSmemBytes);
  for (const cudaLaunchAttribute* a = c->attrs; a != c->attrs + c->numAttrs; ++a) {
    if (a->id == cudaLaunchAttributeCooperative)
      config.launch.cooperative = a->val.cooperative;
    else if (a->val.clusterDim.y * a->val.clusterDim.z == 1)
      config.launch.cluster = a->val.clusterDim.x;
    else
      return emu::refuse(cudaErrorNotSupported, "cannot be emulated: a 2-D cluster");
  }
  return config.call(kernel, args...);
}
