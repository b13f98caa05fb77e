// Kernels with one planted fault each. The tests find a fault's line by its comment.
#include "../../kernels/common/copy.cuh"
#include "../../kernels/common/launch.cuh"
#include "../../kernels/common/mma.cuh"
#include "../../kernels/common/poll.cuh"
#include "../../kernels/common/sync.cuh"

__global__ void fault_kernel(int fault, float* data, int count) {
  __shared__ float fixed[64];
  __shared__ uint64_t barrier;
  float* dynamic = dynamic_smem<float>();
  const int t = threadIdx.x;
  uint32_t tile[1];
  switch (fault) {
    case 0: fixed[t + 1] = 1; break;                                     // static write
    case 1: dynamic[t - 1] = 1; break;                                   // dynamic write
    case 2: data[t] = fixed[t + 1]; break;                               // static read
    case 3: data[t] = dynamic[t + 1]; break;                             // dynamic read
    case 4: data[t + 1] = 1; break;                                      // global write
    case 5: data[0] = data[count + t]; break;                            // global read
    case 6: data[0] = reinterpret_cast<float4*>(data + 2)->x; break;     // misaligned vector
    case 7: reinterpret_cast<float*>(size_t(count))[t] = 1; break;       // wild pointer
    case 8: ldmatrix(tile, dynamic + 4 * t + 40); break;                 // ldmatrix overrun
    case 9: cp_async<16>(dynamic + 1, data); break;                      // misaligned copy
    case 10: mbarrier_arrive(&barrier); break;                           // fresh mbarrier
    case 11: while (!load_acquire(data)) {} break;                       // endless poll
    case 12: barrier_sync(1 + t / 32, 64); break;                        // split barrier
    case 13: if (t % 2) __syncwarp(); else __syncthreads(); break;       // split warp
    case 14: data[t] = INT_MAX - count + 2 * t; break;                   // overflow
  }
}

extern "C" int fault(int which, float* data, int count) {
  return launch(fault_kernel, {1, 64, 256}, which, data, count);
}

extern "C" int unchecked_fault(int which, float* data, int count) {
  fault_kernel<<<1, 64, 256>>>(which, data, count);
  return 0;
}

// Rotates 128 numbers through shared memory in five steps, leaving out one synchronisation.
__global__ void rotate_kernel(int* data, int omitted) {
  __shared__ __align__(16) int first[128], second[128];
  __shared__ uint64_t barrier;
  const int t = threadIdx.x;
  if (t == 0) mbarrier_init(&barrier, 1);
  cp_async<4>(first + t, data + t);
  if (omitted != 1) cp_async_wait_all();
  if (omitted != 2) __syncthreads();
  int x = first[(t + 32) % 128];
  if (omitted != 3) __syncthreads();
  first[t] = x;
  if (omitted != 4) __syncwarp();
  data[t] = first[t ^ 1];
  fence_proxy_async_all();
  if (omitted != 5) __syncthreads();
  if (t == 0) mbarrier_arrive_expect_tx(&barrier, 512), bulk_load(second, data, 512, &barrier);
  if (omitted != 6) mbarrier_wait(&barrier, 0);
  x = second[127 - t];
  __syncthreads();
  data[t] = x;
}

extern "C" int rotate(int* data, int omitted) {
  return launch(rotate_kernel, {1, 128}, data, omitted);
}

__global__ void late_kernel() {
  __shared__ uint64_t barrier;
  mbarrier_init(&barrier, 1);
  cluster_sync();
  if (cluster_rank() == 1) mbarrier_arrive_peer(peer_address(&barrier, 0));
}

extern "C" int late() { return launch(late_kernel, {2, 1, 0, 2}); }

__global__ void meet_kernel(int* count) {
  if (threadIdx.x == 0) add_release(count, 1);
  while (load_acquire(count) < gridDim.x) {}
}

extern "C" int meet(int* count, int blocks, bool cooperative) {
  return launch(meet_kernel, {blocks, 32, 200 << 10, 1, cooperative}, count);
}
