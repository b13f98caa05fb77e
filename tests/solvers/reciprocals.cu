#include "../../kernels/common/scalar.cuh"
#include "../../kernels/common/launch.cuh"

__global__ void reciprocals_kernel(const double* in, double* out) {
  const double x = in[threadIdx.x];
  const double results[] = {rough_rcp(x), rough_rsqrt(x), reciprocal(x), reciprocal_root(x)};
  for (int i = 0; i < 4; ++i) out[i * blockDim.x + threadIdx.x] = results[i];
}

extern "C" int reciprocals(const double* in, double* out, unsigned count) {
  return launch(reciprocals_kernel, {1, count}, in, out);
}
