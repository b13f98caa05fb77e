// Launching kernels, and asking the card how much of a kernel it can hold.
#pragma once
#include <cstddef>
#include <cstdint>

struct LaunchConfig {
  dim3 grid, block;
  size_t smem_bytes = 0;     // Dynamic shared memory.
  unsigned cluster = 1;      // Blocks in a cluster, along x; at most 16.
  bool cooperative = false;  // All blocks run at once, so they may wait on each other; or an error.
};

#ifdef __CUDACC__
namespace launch_detail {

constexpr int kMaxDevices = 64;
constexpr unsigned kPortableCluster = 8;

static int current_device() {
  int device = 0;
  cudaGetDevice(&device);
  return device;
}

// Lifts a kernel's limits on shared memory and cluster size. Each thread remembers which kernels
// it has seen, because the calls cost as much as a launch.
static cudaError_t lift_limits(const void* kernel, const LaunchConfig& c) {
  if (c.smem_bytes == 0 && c.cluster <= kPortableCluster) return cudaSuccess;
  constexpr int kSlots = 256;
  static thread_local struct { const void* kernel; int device; } seen[kSlots];
  static thread_local int count = 0;
  const int device = current_device();
  for (int i = 0; i < count; ++i)
    if (seen[i].kernel == kernel && seen[i].device == device) return cudaSuccess;

  cudaFuncAttributes attributes;
  if (cudaError_t status = cudaFuncGetAttributes(&attributes, kernel)) return status;
  int smem_limit = 0, has_clusters = 0;
  cudaDeviceGetAttribute(&smem_limit, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  cudaDeviceGetAttribute(&has_clusters, cudaDevAttrClusterLaunch, device);
  cudaError_t status = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                            smem_limit - int(attributes.sharedSizeBytes));
  if (!status && has_clusters)
    status = cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
  if (!status && count < kSlots) seen[count++] = {kernel, device};
  return status;
}

struct NativeConfig : cudaLaunchConfig_t {
  cudaLaunchAttribute storage[2];
  explicit NativeConfig(const LaunchConfig& c) : cudaLaunchConfig_t{c.grid, c.block, c.smem_bytes} {
    attrs = storage;
    if (c.cluster > 1) {
      storage[numAttrs].id = cudaLaunchAttributeClusterDimension;
      storage[numAttrs++].val.clusterDim = {c.cluster, 1, 1};
    }
    if (c.cooperative) {
      storage[numAttrs].id = cudaLaunchAttributeCooperative;
      storage[numAttrs++].val.cooperative = 1;
    }
  }
};

template <cudaDeviceAttr kAttribute>
static int device_attribute() {
  static int values[kMaxDevices];
  const int device = current_device();
  if (!values[device]) cudaDeviceGetAttribute(&values[device], kAttribute, device);
  return values[device];
}

}  // namespace launch_detail

// Returns a CUDA status. Arguments are converted to the kernel's parameter types.
template <class... Params, class... Args>
int launch(void (*kernel)(Params...), const LaunchConfig& c, Args... args) {
  if (int status = launch_detail::lift_limits((const void*)kernel, c)) return status;
  const launch_detail::NativeConfig config(c);
  return cudaLaunchKernelEx(&config, kernel, args...);
}

static inline int sm_count() {
  return launch_detail::device_attribute<cudaDevAttrMultiProcessorCount>();
}

// Static and dynamic shared memory that one block may have.
static inline int max_smem_bytes() {
  return launch_detail::device_attribute<cudaDevAttrMaxSharedMemoryPerBlockOptin>();
}

// Clusters that the whole card holds at once, or 0 if none fits. `c.grid` is ignored.
// The query takes microseconds: keep its answer.
template <class... Params>
int resident_clusters(void (*kernel)(Params...), LaunchConfig c) {
  int count = 0;
  if (launch_detail::lift_limits((const void*)kernel, c)) return 0;
  if (c.cluster == 1) {
    const int threads = c.block.x * c.block.y * c.block.z;
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&count, kernel, threads, c.smem_bytes);
    return count * sm_count();
  }
  c.grid = c.cluster, c.cooperative = false;
  const launch_detail::NativeConfig config(c);
  cudaOccupancyMaxActiveClusters(&count, kernel, &config);
  return count;
}

// The block's dynamic shared memory, aligned to 128 bytes.
template <class T>
__device__ __forceinline__ T* dynamic_smem() {
  extern __shared__ __align__(128) unsigned char dynamic_smem_bytes[];
  return reinterpret_cast<T*>(dynamic_smem_bytes);
}
#else
#include <twins/launch.h>
#endif

// Blocks that the whole card holds at once.
template <class... Params>
int resident_blocks(void (*kernel)(Params...), const LaunchConfig& c) {
  return resident_clusters(kernel, c) * c.cluster;
}

template <class T, class U>
__host__ __device__ constexpr T ceil_div(T a, U b) {
  return (a + b - 1) / b;
}

template <class T, class U>
__host__ __device__ constexpr T round_up(T a, U b) {
  return ceil_div(a, b) * b;
}
