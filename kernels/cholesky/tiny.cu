// Cholesky factors of matrices up to 32 x 32, several to a warp, in fp32 registers.
//
// A group of kLanes lanes owns a matrix, each lane every kLanes-th row. A warp's matrices are
// adjacent in memory, so it copies their lower triangles to shared memory with coalesced loads,
// turns them into rows, and goes back the same way, writing the zeros as it goes. Warps share
// nothing. Rows past n hold junk, which no real row depends on.
#include <cmath>
#include <type_traits>

#include "../common/copy.cuh"
#include "../common/launch.cuh"
#include "diagonal.cuh"

#ifndef TW
#define TW 2
#endif
#ifndef TL
#define TL 8
#endif
#ifndef TB
#define TB 8
#endif

namespace {

constexpr int kTinyWarps = TW;

template <int kSize, int kLanes>
struct TinyLayout {
  static constexpr int kSets = kSize / kLanes;
  static constexpr int kMatrices = 32 / kLanes;  // In a warp.
  // Odd multiples of 16 bytes between rows, and a group's width between matrices, spread the banks.
  static constexpr int kRowStride = kSize | 4;
  static constexpr int kMatrixStride = round_up(kSize * kRowStride, 32) + (kLanes < 4 ? 4 : kLanes);
  static constexpr int kWarpFloats = kMatrices * kMatrixStride;

  // Calls visit(offset in global memory, offset in shared memory, is it on or below the diagonal)
  // for this lane's share of `count` matrices: four floats at a time if they fill the layout.
  template <bool kFull, class Visit>
  static __device__ __forceinline__ void for_each_piece(int count, int n, Visit visit) {
    const int lane = threadIdx.x % 32;
    if constexpr (kFull) {
#pragma unroll
      for (int first = 0; first < kMatrices * kSize * kSize; first += 128) {
        // Where whole rounds fill a matrix, the compiler can fold most of this.
        constexpr int kPeriod = kSize * kSize % 128 == 0 ? kSize * kSize : 1 << 30;
        const unsigned at = first % kPeriod + 4 * lane;
        const int matrix = kPeriod == kSize * kSize ? first / kPeriod : at / (kSize * kSize);
        const int row = at / kSize % kSize, column = at % kSize;
        if (matrix < count)
          visit(first + 4 * lane, matrix * kMatrixStride + row * kRowStride + column, column <= row);
      }
    } else {
      const unsigned one_nth = (1u << 20) / n + 1;  // Divides exactly for offsets within a warp.
#pragma unroll 8
      for (int at = lane; at < count * n * n; at += 32) {
        const int rows = at * one_nth >> 20, matrix = rows * one_nth >> 20;
        const int row = rows - matrix * n, column = at - rows * n;
        visit(at, matrix * kMatrixStride + row * kRowStride + column, column <= row);
      }
    }
  }
};

// kFull: n is kSize, and the input is aligned to 16 bytes.
template <int kSize, int kLanes, bool kFull>
__global__ void __launch_bounds__(32 * kTinyWarps, TB / kTinyWarps)
    cholesky_tiny(const float* __restrict__ a, float* __restrict__ l, int64_t batch, int n) {
  using Layout = TinyLayout<kSize, kLanes>;
  constexpr int kSets = Layout::kSets, kRowStride = Layout::kRowStride;
  if (kFull) n = kSize;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, own = lane % kLanes;
  const int64_t first = (int64_t(blockIdx.x) * kTinyWarps + warp) * Layout::kMatrices;
  const int count = max(int64_t(0), min(batch - first, int64_t(Layout::kMatrices)));
  float* const staged = dynamic_smem<float>() + warp * Layout::kWarpFloats;
  float* const matrix = staged + lane / kLanes * Layout::kMatrixStride;
  a += first * n * n, l += first * n * n;

  Layout::template for_each_piece<kFull>(count, n, [&](int global, int shared, bool lower) {
    if (lower) cp_async<kFull ? 16 : 4>(staged + shared, a + global);
  });
#ifdef EARLY
  if constexpr (kFull)
  Layout::template for_each_piece<kFull>(count, n, [&](int global, int shared, bool lower) {
    if ((global % kSize) / EARLY > global / kSize % kSize / EARLY) *reinterpret_cast<float4*>(l + global) = float4{};
  });
#endif
  cp_async_wait_all();
  __syncwarp();

  float rows[kSets][kSize];
#pragma unroll
  for (int s = 0; s < kSets; ++s)
#pragma unroll
    for (int k = 0; k < (s + 1) * kLanes; k += 4)
      read4(rows[s] + k, matrix + (s * kLanes + own) * kRowStride + k);
  __syncwarp();
#ifndef NOWORK
  eliminate_rows<kLanes, kRowStride, Pivots::kAnySize>(rows, matrix, [](int, float) {});
#endif
  __syncwarp();

#pragma unroll
  for (int s = 0; s < kSets; ++s) {
#pragma unroll
    for (int k = s * kLanes + 1; k < round_up((s + 1) * kLanes, 4); ++k)
      if (k > s * kLanes + own) rows[s][k] = 0.0f;
#pragma unroll
    for (int k = 0; k < (s + 1) * kLanes; k += 4)
      write4(matrix + (s * kLanes + own) * kRowStride + k, rows[s] + k);
  }
  __syncwarp();
  const bool failed = !(matrix[(n - 1) * (kRowStride + 1)] > 0.0f);
  __syncwarp();
  if (failed)
    for (int row = own; row < n; row += kLanes)
#pragma unroll 1
      for (int k = 0; k <= row; ++k) matrix[row * kRowStride + k] = NAN;
  __syncwarp();

  Layout::template for_each_piece<kFull>(count, n, [&](int global, int shared, bool lower) {
    using Piece = std::conditional_t<kFull, float4, float>;
    Piece piece{};
#ifdef EARLY
    if (kFull && (global % kSize) / EARLY > global / kSize % kSize / EARLY) return;
#endif
    if (lower) piece = *reinterpret_cast<const Piece*>(staged + shared);
    *reinterpret_cast<Piece*>(l + global) = piece;
  });
}

template <int kSize, int kLanes>
int launch_tiny(const float* a, float* l, int64_t batch, int n) {
  using Layout = TinyLayout<kSize, kLanes>;
  const bool full = n == kSize && reinterpret_cast<uintptr_t>(a) % 16 == 0;
  const LaunchConfig config{unsigned(ceil_div(batch, kTinyWarps * Layout::kMatrices)),
                            32 * kTinyWarps, kTinyWarps * Layout::kWarpFloats * sizeof(float)};
  return launch(full ? cholesky_tiny<kSize, kLanes, true> : cholesky_tiny<kSize, kLanes, false>,
                config, a, l, batch, n);
}

}  // namespace

extern "C" int factor_tiny(const float* a, float* l, int64_t batch, int n) {
#ifndef ONLY
  if (n <= 4) return launch_tiny<4, 1>(a, l, batch, n);
  if (n <= 8) return launch_tiny<8, 1>(a, l, batch, n);
  if (n <= 12) return launch_tiny<12, 4>(a, l, batch, n);
  if (n <= 16) return launch_tiny<16, 4>(a, l, batch, n);
  if (n <= 24) return launch_tiny<24, 8>(a, l, batch, n);
#endif
  return launch_tiny<32, TL>(a, l, batch, n);
}
