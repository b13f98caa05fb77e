// Products of whole small matrices in shared memory, by a team, at working precision. Each thread
// ends with a tile of neighbouring rows and columns. The right factor is always real.
#pragma once
#include "../common/mma.cuh"
#include "small_plan.cuh"

namespace small_eigh {

// A width that divides a tile's entries, and keeps its loads few and wide.
__host__ __device__ constexpr int tile_width(int entries) {
  if (entries % 4 == 0) return 4;
  if (entries % 6 == 0 && entries > 6) return 6;
  return entries % 2 == 0 ? 2 : entries % 3 == 0 ? 3 : 1;
}

template <class P, class T>
struct Tile {
  using R = typename P::R;
  using Left = typename P::template Square<T>;
  using Right = typename P::template Square<R>;
  static constexpr int N = P::N, kEntries = N / P::kProbes;
  static constexpr int kColumns = P::kTensorCores && kEntries >= 16 ? 8 : tile_width(kEntries);
  static constexpr int kRows = kEntries / kColumns;
  static_assert(!P::kTensorCores || kRows >= 2);

  int row, column;
  Pack<T, kColumns> sums[kRows];

  // On the tensor cores the lanes of a warp form a grid of 8 x 4 tiles.
  __device__ Tile() {
    const int rank = P::Threads::rank();
    if constexpr (P::kTensorCores) {
      constexpr int kWarpsAcross = N / (4 * kColumns);
      row = (rank / 32 / kWarpsAcross * 8 + rank % 32 / 4) * kRows;
      column = (rank / 32 % kWarpsAcross * 4 + rank % 4) * kColumns;
    } else {
      row = rank / (N / kColumns) * kRows, column = rank % (N / kColumns) * kColumns;
    }
  }

  // X Y, or X^T Y, summed over the first n indices or more: Y's later rows must be negligible.
  template <bool kTransposed>
  __device__ __forceinline__ void multiply(const Left& x, const Right& y, int n) {
    const auto left_at = [&](int k) {
      Pack<T, kRows> left;
      if constexpr (kTransposed) {
        left = load_pack<kRows>(&x[k][row]);
      } else {
#pragma unroll
        for (int r = 0; r < kRows; ++r) left[r] = x[row + r][k];
      }
      return left;
    };
    if constexpr (P::kTensorCores) multiply_split(left_at, y);
    else multiply_plain(left_at, y, n);
  }

  __device__ __forceinline__ void store(Left& to) const {
#pragma unroll
    for (int r = 0; r < kRows; ++r) store_pack(&to[row + r][column], sums[r]);
  }

 private:
  template <class LeftAt>
  __device__ __forceinline__ void multiply_plain(LeftAt left_at, const Right& y, int n) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) sums[r] = {};
    constexpr int kRun = kColumns > 1 ? kColumns : N;
#pragma unroll 1
    for (int first = 0; first < n; first += kRun) {
#pragma unroll
      for (int k = first; k < first + kRun; ++k) {
        const auto left = left_at(k);
        const auto right = load_pack<kColumns>(&y[k][column]);
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
#pragma unroll
          for (int c = 0; c < kColumns; ++c) sums[r][c] = mul_add(left[r], right[c], sums[r][c]);
        }
      }
    }
  }

  // Three TF32 products make one of single precision: the second and third restore the low bits
  // that the first ignores. Fragments take rows and columns in the order that gives wide loads.
  template <class LeftAt>
  __device__ __forceinline__ void multiply_split(LeftAt left_at, const Right& y) {
    constexpr int kReals = sizeof(T) / 4, kDown = kRows * kReals / 2, kAcross = kColumns / 2;
    const auto low = [](float a) { return a - __uint_as_float(__float_as_uint(a) & 0xffffe000u); };
    const int lane = threadIdx.x % 32;
    const int right_column = column - lane % 4 * kColumns + lane / 4 * kAcross;
    // Where a warp has few fragments, each term has a sum of its own, to shorten the chain.
    constexpr int kSums = kDown * kAcross <= 2 ? 3 : 1;
    float products[kSums][kDown][kAcross][4] = {};
#pragma unroll 4
    for (int first = 0; first < N; first += 8) {
      const int k = first + lane % 4;
      const Pack<T, kRows> left[2] = {left_at(k), left_at(k + 4)};
      const Pack<float, kAcross> right[2] = {load_pack<kAcross>(&y[k][right_column]),
                                             load_pack<kAcross>(&y[k + 4][right_column])};
#pragma unroll
      for (int term = 0; term < 3; ++term) {
#pragma unroll
        for (int d = 0; d < kDown; ++d) {
          // A fragment's two rows are two real rows, or the two parts of a complex one.
          float a[4];
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            if constexpr (kIsComplex<T>) a[i] = i % 2 ? left[i / 2][d].im : left[i / 2][d].re;
            else a[i] = left[i / 2][2 * d + i % 2];
            if (term == 0) a[i] = low(a[i]);
          }
#pragma unroll
          for (int c = 0; c < kAcross; ++c) {
            float b[2] = {right[0][c], right[1][c]};
            if (term == 1) b[0] = low(b[0]), b[1] = low(b[1]);
            mma_m16n8k8_tf32(products[term % kSums][d][c], a, b);
          }
        }
      }
    }
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        const auto found = [&](int half) {
          float sum = 0;
#pragma unroll
          for (int term = 0; term < kSums; ++term)
            sum += products[term][r * kReals / 2][c % kAcross][2 * half + c / kAcross];
          return sum;
        };
        if constexpr (kIsComplex<T>) sums[r][c] = {found(0), found(1)};
        else sums[r][c] = found(r % 2);
      }
    }
  }
};

}  // namespace small_eigh
