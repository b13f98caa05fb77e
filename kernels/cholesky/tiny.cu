// Cholesky factors of matrices up to 40 x 40, several to a warp, all in fp32.
//
// A warp's matrices are adjacent in memory. It copies their lower triangles to shared memory with
// coalesced loads, factors them there, and copies them back whole. Warps share nothing.
//
// A group of kLanes lanes owns a matrix, each lane every kLanes-th row. The factorisation is
// left-looking, four columns at a time: a lane keeps the finished part of its rows in registers
// and reads the four pivot rows from shared memory; then every lane factors the 4 x 4 diagonal
// block for itself and solves its rows against it. Rows past n hold junk, which nothing real uses.
#include <cmath>
#include <type_traits>

#include "../common/copy.cuh"
#include "../common/launch.cuh"
#include "../common/warp.cuh"
#include "rescue.cuh"

namespace {

constexpr int kTinyWarps = 2;

__device__ __forceinline__ void read4(float* to, const float* from) {
  const float4 v = *reinterpret_cast<const float4*>(from);
  to[0] = v.x, to[1] = v.y, to[2] = v.z, to[3] = v.w;
}

__device__ __forceinline__ void write4(float* to, const float* from) {
  *reinterpret_cast<float4*>(to) = make_float4(from[0], from[1], from[2], from[3]);
}

template <int kSize, int kLanes>
struct TinyLayout {
  static constexpr int kMatrices = 32 / kLanes;  // In a warp.
  // Padded so that neighbouring rows, and the same row of neighbouring matrices, use other banks.
  static constexpr int kRowStride = kSize | 4;
  static constexpr int kMatrixStride = round_up(kSize * kRowStride, 32) + (kLanes == 4 ? 16 : 4);
  static constexpr int kWarpFloats = kMatrices * kMatrixStride;

  // Calls visit(global pointer, offset in shared memory, is it on or below the diagonal) for this
  // lane's share of `count` matrices: four floats at a time if they fill the layout, else one.
  template <bool kFull, class Float, class Visit>
  static __device__ __forceinline__ void for_each_piece(Float* global, int count, int n,
                                                        Visit visit) {
    const int lane = threadIdx.x % 32;
    if constexpr (kFull) {
      constexpr int kEntries = kSize * kSize, kAtOnce = ceil_div(128, kEntries);
      const int row = 4 * lane / kSize % kSize, column = 4 * lane % kSize;
      global += 4 * lane;
#pragma unroll 1
      for (int m = 4 * lane / kEntries; m < count; m += kAtOnce, global += kAtOnce * kEntries)
#pragma unroll
        for (int rows = 0; rows < kSize; rows += 128 / kSize)
          visit(global + rows * kSize, m * kMatrixStride + (row + rows) * kRowStride + column,
                column <= row + rows);
    } else {
      const unsigned one_nth = (1u << 20) / n + 1;  // Divides exactly, for offsets within a warp.
#pragma unroll 8
      for (int at = lane; at < count * n * n; at += 32) {
        const int rows = at * one_nth >> 20, m = rows * one_nth >> 20;
        const int row = rows - m * n, column = at - rows * n;
        visit(global + at, m * kMatrixStride + row * kRowStride + column, column <= row);
      }
    }
  }
};

// Factors the group's matrix in place; returns whether its first n pivots are positive and finite.
template <int kSize, int kLanes, int kStride>
__device__ __forceinline__ bool factor_in_group(float* matrix, int own, int n) {
  constexpr int kSets = kSize / kLanes;
  float rows[kSets][kSize];
  float* const own_row = matrix + own * kStride;
  bool positive = true;
#pragma unroll
  for (int j = 0; j < kSize; j += 4) {
    const int first = j / kLanes;  // Earlier sets of rows are finished.
#pragma unroll
    for (int s = first; s < kSets; ++s) read4(rows[s] + j, own_row + s * kLanes * kStride + j);
#pragma unroll
    for (int k = 0; k < j; k += 4)
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        float pivot_row[4];
        read4(pivot_row, matrix + (j + c) * kStride + k);
#pragma unroll
        for (int i = 0; i < 4; ++i)
#pragma unroll
          for (int s = first; s < kSets; ++s)
            rows[s][j + c] = fmaf(-rows[s][k + i], pivot_row[i], rows[s][j + c]);
      }

    float block[4][4], scales[4];
    // Substitution in a row's first `columns` entries, of which entry `pivot` is on the diagonal.
    const auto solve = [&](float* row, int columns, int pivot) {
#pragma unroll
      for (int c = 0; c < columns; ++c) {
#pragma unroll
        for (int k = 0; k < c; ++k) row[c] = fmaf(-row[k], block[c][k], row[c]);
        if (c == pivot) scales[c] = rsqrtf(row[c]);
        row[c] *= scales[c];
      }
    };
#pragma unroll
    for (int r = 0; r < 4; ++r) {
#pragma unroll
      for (int c = 0; c <= r; ++c) {
        const float held = rows[(j + r) / kLanes][j + c];
        block[r][c] = kLanes == 1 ? held : __shfl_sync(kFullWarp, held, (j + r) % kLanes, kLanes);
      }
      solve(block[r], r + 1, r);
      positive &= j + r >= n || block[r][r] > 0.0f;
    }
#pragma unroll
    for (int s = first; s < kSets; ++s) {
      solve(rows[s] + j, 4, -1);
#pragma unroll
      for (int k = j; k < j + 4; ++k)
        if (k > s * kLanes) rows[s][k] = k - s * kLanes > own ? 0.0f : rows[s][k];
      write4(own_row + s * kLanes * kStride + j, rows[s] + j);
    }
    __syncwarp();
  }
  return positive;
}

// kFull: n is kSize, a power of two, and the input is aligned to 16 bytes.
template <int kSize, int kLanes, bool kFull>
__global__ void __launch_bounds__(32 * kTinyWarps, kSize <= 32 ? 8 : 4)
    cholesky_tiny(const float* __restrict__ a, float* __restrict__ l, int64_t batch, int n) {
  using Layout = TinyLayout<kSize, kLanes>;
  using Piece = std::conditional_t<kFull, float4, float>;
  if (kFull) n = kSize;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, own = lane % kLanes;
  const int64_t first = (int64_t(blockIdx.x) * kTinyWarps + warp) * Layout::kMatrices;
  const int count = max(int64_t(0), min(batch - first, int64_t(Layout::kMatrices)));
  float* const staged = dynamic_smem<float>() + warp * Layout::kWarpFloats;
  float* const matrix = staged + lane / kLanes * Layout::kMatrixStride;

  const uint32_t address = smem_address(staged);
  Layout::template for_each_piece<kFull>(
      a + first * n * n, count, n, [&](const float* from, int at, bool lower) {
        cp_async_zfill<sizeof(Piece)>(address + 4 * at, from, lower ? sizeof(Piece) : 0);
      });
  cp_async_wait_all();
  __syncwarp();

  const bool positive = factor_in_group<kSize, kLanes, Layout::kRowStride>(matrix, own, n);
  if (!positive && lane / kLanes < count) {
    const unsigned group = ((1u << kLanes) - 1) << (lane - own);
    rescue(a + (first + lane / kLanes) * n * n, {matrix, Layout::kRowStride}, n, own, kLanes,
           [&] { __syncwarp(group); });
  }
  __syncwarp();

  Layout::template for_each_piece<kFull>(l + first * n * n, count, n, [&](float* to, int at, bool) {
    *reinterpret_cast<Piece*>(to) = *reinterpret_cast<const Piece*>(staged + at);
  });
}

template <int kSize, int kLanes>
int launch_tiny(const float* a, float* l, int64_t batch, int n) {
  using Layout = TinyLayout<kSize, kLanes>;
  const LaunchConfig config{unsigned(ceil_div(batch, kTinyWarps * Layout::kMatrices)),
                            32 * kTinyWarps, kTinyWarps * Layout::kWarpFloats * sizeof(float)};
  if constexpr ((kSize & (kSize - 1)) == 0)
    if (n == kSize && reinterpret_cast<uintptr_t>(a) % 16 == 0)
      return launch(cholesky_tiny<kSize, kLanes, true>, config, a, l, batch, n);
  return launch(cholesky_tiny<kSize, kLanes, false>, config, a, l, batch, n);
}

}  // namespace

extern "C" int factor_tiny(const float* a, float* l, int64_t batch, int n) {
  if (n <= 4) return launch_tiny<4, 1>(a, l, batch, n);
  if (n <= 8) return launch_tiny<8, 1>(a, l, batch, n);
  if (n <= 12) return launch_tiny<12, 4>(a, l, batch, n);
  if (n <= 16) return launch_tiny<16, 4>(a, l, batch, n);
  if (n <= 24) return launch_tiny<24, 8>(a, l, batch, n);
  if (n <= 32) return launch_tiny<32, 16>(a, l, batch, n);
  return launch_tiny<40, 8>(a, l, batch, n);
}
