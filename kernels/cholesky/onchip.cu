// Cholesky factors of matrices up to 448 x 448, each by one thread block or two.
//
// The matrix is cut into 16 x 16 blocks and factored left-looking; warp i owns block row i. For
// each column p left of the diagonal, the warp subtracts the products of the finished columns,
// multiplies by the transposed inverse of diagonal block p, and takes the result's square from its
// own diagonal block. Then it factors and inverts that block, writes its zeros, and is done. A warp
// waits only for the row that it needs next. Blocks wait in shared memory as they came, until their
// result replaces them. Above 288 there is no room for that, and results spill to global memory.
//
// Where SMs would stand idle, a pair of them shares a matrix: the first takes the upper rows and
// copies them to the second as they finish. A warp without a row does the copying.
//
// Precision. Rows and columns are scaled by powers of two, to a diagonal between 2^12 and 2^14. An
// operand is the sum of two fp16 blocks, which gives 22 bits, and all else is fp32. A product with
// an inverse errs in proportion to the inverse's size, so where that is large it is refined.
#include <type_traits>

#include "../common/launch.cuh"
#include "../common/sync.cuh"
#include "diagonal.cuh"
#include "onchip_io.cuh"
#include "rescue.cuh"

namespace {

using Operand = Fragment<2>;
constexpr int kBlockBytes = 2 * kPlaneBytes;

// kNarrow has few registers, so that eight matrices share an SM.
enum Mode { kNarrow, kWide, kPaired, kSpilled };
template <Mode kMode>
constexpr int kMaxRows = kMode == kNarrow ? 4 : kMode == kSpilled ? 28 : 18;

// Inverses are kept times this, and what they multiply is divided by it: both then suit fp16.
constexpr float kInverseGain = 128.0f;
constexpr float kLargeInverse = 16.0f;  // With the gain, an inverse's diagonal is at least 1.

// Operands are kept row by row, with inverses on the diagonal.
__host__ __device__ constexpr int blocks_above(int row) { return row * (row + 1) / 2; }

// Followed by blocks: the operands, or where they spill one for each row; then any staging.
template <Mode kMode>
struct alignas(128) Workspace {
  DiagonalScratch scratch[kMaxRows<kMode>];
  float scales[kBlockSide * kMaxRows<kMode>];
  uint64_t row_ready[kMaxRows<kMode>], inverse_ready[kMaxRows<kMode>];

  static __host__ __device__ constexpr int row_start(int i) {
    return kMode == kSpilled ? i : blocks_above(i);
  }
  static constexpr size_t bytes(int rows, bool staging) {
    return sizeof(Workspace) + row_start(rows) * kBlockBytes + staging * rows * sizeof(StagedRows);
  }
  __device__ __forceinline__ PlainBlock* row(int i) {
    return reinterpret_cast<PlainBlock*>(this + 1) + row_start(i);
  }
};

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

// A warp's work on block row i.
template <Mode kMode, bool kWhole>
struct RowFactor {
  using Planes = std::conditional_t<kMode == kSpilled, GlobalPlanes, SharedPlanes>;
  static constexpr int kAhead = kMode == kSpilled ? 1 : 3;  // Blocks on their way in.

  Workspace<kMode>& shared;
  const GlobalRow<kWhole> global;
  const Planes first_row;
  const int i;
  const Planes own_row = first_row + 2 * blocks_above(i);
  Block diagonal = global.load_diagonal(i);

  __device__ __forceinline__ PlainBlock* landing(int p) const {
    return shared.row(i) + (kMode == kSpilled ? 0 : p);
  }

  // Inverses never spill.
  __device__ __forceinline__ SharedPlanes inverse_of(int p) const {
    return SharedPlanes(smem_address(shared.row(p) + (kMode == kSpilled ? 0 : p)));
  }

  __device__ __forceinline__ void fetch(int p) const {
    if (p < i) global.fetch(smem_address(landing(p)), p);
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

  // One step of iterative refinement of X Lᵀ = C. To spare registers, C waits in X's place.
  __device__ __forceinline__ void refine(Block& x, const Operand& c, int p) const {
    own_row.put(2 * p, c);
    __syncwarp();
    const Operand l = to_fragment<2>(finish_factor(shared.scratch[p]));
    const Block found = product(to_fragment<2>(x), l);
    Block residual = to_block(own_row.template left<2>(2 * p));
    add_multiple(residual, -1.0f / kInverseGain, found);
    add_product(x, to_fragment<2>(residual), inverse_of(p).template right<2>(0));
    __syncwarp();
  }

  // Returns block p of the row, keeps it as an operand, and updates the diagonal block.
  __device__ __forceinline__ Block solve(int p, Planes pivot_row) {
    cp_async_wait<kAhead - 1>();
    __syncwarp();
    Block block;
#pragma unroll
    for (int r = 0; r < 2; ++r) block.set_row(r, landing(p)->row(r));
    float2 scales = row_scales();
    scales.x *= kWhole || global.row < global.n ? 1.0f / kInverseGain : 0.0f;
    scales.y *= kWhole || global.row + 1 < global.n ? 1.0f / kInverseGain : 0.0f;
    block = scaled(block, scales, column_scales(p));
    __syncwarp();
    if constexpr (kMode == kNarrow) cp_async_commit();
    else fetch(p + kAhead);

    if (p > 0) mbarrier_wait(&shared.row_ready[p], 0);
#pragma unroll 2
    for (int k = 0; k < p; ++k)
      add_multiple(block, -1.0f / kInverseGain,
                   product(own_row.template left<2>(2 * k), pivot_row.template right<2>(2 * k)));
    const Operand c = to_fragment<2>(block);

    mbarrier_wait(&shared.inverse_ready[p], 0);
    const Operand inverse = inverse_of(p).template right<2>(0);
    block = product(c, inverse);
    if (__any_sync(kFullWarp, inverse.magnitude() > kLargeInverse)) refine(block, c, p);
    const Operand x = to_fragment<2>(block);
    own_row.put(2 * p, x);
    add_multiple(diagonal, -1.0f, product(x, x));
    return block;
  }

  __device__ __forceinline__ void store(const Block& block, int p) const {
    const float2 scales = row_scales();
    global.store(scaled(block, {invert_power_of_two(scales.x), invert_power_of_two(scales.y)}), p);
  }

  // Writes the row of L up to the diagonal. Returns whether this or an earlier pivot has failed.
  __device__ __forceinline__ bool run() {
#pragma unroll
    for (int p = 1; p < kAhead; ++p) fetch(p);
    diagonal = scaled(diagonal, row_scales(), column_scales(i));

    Planes pivot_row = first_row;
#pragma unroll 1
    for (int p = 0; p + 1 < i; ++p) {
      store(solve(p, pivot_row), p);
      pivot_row = pivot_row + 2 * (p + 1);
    }
    // From here all later rows wait for this one, so stores come last.
    Block solved;
    if (i > 0) solved = solve(i - 1, pivot_row);
    mbarrier_arrive(&shared.row_ready[i]);  // By all lanes, each for its own copies.
    const Block inverse = invert_factor(diagonal, kInverseGain, shared.scratch[i]);
    inverse_of(i).put(0, to_fragment<2>(inverse));
    warp_arrive(&shared.inverse_ready[i]);

    if (i > 0) store(solved, i - 1);
    const Block factor = finish_factor(shared.scratch[i]);
    store(factor, i);
    return isnan(factor.at(0, 0));
  }
};

// One thread of the first of a pair copies the finished rows to the second.
__device__ __forceinline__ void forward_rows(Workspace<kPaired>& shared, int count) {
  const auto copy = [](const void* from, int bytes, uint64_t* barrier) {
    bulk_copy_to_peer(peer_address(from, 1), from, bytes, peer_address(barrier, 1));
  };
#pragma unroll 1
  for (int p = 0; p < count; ++p) {
    mbarrier_wait(&shared.row_ready[p], 0);
    fence_proxy_async();
    if (p > 0) copy(shared.row(p), p * kBlockBytes, &shared.row_ready[p]);
    mbarrier_wait(&shared.inverse_ready[p], 0);
    fence_proxy_async();
    copy(shared.row(p) + p, kBlockBytes, &shared.inverse_ready[p]);
    copy(&shared.scratch[p], sizeof(DiagonalScratch), &shared.inverse_ready[p]);
  }
}

template <Mode kMode, bool kWhole>
__global__ void __launch_bounds__(32 * kMaxRows<kMode>, kMode == kNarrow ? 8 : 1)
    cholesky_onchip(const float* __restrict__ a, float* __restrict__ l, uint4* spilled, int n) {
  constexpr bool kInPairs = kMode == kPaired;
  Workspace<kMode>& shared = *dynamic_smem<Workspace<kMode>>();
  // The shuffle tells the compiler that a warp's lanes all take the same branches.
  const int i = __shfl_sync(kFullWarp, threadIdx.x / 32, 0), rows = blockDim.x / 32;
  // A row's work grows with the square of its number.
  const int upper_rows = rows * 3 / 4;
  const bool second = kInPairs && blockIdx.x % 2, owner = !kInPairs || second == (i >= upper_rows);
  const int row = kBlockSide * i + lane_row();
  const int64_t index = blockIdx.x >> kInPairs, matrix = index * n * n;
  const int64_t corner = matrix + row * n + lane_column();
  const auto first_row = [&] {
    if constexpr (kMode != kSpilled) return SharedPlanes(smem_address(shared.row(0)));
    else return GlobalPlanes{spilled + lane_index() + index * blocks_above(rows) * 2 * kPlane};
  };

  StagedRows* const staged = reinterpret_cast<StagedRows*>(shared.row(rows)) + i;
  const GlobalRow<kWhole> global{a + corner, l + corner, n, row, staged};
  RowFactor<kMode, kWhole> work{shared, global, first_row(), i};
  if (owner) work.fetch(0);
  if (lane_index() == 0) {
    mbarrier_init(&shared.row_ready[i], owner ? 32 : 1);
    mbarrier_init(&shared.inverse_ready[i], 1);
    if (second && !owner) {
      mbarrier_arrive_expect_tx(&shared.row_ready[i], i * kBlockBytes);
      mbarrier_arrive_expect_tx(&shared.inverse_ready[i], kBlockBytes + sizeof(DiagonalScratch));
    }
    if (kInPairs) mbarrier_init_fence();
  }
  __syncwarp();
  if (kInPairs) cluster_arrive_relaxed();
  work.publish_scales();
  __syncthreads();
  if (kInPairs) cluster_wait();

  bool failed = false;
  if (owner) {
    failed = work.run();
#pragma unroll 1
    for (int p = i + 1; global.needs_store(p); ++p) {
      // Memory is busiest during the first columns, so the zeros trail the factorisation,
      // unless they are slow to write.
      const int awaited = kInPairs && !second ? upper_rows - 1 : min(p + 1, rows - 1);
      if (kWhole) mbarrier_wait(&shared.inverse_ready[awaited], 0);
      global.store(Block{}, p);
    }
  } else if constexpr (kInPairs) {
    if (second) mbarrier_wait(&shared.row_ready[i], 0), mbarrier_wait(&shared.inverse_ready[i], 0);
    else if (threadIdx.x == 32 * upper_rows) forward_rows(shared, upper_rows);
    __syncwarp();
  }

  // The first of a pair stays until its copies have landed, and its stores precede a rescue.
  if (kInPairs) {
    if (second) cluster_arrive_relaxed();
    else cluster_arrive();
    cluster_wait();
  }
  if (__syncthreads_or(failed && i + 1 == rows))
    rescue(a + matrix, l + matrix, n, n, threadIdx.x, blockDim.x, [] { __syncthreads(); });
}

template <Mode kMode>
int launch_onchip(const float* a, float* l, void* spilled, int64_t batch, int n) {
  const bool whole = n % kBlockSide == 0 && reinterpret_cast<uintptr_t>(a) % 16 == 0;
  const unsigned rows = ceil_div(n, kBlockSide), cluster = kMode == kPaired ? 2 : 1;
  const LaunchConfig config{unsigned(batch) * cluster, 32 * rows,
                            Workspace<kMode>::bytes(rows, n % kSectorFloats != 0), cluster};
  return launch(whole ? cholesky_onchip<kMode, true> : cholesky_onchip<kMode, false>, config, a, l,
                static_cast<uint4*>(spilled), n);
}

}  // namespace

// n is at most 288.
extern "C" int factor_onchip(const float* a, float* l, int64_t batch, int n) {
  if (n <= kMaxRows<kNarrow> * kBlockSide) return launch_onchip<kNarrow>(a, l, nullptr, batch, n);
  if (n > 128 && 2 * batch <= sm_count()) return launch_onchip<kPaired>(a, l, nullptr, batch, n);
  return launch_onchip<kWide>(a, l, nullptr, batch, n);
}

// n is at most 448. `spilled` has a KiB for each 16 x 16 block on or below the diagonals.
extern "C" int factor_spilled(const float* a, float* l, void* spilled, int64_t batch, int n) {
  return launch_onchip<kSpilled>(a, l, spilled, batch, n);
}
