// The small matrix M that turns fp16 eigenvectors X, in rows, into the result M X.
//
// M = I - E / 2 with E = X X' - I is one Newton-Schulz step, and restores orthogonality. That leaves
// a residual of a few fp16 roundings of |A|_2 in each vector, which is small beside |A|_1 for a dense
// matrix, but not for a sparse or nearly diagonal one. `screen_kernel` estimates it from the spectrum
// and a few columns of A. Only where it is too large, M also takes a step of refinement after Ogita
// and Aishima (2018): with residuals R = X A - L X, K = R X' and gaps g_ij = l_j - l_i,
//   M_ij = -f K_ij - (1 - f g_ij) E_ij / 2,   f = g_ij / (g_ij^2 + d^2),   l_i += K_ii.
// Any odd f keeps M X orthonormal to first order. The damping d leaves close pairs alone, whose
// rotations would be large, and whose share of the residual is small.
//
// A enters R in two fp16 planes, so R is that of the fp32 matrix; R itself is rounded to fp16.
#include <cfloat>

#include "../common/copy.cuh"
#include "../common/launch.cuh"
#include "../common/warp.cuh"
#include "wy_tiles.cuh"

namespace {

// The residual of a unit vector in the 1-norm is at most about sqrt(n) times these multiples of the
// root mean square of the eigenvalues (from the reduction) and of their distances from its own (from
// the later stages). Both are measured on the worst matrices known, which are sparse.
constexpr float kReductionError = 1.1e-3f, kVectorError = 4.9e-4f;
constexpr float kDamping = 1.0f / 32;   // Of the largest eigenvalue.
constexpr float kResidualScale = 256;   // Over the largest eigenvalue; keeps R clear of underflow.
constexpr int kThreads = 256, kSampledColumns = 4;
constexpr int kBlock = 128, kDepth = 32, kStages = 3;
constexpr int kPitch = kDepth + 8;  // Keeps the eight rows of an ldmatrix in different banks.

struct Batch {
  const float *a, *scale, *shift, *values;
  const __half* rows;
  __half *mixer, *planes, *residuals;
  bool* refined;
  float* quotients;
  int count, n, m;
  float gain;  // The mixer holds M times this.

  __device__ float largest_value(int64_t matrix) const {
    return fmaxf(-values[matrix * n], values[matrix * n + n - 1]);
  }
  __device__ float value(int64_t matrix, int i) const { return i < n ? values[matrix * n + i] : 0; }
};

// Writes scale (A - shift I), whole and padded, as a high and a low plane.
__device__ void split_matrix(const float* a, float scale, float shift, __half* planes, int n, int m) {
  // A warp takes 8 x 8 entries, so that both they and their mirror image fill whole sectors.
  const int lane = threadIdx.x % 32;
  for (int row = threadIdx.x / 32 * 8 + lane / 4; row < m; row += kThreads / 4)
#pragma unroll 4
    for (int column = lane % 4 * 2; column < m; column += 8) {
      float pair[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int low = min(row, column + i), high = max(row, column + i);
        pair[i] = high < n ? scale * (a[high * n + low] - (low == high ? shift : 0.0f)) : 0.0f;
      }
      const SplitHalf2 parts = split_half2(pair[0], pair[1], 1.0f);
      *reinterpret_cast<uint32_t*>(planes + row * m + column) = parts.high;
      *reinterpret_cast<uint32_t*>(planes + (m + row) * m + column) = parts.low;
    }
}

// One block a matrix. Also adds the 3/2 that the mixer's diagonal lacks.
__global__ void __launch_bounds__(kThreads) screen_kernel(Batch batch, float limit) {
  enum { kSum = kSampledColumns, kSquares, kSums };
  __shared__ float parts[kThreads / 32][kSums];
  const int64_t matrix = blockIdx.x;
  const int n = batch.n, m = batch.m;
  const float* a = batch.a + matrix * n * n;
  const float scale = batch.scale[matrix];

  float sums[kSums] = {};
#pragma unroll 2
  for (int i = threadIdx.x; i < n; i += kThreads) {
#pragma unroll
    for (int s = 0; s < kSampledColumns; ++s) {
      const int column = s * (n - 1) / (kSampledColumns - 1);
      sums[s] += fabsf(scale * a[max(i, column) * n + min(i, column)]);
    }
    const float value = batch.values[matrix * n + i];
    sums[kSum] += value, sums[kSquares] += value * value;
    __half& diagonal = batch.mixer[(matrix * m + i) * m + i];
    diagonal = __float2half_rn(1.5f * batch.gain + __half2float(diagonal));
  }
#pragma unroll
  for (int s = 0; s < kSums; ++s) {
    const float sum = warp_sum(sums[s]);
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32][s] = sum;
  }
  __syncthreads();
  float norm = 0;  // At most |A|_1: a poor sample costs time, not accuracy.
#pragma unroll
  for (int s = 0; s < kSums; ++s) {
    sums[s] = warp_sum<kThreads / 32>(parts[threadIdx.x % (kThreads / 32)][s]);
    if (s < kSampledColumns) norm = fmaxf(norm, sums[s]);
  }

  const float mean = sums[kSum] / n, mean_square = sums[kSquares] / n;
  const float reach = fmaxf(mean - batch.value(matrix, 0), batch.value(matrix, n - 1) - mean);
  const float distance = sqrtf(fmaxf(reach * reach + mean_square - mean * mean, 0.0f));
  const float residual = sqrtf(n) * (kReductionError * sqrtf(mean_square) + kVectorError * distance);
  const bool refine = scale != 0 && residual > limit * n * FLT_EPSILON * norm;
  if (threadIdx.x == 0) batch.refined[matrix] = refine;
  if (refine) split_matrix(a, scale, batch.shift[matrix], batch.planes + 2 * matrix * m * m, n, m);
}

// Calls emit(row, column, first, second) for the pairs of neighbours in one kBlock x kBlock tile of
// left times the transposed sum of `planes` matrices at `right`. A warp has 32 x 64 of them.
template <class Emit>
__device__ __forceinline__ void product_tile(const __half* left, const __half* right, int planes,
                                             int m, int top, int first_column, Emit emit) {
  using Stage = __half[2][kBlock][kPitch];
  Stage* stages = dynamic_smem<Stage>();
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int warp_row = warp / 2 * 32, warp_column = warp % 2 * 64, steps = planes * m / kDepth;
  const auto fetch = [&](int step) {
    const int plane = step * kDepth >= m, piece = threadIdx.x % 4 * 8;
    const int k = step * kDepth - plane * m + piece;
    if (step < steps)
#pragma unroll
      for (int r = threadIdx.x / 4; r < kBlock; r += kThreads / 4) {
        Stage& stage = stages[step % kStages];
        cp_async<16>(&stage[0][r][piece], left + min(top + r, m - 1) * m + k);
        cp_async<16>(&stage[1][r][piece],
                     right + (plane * m + min(first_column + r, m - 1)) * m + k);
      }
    cp_async_commit();
  };

  __syncthreads();  // The previous tile's last stage has been read.
  for (int step = 0; step < kStages - 1; ++step) fetch(step);
  Accumulator sums[2][4] = {};
  for (int step = 0; step < steps; ++step) {
    cp_async_wait<kStages - 2>();
    __syncthreads();
    fetch(step + kStages - 1);
    const Stage& stage = stages[step % kStages];
#pragma unroll
    for (int k = 0; k < kDepth; k += 16) {
      Operand<1> a[2];
#pragma unroll
      for (int i = 0; i < 2; ++i)
        ldmatrix(a[i].plane[0], &stage[0][warp_row + 16 * i + lane % 16][k + lane / 16 * 8]);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        Operand<1> b;
        ldmatrix(b.plane[0],
                 &stage[1][warp_column + 16 * j + lane / 16 * 8 + lane % 8][k + (lane & 8)]);
#pragma unroll
        for (int i = 0; i < 2; ++i) multiply_add(sums[i][j], a[i], b);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i)
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const int row = top + warp_row + 8 * i + lane / 4;
      const int column = first_column + warp_column + 8 * j + lane % 4 * 2;
      const float* pair = sums[i / 2][j / 2].half[j % 2] + i % 2 * 2;
      if (row < m && column < m) emit(row, column, pair[0], pair[1]);
    }
}

// Deals the tiles of the matrices that are refined to the blocks of the grid, in turn.
template <class Visit>
__device__ __forceinline__ void for_own_tiles(const Batch& batch, Visit visit) {
  const int across = ceil_div(batch.m, kBlock), lane = threadIdx.x % 32;
  int tile = blockIdx.x;
  for (int base = 0; base < batch.count; base += 32) {
    unsigned chosen =
        __ballot_sync(kFullWarp, base + lane < batch.count && batch.refined[base + lane]);
    for (; chosen; chosen &= chosen - 1, tile -= across * across)
      for (; tile < across * across; tile += gridDim.x)
        visit(int64_t(base + __ffs(chosen) - 1), tile / across * kBlock, tile % across * kBlock);
  }
}

__global__ void __launch_bounds__(kThreads, 2) residual_kernel(Batch batch) {
  for_own_tiles(batch, [&](int64_t matrix, int top, int left) {
    const int m = batch.m;
    const __half* rows = batch.rows + matrix * m * m;
    __half* residuals = batch.residuals + matrix * m * m;
    const float weight = kResidualScale / batch.largest_value(matrix);
    product_tile(rows, batch.planes + 2 * matrix * m * m, 2, m, top, left,
                 [&](int row, int column, float first, float second) {
      const float value = batch.value(matrix, row);
      const float2 x = unpack_half2(*reinterpret_cast<const uint32_t*>(rows + row * m + column));
      *reinterpret_cast<uint32_t*>(residuals + row * m + column) =
          pack_half2(weight * (first - value * x.x), weight * (second - value * x.y));
    });
  });
}

__global__ void __launch_bounds__(kThreads, 2) rotation_kernel(Batch batch) {
  for_own_tiles(batch, [&](int64_t matrix, int top, int left) {
    const int m = batch.m;
    const float largest = batch.largest_value(matrix), damping = kDamping * largest;
    const auto corrected = [&](int row, int column, float entry, float product) {
      const float value = batch.value(matrix, row), gap = batch.value(matrix, column) - value;
      const float coupling = product * (largest / kResidualScale);
      if (row == column && row < batch.n) batch.quotients[matrix * batch.n + row] = value + coupling;
      const float weight = __fdividef(gap, gap * gap + damping * damping);
      return entry - weight * (batch.gain * coupling + gap * entry);
    };
    product_tile(batch.residuals + matrix * m * m, batch.rows + matrix * m * m, 1, m, top, left,
                 [&](int row, int column, float first, float second) {
      uint32_t& word = *reinterpret_cast<uint32_t*>(batch.mixer + (matrix * m + row) * m + column);
      const float2 entries = unpack_half2(word);
      word = pack_half2(corrected(row, column, entries.x, first),
                        corrected(row, column + 1, entries.y, second));
    });
  });
}

}  // namespace

// Turns `mixer` from -gain X X' / 2 into gain M. Sets refined (batch) and, where it is true,
// quotients (batch, n). rows, mixer: (batch, m, m). Scratch: residuals as much, planes twice that.
extern "C" int complete_mixer(const float* a, const float* scale, const float* shift,
                              const float* values, const __half* rows, __half* mixer, __half* planes,
                              __half* residuals, bool* refined, float* quotients, int count, int n,
                              int m, float gain, float limit) {
  const Batch batch{a, scale, shift, values, rows, mixer, planes, residuals, refined, quotients,
                    count, n, m, gain};
  if (int status = launch(screen_kernel, {count, kThreads}, batch, limit)) return status;
  const LaunchConfig tiles{2 * sm_count(), kThreads, kStages * 2 * kBlock * kPitch * sizeof(__half)};
  if (int status = launch(residual_kernel, tiles, batch)) return status;
  return launch(rotation_kernel, tiles, batch);
}
