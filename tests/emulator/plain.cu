// CUDA as competitors write it, without popkit's wrappers.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <cuda_runtime.h>
#include <mma.h>

namespace cg = cooperative_groups;

#define TILE(name) __shared__ alignas(16) float name[16][17]

namespace demo {
template <class T, int kSide>
__global__ void __launch_bounds__(256) transpose(const T* __restrict__ in, T* out, const T* bias) {
  TILE(tile);
  tile[threadIdx.y][threadIdx.x] = in[threadIdx.y * kSide + threadIdx.x];
  __syncthreads();
  const auto read = [=] { return tile[threadIdx.x][threadIdx.y]; };
  out[threadIdx.y * kSide + threadIdx.x] = read() + (bias ? *bias : 0);
}
}  // namespace demo

extern "C" int transpose(const float* in, float* out) {
  const dim3 blockDim(16, 16);
  if (sizeof("a <<<string>>>(stays); __shared__ while (") > 1)
    demo::transpose<float, 16><<<1, blockDim>>>(in, out, NULL);
  return cudaGetLastError();
}

extern __shared__ int words[];
__constant__ float weight;

template <class T>
__global__ void reverse_kernel(T* data) {
  extern __shared__ __align__(16) T staged[];
  __pipeline_memcpy_async(staged + threadIdx.x, data + threadIdx.x, 4);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  data[threadIdx.x] = weight * __int_as_float(words[blockDim.x - 1 - threadIdx.x]);
}

extern "C" int reverse(float* data, int count, int smem_bytes) {
  const float two = 2;
  cudaMemcpyToSymbol(weight, &two, sizeof two);
  reverse_kernel<<<1, count, smem_bytes>>>(data);
  return cudaGetLastError();
}

__global__ void center_kernel(float* data, float* total) {
  const cg::grid_group grid = cg::this_grid();
  const auto tile = cg::tiled_partition<16>(cg::this_thread_block());
  const float sum = cg::reduce(tile, data[grid.thread_rank()], cg::plus<float>());
  if (tile.thread_rank() == 0) atomicAdd(total, sum);
  grid.sync();
  data[grid.thread_rank()] -= *total / grid.size();
}

extern "C" int center(float* data, float* total, int blocks) {
  void* arguments[] = {&data, &total};
  cudaMemsetAsync(total, 0, sizeof(float));
  return cudaLaunchCooperativeKernel((void*)center_kernel, blocks, 64, arguments);
}

// Blocks take turns, last first, by spinning on a volatile word.
__global__ void turns_kernel(volatile int* turn, int* order) {
  __shared__ int mine;
  if (threadIdx.x == 0) mine = blockIdx.x;
  __syncthreads();
  while (*turn != gridDim.x - 1 - mine);
  __syncthreads();
  if (threadIdx.x == 0) {
    order[*turn] = mine;
    __threadfence();
    *turn = *turn + 1;
  }
}

extern "C" int turns(int* turn, int* order, int blocks) {
  turns_kernel<<<blocks, 64>>>(turn, order);
  return cudaGetLastError();
}

__global__ void narrow_kernel(const float* in, float* out) {
  const float x = in[threadIdx.x];
  const __half2 pair = __floats2half2_rn(x, 3);
  __half one = __low2half(__hfma2(pair, pair, __lowhigh2highlow(pair)));
  one *= __float2half(0.5f);
  out[threadIdx.x] = one;
  out[32 + threadIdx.x] = __bfloat162float(__float2bfloat16(x));
}

extern "C" int narrow(const float* in, float* out) {
  narrow_kernel<<<1, 32>>>(in, out);
  return cudaGetLastError();
}

// c = 2 (a bᵀ + 1), for 16 x 16 matrices.
__global__ void product_kernel(const half* a, const half* b, float* c) {
  using namespace nvcuda;
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> left;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> right;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum;
  wmma::fill_fragment(sum, 1.0f);
  wmma::load_matrix_sync(left, a, 16);
  wmma::load_matrix_sync(right, b, 16);
  wmma::mma_sync(sum, left, right, sum);
  for (int i = 0; i < sum.num_elements; ++i) sum.x[i] *= 2;
  wmma::store_matrix_sync(c, sum, 16, wmma::mem_row_major);
}

extern "C" int product(const half* a, const half* b, float* c) {
  product_kernel<<<1, 32>>>(a, b, c);
  return cudaGetLastError();
}
