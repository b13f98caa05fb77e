// The first and the last kernel of eigh: scaling, and the matrices that need no iteration.
//
// The stages between them work on scale (A - shift I). `survey_matrices` reads the lower triangle
// once and chooses both. The shift is zero unless A is close to a multiple of the identity, whose
// rounding to fp16 would drown the rest. The scale is the power of two that brings the largest
// magnitude into [0.5, 1), less any headroom. A matrix that the stages should skip gets a scale of
// zero instead: +0 if it is exactly diagonal, -0 if it holds NaN or infinity. A cluster of blocks
// shares a matrix, so that small batches fill the card without a zeroed counter.
//
// For the refinement it also bounds the 1-norm from below: each block sums one column.
//
// `settle_results` undoes scale and shift on the eigenvalues, and overwrites the results of the
// skipped matrices: the sorted diagonal with a permutation for vectors, or NaN throughout.
#include <cfloat>

#include "../common/launch.cuh"
#include "../common/sync.cuh"
#include "../common/warp.cuh"
#include "sorted_place.cuh"

namespace {

constexpr int kThreads = 256;
constexpr int kLoadsInFlight = 8;
constexpr int kMaxCluster = 8;
constexpr float kDominance = 4;    // A shift must shrink the largest entry by this factor.
constexpr int kMostStaged = 4096;  // A longer diagonal is sorted where it is.
// The reduction's numbers reach 4n times the largest entry. Large orders get room for that in fp16.
constexpr int kRoomyOrder = 4096, kHeadroomBits = 2;
constexpr unsigned kSignBit = 0x80000000u;
constexpr unsigned kNanBits = 0x7fc00000u;

template <int kCount>
struct alignas(4 * kCount) Words {
  unsigned bits[kCount];
};

// Maps the bits of floats to unsigned numbers in the same order, with NaN at either end, and back.
__device__ unsigned to_ordered(unsigned bits) { return bits & kSignBit ? ~bits : bits | kSignBit; }
__device__ float from_ordered(unsigned key) {
  return __uint_as_float(key & kSignBit ? key & ~kSignBit : ~key);
}

// Running maxima: of the magnitudes' bits below the diagonal; of the diagonal and its negative, as
// ordered numbers; and of the high words of columns' sums, which are doubles lest they overflow.
enum { kBelow, kHighest, kLowest, kColumnSum, kExtremes };

// Returns the scale and the shift.
__device__ float2 choose_frame(const unsigned (&extremes)[kExtremes], int n, bool may_shift) {
  const float below = __uint_as_float(extremes[kBelow]);
  const float highest = from_ordered(extremes[kHighest]), lowest = -from_ordered(extremes[kLowest]);
  if (!(below <= FLT_MAX && highest <= FLT_MAX && lowest >= -FLT_MAX)) return {-0.0f, 0.0f};
  if (below == 0) return {0.0f, 0.0f};
  const auto largest = [&](float shift) {
    return fmaxf(below, fmaxf(highest - shift, shift - lowest));
  };
  const float middle = highest / 2 + lowest / 2;
  const float shift = may_shift && largest(middle) < fabsf(middle) / kDominance ? middle : 0.0f;
  int exponent;
  frexpf(largest(shift), &exponent);
  if (n > kRoomyOrder) exponent += kHeadroomBits;
  // Below 2^-128 the exact scale is no float. Such entries have few enough bits to stay small.
  return {ldexpf(1.0f, min(-exponent, 127)), shift};
}

// Rows i and n-1-i of the triangle together are n / kVector + 1 loads long, whatever i is, so the
// triangle is walked as a rectangle. kVector divides n.
template <int kVector>
__global__ void __launch_bounds__(kThreads, 4)
    survey_kernel(const float* a, float* scale, float* shift, float* norm, int n, bool in_fp16) {
  __shared__ unsigned extremes[kExtremes];
  __shared__ double column_parts[kThreads / 32];
  const int blocks = cluster_size(), rank = cluster_rank();
  // Backwards, so that the next stage finds its first matrices in L2.
  const int64_t matrix = (gridDim.x - 1 - blockIdx.x) / blocks;
  a += matrix * n * n;
  if (threadIdx.x < kExtremes) extremes[threadIdx.x] = 0;
  cluster_arrive();

  const unsigned width = n / kVector + 1, count = (n + 1) / 2 * width, step = blocks * kThreads;
  unsigned own[kExtremes] = {};
  for (unsigned start = rank * kThreads + threadIdx.x; start < count;
       start += kLoadsInFlight * step) {
    Words<kVector> words[kLoadsInFlight];
    int to_diagonal[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const unsigned index = min(start + i * step, count - 1);
      int row = index / width, column = index % width * kVector;
      if (column > row) column -= (row / kVector + 1) * kVector, row = n - 1 - row;
      words[i] = *reinterpret_cast<const Words<kVector>*>(a + int64_t(row) * n + column);
      to_diagonal[i] = row - column;
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i)
#pragma unroll
      for (int j = 0; j < kVector; ++j)
        if (j < to_diagonal[i]) own[kBelow] = max(own[kBelow], words[i].bits[j] & ~kSignBit);
  }
  const int column = rank * (n - 1) / max(blocks - 1, 1);
  double sum = 0;
#pragma unroll 2
  for (int i = threadIdx.x; i < n; i += kThreads) {
    const unsigned bits = __float_as_uint(a[((i & (blocks - 1)) == rank ? i : 0) * (n + 1ll)]);
    if (in_fp16) sum += fabsf(a[int64_t(max(i, column)) * n + min(i, column)]);
    own[kHighest] = max(own[kHighest], to_ordered(bits));
    own[kLowest] = max(own[kLowest], to_ordered(bits ^ kSignBit));
  }
  if (in_fp16) {
    sum = warp_sum(sum);
    if (threadIdx.x % 32 == 0) column_parts[threadIdx.x / 32] = sum;
    __syncthreads();
    own[kColumnSum] =
        __double2hiint(warp_sum<kThreads / 32>(column_parts[threadIdx.x % (kThreads / 32)]));
  }

  cluster_wait();
#pragma unroll
  for (int i = 0; i < kExtremes; ++i) {
    const unsigned extreme = __reduce_max_sync(kFullWarp, own[i]);
    if (threadIdx.x % 32 == 0) atomicMax(peer_smem(extremes, 0) + i, extreme);
  }
  cluster_sync();
  if (rank == 0 && threadIdx.x == 0) {
    const float2 frame = choose_frame(extremes, n, in_fp16);
    scale[matrix] = frame.x, shift[matrix] = frame.y;
    norm[matrix] = frame.x * __hiloint2double(extremes[kColumnSum], 0);
  }
}

// A thread owns one eigenvalue, or one diagonal entry; its warp writes the rows of `vectors`.
__global__ void __launch_bounds__(kThreads)
    settle_kernel(const float* a, const float* scales, const float* shifts, float* values,
                  float* vectors, int n, int m) {
  const int64_t matrix = blockIdx.x;
  const int own = blockIdx.y * kThreads + threadIdx.x, lane = threadIdx.x % 32;
  const float scale = scales[matrix], shift = shifts[matrix];
  a += matrix * n * n, values += matrix * n, vectors += matrix * m * m;
  if (scale != 0) {
    if (own < n) values[own] = values[own] / scale + shift;
    return;
  }

  const bool finite = !(__float_as_uint(scale) & kSignBit);
  const float nan = __uint_as_float(kNanBits);
  const bool staged = n <= kMostStaged;
  float* diagonal = dynamic_smem<float>();
  for (int i = threadIdx.x; staged && i < n; i += kThreads) diagonal[i] = a[i * (n + 1)];
  __syncthreads();
  int place = own;
  if (own < n && finite)
    place = staged ? sorted_place(diagonal, n, own) : sorted_place(a, n, own, n + 1);
  if (own < n) values[place] = finite ? a[own * (n + 1ll)] : nan;
  for (int source = 0; source < min(32, n - (own - lane)); ++source) {
    float* row = vectors + int64_t(__shfl_sync(kFullWarp, place, source)) * m;
    for (int i = lane; i < n; i += 32) row[i] = finite ? float(i == own - lane + source) : nan;
  }
}

}  // namespace

// a: (batch, n, n), n < 2^16. scale, shift, norm: (batch). The last two are zero unless `in_fp16`.
extern "C" int survey_matrices(const float* a, float* scale, float* shift, float* norm, int batch,
                               int n, bool in_fp16) {
  const bool vectors = n % 4 == 0 && reinterpret_cast<uintptr_t>(a) % 16 == 0;
  const int rounds = int64_t(n) * n / (vectors ? 8 : 2) / (kThreads * kLoadsInFlight);
  unsigned cluster = 1;
  while (cluster < kMaxCluster && int(cluster) <= rounds) cluster *= 2;
  return launch(vectors ? survey_kernel<4> : survey_kernel<1>,
                {batch * cluster, kThreads, 0, cluster}, a, scale, shift, norm, n, in_fp16);
}

// values: (batch, n). vectors: (batch, m, m), one in each row.
extern "C" int settle_results(const float* a, const float* scale, const float* shift, float* values,
                              float* vectors, int batch, int n, int m) {
  const size_t bytes = n <= kMostStaged ? n * sizeof(float) : 0;
  const LaunchConfig config{dim3(batch, ceil_div(n, kThreads)), kThreads, bytes};
  return launch(settle_kernel, config, a, scale, shift, values, vectors, n, m);
}
