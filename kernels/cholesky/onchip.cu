// Cholesky factors of matrices that fit in shared memory, up to 256 x 256.
//
// The matrix is cut into 16 x 16 blocks and factored left-looking; warp i owns block row i. For
// each column p left of the diagonal, the warp subtracts the products of the finished columns,
// multiplies by the transposed inverse of diagonal block p, and takes the result's square from its
// own diagonal block. Then it factors and inverts that block, writes its zeros, and is done. A warp
// waits only for the row that it needs next. Blocks wait in shared memory as they came, until their
// result replaces them.
//
// Where SMs would stand idle, a pair of them shares a matrix: the first takes the upper rows and
// copies them to the second as they finish. The warps without a row do the copying and the zeros.
//
// Precision. Rows and columns are scaled by powers of two, to a diagonal between 2^12 and 2^14. An
// operand is the sum of two fp16 blocks, which gives 22 bits, and all else is fp32. A product with
// an inverse errs in proportion to the inverse's size, so where that is large it is refined.
#include "../common/launch.cuh"
#include "../common/sync.cuh"
#include "diagonal.cuh"
#include "onchip_io.cuh"

namespace {

using Operand = Fragment<2>;
constexpr int kBlockBytes = 2 * kPlaneBytes;
constexpr int kNarrowRows = 4, kWideRows = 16;  // Block rows, at most, in the two builds.
constexpr int kNarrowBlocksPerSm = 8;
constexpr int kAhead = 3;  // Blocks of a row on their way from global memory.

// Inverses are kept times this, and what they multiply is divided by it: both then suit fp16.
constexpr float kInverseGain = 128.0f;
constexpr float kLargeInverse = 16.0f;  // With the gain, an inverse's diagonal is at least 1.

// The blocks follow, row by row, with inverses on the diagonal.
template <int kRows>
struct alignas(128) Workspace {
  DiagonalScratch scratch[kRows];
  float scales[kBlockSide * kRows];
  uint64_t row_ready[kRows], inverse_ready[kRows];

  static constexpr size_t bytes(int rows) {
    return sizeof(Workspace) + rows * (rows + 1) / 2 * kBlockBytes;
  }
  __device__ __forceinline__ float4* block(int i, int p) {
    return reinterpret_cast<float4*>(this + 1) + (i * (i + 1) / 2 + p) * 2 * kPlane;
  }
};

__device__ __forceinline__ void warp_arrive(uint64_t* barrier) {
  __syncwarp();
  if (lane_index() == 0) mbarrier_arrive(barrier);
}

__device__ __forceinline__ void add_multiple(Block& sum, float factor, const Block& term) {
#pragma unroll
  for (int i = 0; i < 8; ++i) sum.at(i / 4, i % 4) += factor * term.at(i / 4, i % 4);
}

__device__ __forceinline__ Block scaled(Block b, float2 down, float4 across = {1, 1, 1, 1}) {
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const float4 v = b.row(r);
    const float s = r ? down.y : down.x;
    b.set_row(r, {v.x * s * across.x, v.y * s * across.y, v.z * s * across.z, v.w * s * across.w});
  }
  return b;
}

// The power of two whose square takes a diagonal entry to between 2^12 and 2^14.
__device__ __forceinline__ float scale_for(float diagonal) {
  const int exponent = __float_as_uint(diagonal) >> 23 & 0xff;
  return __uint_as_float((127 + 70 - (exponent + 1) / 2) << 23);
}

__device__ __forceinline__ float invert_power_of_two(float x) {
  return __uint_as_float(0x7f000000u - __float_as_uint(x));
}

// Solves X Lᵀ = C with one step of iterative refinement.
__device__ __noinline__ Block refined_solve(Operand c, Operand inverse, const DiagonalScratch* l) {
  Block x = product(c, inverse), residual = to_block(c);
  const Block found = product(to_fragment<2>(x), to_fragment<2>(finish_factor(*l)));
  add_multiple(residual, -1.0f / kInverseGain, found);
  add_product(x, to_fragment<2>(residual), inverse);
  return x;
}

// A warp's work on block row i.
template <int kRows, bool kWhole>
struct RowFactor {
  Workspace<kRows>& shared;
  const GlobalRow<kWhole> global;
  const int i;
  float4* const own = shared.block(i, 0);
  const uint32_t own_address = smem_address(own);
  Block diagonal = global.load_diagonal(i);

  __device__ __forceinline__ void fetch(int p) const {
    if (p < i) global.fetch(own_address + p * kBlockBytes + lane_index() * sizeof(float4), p);
    cp_async_commit();
  }

  __device__ __forceinline__ float2& row_scales() const {
    return *reinterpret_cast<float2*>(shared.scales + global.row);
  }

  __device__ __forceinline__ float4 column_scales(int p) const {
    return *reinterpret_cast<const float4*>(shared.scales + kBlockSide * p + lane_column());
  }

  __device__ __forceinline__ void publish_scales() const {
#pragma unroll
    for (int c = 0; c < 4; c += 2)
      if (on_diagonal(0, c))
        row_scales() = {scale_for(diagonal.at(0, c)), scale_for(diagonal.at(1, c + 1))};
  }

  // Returns block p of the row, keeps it as an operand, and updates the diagonal block.
  __device__ __forceinline__ Block solve(int p, SharedPlanes pivot_row, float2 scales) {
    const SharedPlanes own_row(own_address);
    cp_async_wait<kAhead - 1>();
    Block block;
#pragma unroll
    for (int r = 0; r < 2; ++r) block.set_row(r, own[(2 * p + r) * kPlane + lane_index()]);
    block = scaled(block, {scales.x / kInverseGain, scales.y / kInverseGain}, column_scales(p));
    __syncwarp();

    if (p > 0) mbarrier_wait(&shared.row_ready[p], 0);
#pragma unroll 2
    for (int k = 0; k < p; ++k)
      add_multiple(block, -1.0f / kInverseGain,
                   product(own_row.left<2>(2 * k), pivot_row.right<2>(2 * k)));
    const Operand c = to_fragment<2>(block);

    mbarrier_wait(&shared.inverse_ready[p], 0);
    const Operand inverse = pivot_row.right<2>(2 * p);
    block = product(c, inverse);
    if (__any_sync(kFullWarp, inverse.magnitude() > kLargeInverse))
      block = refined_solve(c, inverse, &shared.scratch[p]);
    const Operand x = to_fragment<2>(block);
    own_row.put(2 * p, x);
    add_multiple(diagonal, -1.0f, product(x, x));
    return block;
  }

  // Writes the row of L up to the diagonal. Returns whether this or an earlier pivot has failed.
  __device__ __forceinline__ bool run() {
#pragma unroll
    for (int p = 1; p < kAhead; ++p) fetch(p);
    const float2 scales = row_scales();
    const float2 unscales = {invert_power_of_two(scales.x), invert_power_of_two(scales.y)};
    diagonal = scaled(diagonal, scales, column_scales(i));

    SharedPlanes pivot_row(smem_address(shared.block(0, 0)));
#pragma unroll 1
    for (int p = 0; p + 1 < i; ++p) {
      const Block solved = solve(p, pivot_row, scales);
      if constexpr (kAhead + 1 < kRows) fetch(p + kAhead);
      else cp_async_commit();
      global.store(scaled(solved, unscales), p);
      pivot_row = pivot_row + 2 * (p + 1);
    }
    // From here all later rows wait for this one, so stores come last.
    Block solved;
    if (i > 0) solved = solve(i - 1, pivot_row, scales);
    warp_arrive(&shared.row_ready[i]);
    const Block inverse = invert_factor(diagonal, kInverseGain, shared.scratch[i]);
    SharedPlanes(own_address).put(2 * i, to_fragment<2>(inverse));
    warp_arrive(&shared.inverse_ready[i]);

    if (i > 0) global.store(scaled(solved, unscales), i - 1);
    const Block factor = finish_factor(shared.scratch[i]);
    global.store(scaled(factor, unscales), i);
    return isnan(factor.at(0, 0));
  }

  __device__ __forceinline__ void write_zeros(int rows) const {
#pragma unroll 2
    for (int p = i + 1; p < rows; ++p) global.store(Block{}, p);
  }
};

// One thread of the first of a pair copies the finished rows to the second.
template <int kRows>
__device__ __forceinline__ void forward_rows(Workspace<kRows>& shared, int count) {
  const auto copy = [](const void* from, int bytes, uint64_t* barrier) {
    bulk_copy_to_peer(peer_address(from, 1), from, bytes, peer_address(barrier, 1));
  };
#pragma unroll 1
  for (int p = 0; p < count; ++p) {
    mbarrier_wait(&shared.row_ready[p], 0);
    fence_proxy_async();
    if (p > 0) copy(shared.block(p, 0), p * kBlockBytes, &shared.row_ready[p]);
    mbarrier_wait(&shared.inverse_ready[p], 0);
    fence_proxy_async();
    copy(shared.block(p, p), kBlockBytes, &shared.inverse_ready[p]);
    copy(&shared.scratch[p], sizeof(DiagonalScratch), &shared.inverse_ready[p]);
  }
}

template <int kRows, bool kPaired, bool kWhole>
__global__ void __launch_bounds__(32 * kRows, kRows == kNarrowRows ? kNarrowBlocksPerSm : 1)
    cholesky_onchip(const float* __restrict__ a, float* __restrict__ l, int n) {
  Workspace<kRows>& shared = *dynamic_smem<Workspace<kRows>>();
  // The shuffle tells the compiler that a warp's lanes all take the same branches.
  const int i = __shfl_sync(kFullWarp, threadIdx.x / 32, 0), rows = blockDim.x / 32;
  // A row's work grows with the square of its number.
  const int upper_rows = rows * 3 / 4;
  const bool second = kPaired && blockIdx.x % 2, owner = !kPaired || second == (i >= upper_rows);
  const int row = kBlockSide * i + lane_row();
  const int64_t matrix = int64_t(blockIdx.x >> kPaired) * n * n;
  const int64_t corner = matrix + row * n + lane_column();

  RowFactor<kRows, kWhole> work{shared, {a + corner, l + corner, n, row}, i};
  if (owner) work.fetch(0);
  if (lane_index() == 0) {
    mbarrier_init(&shared.row_ready[i], 1), mbarrier_init(&shared.inverse_ready[i], 1);
    if (second && !owner) {
      mbarrier_arrive_expect_tx(&shared.row_ready[i], i * kBlockBytes);
      mbarrier_arrive_expect_tx(&shared.inverse_ready[i], kBlockBytes + sizeof(DiagonalScratch));
    }
    if (kPaired) mbarrier_init_fence();
  }
  __syncwarp();
  if (kPaired) cluster_arrive_relaxed();
  work.publish_scales();
  __syncthreads();
  if (kPaired) cluster_wait();

  bool failed = false;
  if (owner) {
    failed = work.run();
  } else if (second) {
    mbarrier_wait(&shared.row_ready[i], 0), mbarrier_wait(&shared.inverse_ready[i], 0);
  } else if (i == upper_rows) {
    if (lane_index() == 0) forward_rows(shared, upper_rows);
    __syncwarp();
  }
  if (!kPaired || !owner) work.write_zeros(rows);

  // The first of a pair stays until its copies have landed, and its stores precede any NaN.
  if (kPaired) {
    if (second) cluster_arrive_relaxed();
    else cluster_arrive();
    cluster_wait();
  }
  if (__syncthreads_or(failed && i + 1 == rows)) {
#pragma unroll 1
    for (int at = threadIdx.x; at < n * n; at += blockDim.x)
      if (at % n <= at / n) l[matrix + at] = NAN;
  }
}

template <int kRows, bool kPaired>
int launch_onchip(const float* a, float* l, int64_t batch, int n) {
  const bool whole = n % kBlockSide == 0 && reinterpret_cast<uintptr_t>(a) % 16 == 0;
  const unsigned rows = ceil_div(n, kBlockSide), cluster = kPaired ? 2 : 1;
  const LaunchConfig config{unsigned(batch) * cluster, 32 * rows, Workspace<kRows>::bytes(rows),
                            cluster};
  if (whole) return launch(cholesky_onchip<kRows, kPaired, true>, config, a, l, n);
  return launch(cholesky_onchip<kRows, kPaired, false>, config, a, l, n);
}

}  // namespace

extern "C" int factor_onchip(const float* a, float* l, int64_t batch, int n) {
  if (n <= kNarrowRows * kBlockSide) return launch_onchip<kNarrowRows, false>(a, l, batch, n);
  if (n > 128 && 2 * batch <= sm_count()) return launch_onchip<kWideRows, true>(a, l, batch, n);
  return launch_onchip<kWideRows, false>(a, l, batch, n);
}
