// Exercises every wrapper. The tests hold the card and the emulator to the same expectations.
#include "../../kernels/common/copy.cuh"
#include "../../kernels/common/fast_math.cuh"
#include "../../kernels/common/fp16.cuh"
#include "../../kernels/common/launch.cuh"
#include "../../kernels/common/mma.cuh"
#include "../../kernels/common/poll.cuh"
#include "../../kernels/common/proxy.cuh"
#include "../../kernels/common/registers.cuh"
#include "../../kernels/common/rough_math.cuh"
#include "../../kernels/common/sync.cuh"
#include "../../kernels/common/warp.cuh"

// a is 16 x 16, bt is the transpose of a 16 x 8 matrix, and c is four 16 x 8 accumulators.
__global__ void products_kernel(const float* a, const float* bt, float* c) {
  const int g = threadIdx.x / 4, t = threadIdx.x % 4;
  const auto pair = [=](const float* m, int row, int column) {
    return pack_half2(m[(g + row) * 16 + 2 * t + column], m[(g + row) * 16 + 2 * t + column + 1]);
  };
  const auto element = [=](int which, int i) -> float& {
    return c[which * 128 + (g + i / 2 * 8) * 8 + 2 * t + i % 2];
  };
  const uint32_t a16[4] = {pair(a, 0, 0), pair(a, 8, 0), pair(a, 0, 8), pair(a, 8, 8)};
  const uint32_t a8[2] = {a16[0], a16[1]}, b16[2] = {pair(bt, 0, 0), pair(bt, 0, 8)};
  const float a32[4] = {a[g * 16 + t], a[(g + 8) * 16 + t], a[g * 16 + t + 4],
                        a[(g + 8) * 16 + t + 4]};
  const float b32[2] = {bt[g * 16 + t], bt[g * 16 + t + 4]};
  float sums[4][4];
  for (int i = 0; i < 16; ++i) sums[i / 4][i % 4] = element(i / 4, i % 4);
  uint32_t narrow[2] = {pack_half2(sums[3][0], sums[3][1]), pack_half2(sums[3][2], sums[3][3])};
  mma_m16n8k16(sums[0], a16, b16);
  mma_m16n8k8(sums[1], a8, b16[0]);
  mma_m16n8k8_tf32(sums[2], a32, b32);
  mma_m16n8k16(narrow, a16, b16);
  for (int i = 0; i < 2; ++i)
    sums[3][2 * i] = unpack_half2(narrow[i]).x, sums[3][2 * i + 1] = unpack_half2(narrow[i]).y;
  for (int i = 0; i < 16; ++i) element(i / 4, i % 4) = sums[i / 4][i % 4];
}

extern "C" int products(const float* a, const float* bt, float* c) {
  return launch(products_kernel, {1, 32}, a, bt, c);
}

// out[0..4]: the tiles by ldmatrix, its transposed form, stmatrix, its transposed form, movmatrix.
template <int kTiles>
__global__ void tiles_kernel(const uint32_t* in, uint32_t* out) {
  __shared__ __align__(16) uint32_t tiles[3][kTiles * 32];
  const int lane = threadIdx.x, row = lane % (8 * kTiles) * 4;
  uint32_t given[kTiles], plain[kTiles], turned[kTiles];
  for (int i = 0; i < kTiles; ++i) tiles[0][32 * i + lane] = given[i] = in[32 * i + lane];
  __syncwarp();
  ldmatrix(plain, tiles[0] + row);
  ldmatrix_trans(turned, smem_address(tiles[0]) + 4 * row);
  stmatrix(tiles[1] + row, given);
  stmatrix_trans(tiles[2] + row, given);
  __syncwarp();
  for (int i = 0; i < kTiles; ++i) {
    const int at = 32 * i + lane;
    const uint32_t results[] = {plain[i], turned[i], tiles[1][at], tiles[2][at],
                                movmatrix(given[i])};
    for (int j = 0; j < 5; ++j) out[j * kTiles * 32 + at] = results[j];
  }
}

extern "C" int tiles(const uint32_t* in, uint32_t* out, int count) {
  const auto kernel = count == 1 ? tiles_kernel<1> : count == 2 ? tiles_kernel<2> : tiles_kernel<4>;
  return launch(kernel, {1, 32}, in, out);
}

__global__ void scalars_kernel(const float* in, float* out) {
  const float x = in[threadIdx.x];
  const SplitHalf2 split = split_half2(x, -x, kSplitScale);
  const float results[] = {
      fast_rcp(x),      fast_rsqrt(x),
      fast_sqrt(x),     round_to_tf32(x),
      round_to_half(x), unpack_half2(split.high).x - unpack_half2(split.low).y / kSplitScale,
      warp_sum<8>(x),   warp_max(x),
      warp_min<4>(x),   warp_max_abs(x)};
  for (int i = 0; i < 10; ++i) out[32 * i + threadIdx.x] = results[i];
}

extern "C" int scalars(const float* in, float* out) {
  return launch(scalars_kernel, {1, 32}, in, out);
}

__global__ void guesses_kernel(const double* in, double* out) {
  out[threadIdx.x] = rough_rcp(in[threadIdx.x]);
  out[32 + threadIdx.x] = rough_rsqrt(in[threadIdx.x]);
}

extern "C" int guesses(const double* in, double* out) {
  return launch(guesses_kernel, {1, 32}, in, out);
}

__global__ void lanes_kernel(const int* in, int* out) {
  const int lane = threadIdx.x, x = in[lane];
  int in_half = -1;
  if (lane >= 16) in_half = __shfl_sync(0xffff0000u, x, 17);
  const int results[] = {__shfl_sync(kFullWarp, x, lane + 3, 8),
                         __shfl_up_sync(kFullWarp, x, 3, 16),
                         __shfl_down_sync(kFullWarp, x, 3, 16),
                         __shfl_xor_sync(kFullWarp, x, 9, 8),
                         int(__shfl_xor_sync(kFullWarp, (long long)x << 32, 1) >> 32),
                         in_half,
                         int(__ballot_sync(kFullWarp, x % 2)),
                         int(__match_any_sync(kFullWarp, x % 3)),
                         __reduce_add_sync(kFullWarp, x),
                         __reduce_min_sync(kFullWarp, -x),
                         __syncthreads_count(x % 2),
                         int(__byte_perm(x, ~x, 0x5140))};
  for (int i = 0; i < 12; ++i) out[32 * i + lane] = results[i];
}

extern "C" int lanes(const int* in, int* out) { return launch(lanes_kernel, {1, 32}, in, out); }

// Rows of 128 words: by 16, 8 and 4 bytes, with zero fill, and by a bulk load; all stored in bulk.
__global__ void copies_kernel(const int* in, int* out) {
  __shared__ uint64_t barrier;
  int* rows = dynamic_smem<int>();
  const int lane = threadIdx.x;
  prefetch_l2(in);
  if (lane == 0) {
    bulk_prefetch_l2(in, 512);
    mbarrier_init(&barrier, 1);
    mbarrier_init_fence();
    fence_proxy_async_all();
    fence_proxy_async_global();
    mbarrier_expect_tx(&barrier, 512);
    bulk_load(rows + 512, in, 512, &barrier);
    mbarrier_arrive(&barrier);
  }
  cp_async<16>(rows + 4 * lane, in + 4 * lane);
  cp_async_commit();
  for (int i = 2 * lane; i < 128; i += 64) cp_async<8>(rows + 128 + i, in + i);
  for (int i = lane; i < 128; i += 32) cp_async<4>(rows + 256 + i, in + i);
  cp_async_zfill<16>(rows + 384 + 4 * lane, in + 4 * lane, lane % 5 * 4);
  cp_async_wait_all();
  fence_proxy_async();
  __syncthreads();
  mbarrier_wait(&barrier, 0);
  if (lane == 0) {
    bulk_store(out, rows, 5 * 512);
    bulk_commit();
    bulk_wait_read<0>();
    bulk_wait<0>();
  }
}

extern "C" int copies(const int* in, int* out) {
  return launch(copies_kernel, {1, 32, 200 << 10}, in, out);
}

// One warp hands the other a series of numbers through one word.
__global__ void handover_kernel(int* out, int count) {
  __shared__ int word;
  for (int i = 0; i < count; ++i) {
    if (threadIdx.x < 32) {
      if (i) barrier_sync(2, 64);
      if (threadIdx.x == 0) word = i * i;
      barrier_arrive(1, 64);
    } else {
      barrier_sync(1, 64);
      if (threadIdx.x == 63) out[i] = word;
      if (i + 1 < count) barrier_arrive(2, 64);
    }
  }
}

extern "C" int handover(int* out, int count) {
  return launch(handover_kernel, {1, 64}, out, count);
}

// Each block passes its number to the next of its cluster, in every way there is: 12 words.
__global__ void ring_kernel(int* out) {
  __shared__ __align__(16) int inbox[12], outbox[4];
  __shared__ uint64_t landed, signalled;
  const int mine = blockIdx.x, next = (cluster_rank() + 1) % cluster_size();
  if (threadIdx.x == 0) {
    mbarrier_init(&landed, 1), mbarrier_init(&signalled, 2);
    mbarrier_init_fence();
  }
  cluster_arrive_relaxed();
  cluster_wait();
  if (threadIdx.x == 0) {
    const uint32_t barrier = peer_address(&landed, next), box = peer_address(inbox, next);
    mbarrier_arrive_expect_tx(&landed, 44);
    st_async(box, make_int4(mine, mine, mine, mine), barrier);
    st_async(box + 16, make_int2(mine, mine), barrier);
    st_async(box + 24, mine, barrier);
    for (int& word : outbox) word = mine;
    fence_proxy_async();
    bulk_copy_to_peer(box + 32, outbox, 16, barrier);
    *peer_smem(inbox + 7, next) = mine;
    mbarrier_arrive_peer_release(peer_address(&signalled, next));
    mbarrier_arrive_peer(peer_address(&signalled, next));
  }
  __syncthreads();
  mbarrier_wait(&landed, 0);
  mbarrier_wait_cluster(&signalled, 0);
  if (threadIdx.x < 12) out[12 * mine + threadIdx.x] = inbox[threadIdx.x];
  cluster_sync();
}

extern "C" int ring(int* out, int blocks, int cluster) {
  const LaunchConfig config{blocks, 64, 0, unsigned(cluster)};
  if (resident_clusters(ring_kernel, config) < 1) return cudaErrorInvalidClusterSize;
  return launch(ring_kernel, config, out);
}

// Each block waits for the one after it, then passes on a count in words of 16, 8 and 4 bytes.
__global__ void relay_kernel(int4* slots, int* finished) {
  int4 *mine = slots + 2 * blockIdx.x, *theirs = mine + 2;
  int count = 1;
  if (blockIdx.x + 1 < gridDim.x) {
    int4 wide;
    do wide = load_relaxed(theirs);
    while (!wide.x);
    while (!load_acquire(reinterpret_cast<int*>(theirs + 1) + 2)) {
    }
    count = wide.w + load_relaxed(reinterpret_cast<int2*>(theirs + 1)).y;
  }
  __syncthreads();
  if (threadIdx.x) return;
  store_relaxed(mine, make_int4(1, 0, 0, count));
  store_relaxed(reinterpret_cast<int2*>(mine + 1), make_int2(0, 1));
  fence_acq_rel();
  store_release(reinterpret_cast<int*>(mine + 1) + 2, 1);
  add_release(finished, 1);
}

extern "C" int relay(int4* slots, int* finished, int blocks) {
  const LaunchConfig config{blocks, 64, 0, 1, true};
  if (resident_blocks(relay_kernel, config) < sm_count() || max_smem_bytes() < 48 << 10) return 1;
  return launch(relay_kernel, config, slots, finished);
}

// The first group of warps gives up registers and leaves. The other two pass values round.
__global__ void __launch_bounds__(384, 1) rotate_kernel(int* out, int rounds) {
  __shared__ uint64_t barrier;
  __shared__ int slots[256];
  if (threadIdx.x == 0) mbarrier_init(&barrier, 256);
  __syncthreads();
  if (threadIdx.x < 128) return keep_registers<88>();
  claim_registers<208>();
  const int thread = pinned(threadIdx.x - 128);
  int value = thread;
  for (int round = 0; round < rounds; ++round) {
    slots[thread] = value;
    mbarrier_meet(&barrier);
    value = slots[(thread + 33) % 256];
    scheduling_fence();
    mbarrier_meet(&barrier);
  }
  out[thread] = value;
}

extern "C" int rotate(int* out, int rounds) { return launch(rotate_kernel, {1, 384}, out, rounds); }
