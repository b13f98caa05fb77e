// Triangular factors of the compact WY form (Schreiber and Van Loan).
//
// With reflectors in the rows of V, H_0 H_1 ... = I - V' T V, where the inverse of T is the strict
// upper triangle of G = V V' with 1 / tau on its diagonal. A row of T comes from a unit vector x
// by substitution: for j ascending, x_j *= tau_j, then x_i -= G_ji x_j for all i > j. A column
// comes the same way with j descending, and i < j.
//
// G and the substitution are in fp32. tau_j = 2 / G_jj is taken from the reflector as it is stored,
// so rounding leaves it orthogonal; one that is zero gives a zero row and column.
#pragma once
#include "../common/launch.cuh"
#include "../common/tensor_copy.cuh"
#include "../common/warp.cuh"
#include "operands.cuh"

// What the back-transform needs to know of a panel besides its reflectors, as B operands, lane by
// lane. With the panel in groups of 16, tile (i, j) takes weights of group j to those of group i.
template <int kPanel, int kPlanes>
struct PanelFactor {
  static constexpr int kGroups = kPanel / 16, kTiles = kGroups * (kGroups + 1) / 2;
  static __host__ __device__ constexpr int index(int i, int j) { return j * (j + 1) / 2 + i; }

  // For i < j, the products of the two groups' reflectors. For i = j, the group's triangular
  // factor -T without its diagonal.
  Operand<kPlanes> tiles[kTiles][32];
  float diagonal[kPanel];  // Of -T, which is -tau.
};

__device__ __forceinline__ float tau_for(float squared_norm) {
  return squared_norm > 0 ? __fdividef(2.0f, squared_norm) : 0.0f;
}

// Eight entries of a reflector, as four words a plane.
__device__ __forceinline__ void take_entries(const __half* entries, Operand<1>& words) {
  const uint4 bits = *reinterpret_cast<const uint4*>(entries);
  words = {{{bits.x, bits.y, bits.z, bits.w}}};
}

__device__ __forceinline__ void take_entries(const float* entries, Operand<2>& words) {
  const float4 low = reinterpret_cast<const float4*>(entries)[0];
  const float4 high = reinterpret_cast<const float4*>(entries)[1];
  set_pair(words, 0, low.x, low.y), set_pair(words, 1, low.z, low.w);
  set_pair(words, 2, high.x, high.y), set_pair(words, 3, high.z, high.w);
}

// Clears the entries outside [begin, end), and stores the planes in place of the entries.
template <int kPlanes>
__device__ __forceinline__ void put_entries(void* entries, Operand<kPlanes>& words, int begin,
                                            int end) {
  const auto inside = [&](int i) { return begin <= i && i < end ? 0xffffu : 0u; };
#pragma unroll
  for (int p = 0; p < kPlanes; ++p) {
    uint32_t (&w)[4] = words.plane[p];
#pragma unroll
    for (int i = 0; i < 4; ++i) w[i] &= inside(2 * i) | inside(2 * i + 1) << 16;
    static_cast<uint4*>(entries)[p] = make_uint4(w[0], w[1], w[2], w[3]);
  }
}

// One block a panel. The warps share the columns of V, 32 at a time, straight from global memory: a
// sum does not care in which order the mma meets them. Then a thread owns a row of a group's T.
//
// Row j of V arrives defined only in the columns j+1 to n-1. This kernel leaves it as the next one
// wants it: zero elsewhere in every chunk that the panel touches, and fp32 split in two planes.
template <class Scalar, int kPanel, int kWarps, int kPlanes = sizeof(Scalar) / 2>
__global__ void __launch_bounds__(32 * kWarps, (kPanel > 32 ? 12 : 16) / kWarps)
    panel_factor_kernel(Scalar* reflectors, PanelFactor<kPanel, kPlanes>* factors, int n, int m) {
  using Factor = PanelFactor<kPanel, kPlanes>;
  constexpr int kGroups = Factor::kGroups, kChunk = kBoxRowBytes / sizeof(Scalar);
  __shared__ float4 parts[kWarps][Factor::kTiles][2][32];
  __shared__ __align__(16) float grams[kGroups][16][20];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
  const int panels = round_up(m, kChunk) / kPanel, first = blockIdx.x % panels * kPanel;
  reflectors += int64_t(blockIdx.x / panels) * m * m;
  Factor& factor = factors[blockIdx.x];

  Accumulator sums[Factor::kTiles] = {};
#pragma unroll(kPanel > 32 ? 1 : 2)
  for (int column = first / kChunk * kChunk + 32 * warp; column < m; column += 32 * kWarps) {
    Scalar* entries = reflectors + (first + g) * m + column + 8 * t;
    Operand<kPlanes> rows[2 * kGroups] = {};
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i)
      if (first + i / 4 * 32 < m) take_entries(entries + 8 * i * m, rows[i]);
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i)
      if (first + i / 4 * 32 < m &&
          (kPlanes == 2 || column <= first + i / 4 * 32 || column + 32 > n))
        put_entries(entries + 8 * i * m, rows[i], first + g + 8 * i + 1 - (column + 8 * t),
                    n - (column + 8 * t));
#pragma unroll
    for (int k = 0; k < 4; k += 2)
#pragma unroll
      for (int j = 0; j < kGroups; ++j)
#pragma unroll
        for (int i = 0; i <= j; ++i) {
          Operand<kPlanes> a, b;
#pragma unroll
          for (int p = 0; p < kPlanes; ++p)
#pragma unroll
            for (int word = 0; word < 4; ++word) {
              a.plane[p][word] = rows[2 * i + word % 2].plane[p][k + word / 2];
              b.plane[p][word] = rows[2 * j + word / 2].plane[p][k + word % 2];
            }
          multiply_add(sums[Factor::index(i, j)], a, b);
        }
  }
#pragma unroll
  for (int tile = 0; tile < Factor::kTiles; ++tile) sums[tile].store(parts[warp][tile], lane);
  __syncthreads();

#pragma unroll
  for (int j = 0; j < kGroups; ++j)
#pragma unroll
    for (int i = 0; i <= j; ++i) {
      const int tile = Factor::index(i, j);
      if (tile % kWarps != warp) continue;
      Accumulator sum = {};
#pragma unroll
      for (int part = 0; part < kWarps; ++part) sum.add(parts[part][tile], lane);
      Operand<kPlanes> b;
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const float* pair = sum.half[word % 2] + word / 2 * 2;
        set_pair(b, word, pair[0], pair[1]);
        if (i == j)
          *reinterpret_cast<float2*>(&grams[i][word / 2 * 8 + g][word % 2 * 8 + 2 * t]) =
              make_float2(pair[0], pair[1]);
      }
      if (i < j) factor.tiles[tile][lane] = b;
    }
  __syncthreads();
  if (threadIdx.x >= kPanel) return;

  const int group = threadIdx.x / 16, row = threadIdx.x % 16;
  float x[16];
#pragma unroll
  for (int j = 0; j < 16; ++j) x[j] = j == row;
#pragma unroll
  for (int j = 0; j < 16; ++j) {
    const float negated = -x[j] * tau_for(grams[group][j][j]);
    x[j] = j > row ? negated : 0.0f;
#pragma unroll
    for (int i = j + 1; i < 16; ++i) x[i] += grams[group][j][i] * negated;
  }
  factor.diagonal[threadIdx.x] = -tau_for(grams[group][row][row]);
#pragma unroll
  for (int j = 0; j < 16; j += 2)
    set_pair(factor.tiles[Factor::index(group, group)][row % 8 * 4 + j % 8 / 2],
             row / 8 * 2 + j / 8, x[j], x[j + 1]);
}

// Wide blocks, whose G comes from a library product. A warp owns kWideColumns columns of T, each
// spread over its lanes, and writes them as rows: the result is T', in fp16.
constexpr int kWideBlock = 256, kWideColumns = 4, kWideWarps = 8;

__global__ void __launch_bounds__(32 * kWideWarps)
    wide_factor_kernel(const float* grams, __half* factors, int m) {
  constexpr int kGroups = kWideBlock / 32;
  const int lane = threadIdx.x % 32, first = blockIdx.y * kWideBlock;
  const int column = (blockIdx.z * kWideWarps + threadIdx.x / 32) * kWideColumns;
  if (first + column >= m) return;
  const int64_t offset = (int64_t(blockIdx.y) * gridDim.x + blockIdx.x) * kWideBlock * kWideBlock;
  grams += offset + lane, factors += offset + lane;

  float x[kWideColumns][kGroups];
#pragma unroll
  for (int c = 0; c < kWideColumns; ++c)
#pragma unroll
    for (int i = 0; i < kGroups; ++i) x[c][i] = 32 * i + lane == column + c;
#pragma unroll
  for (int group = kGroups - 1; group >= 0; --group) {
    float own_tau = 0;
    if (32 * group <= column) {
      own_tau = tau_for(grams[(32 * group + lane) * kWideBlock + 32 * group]);
      // x_j is scaled by tau_j only when it is stored; until then tau_j goes with row j of G.
#pragma unroll 8
      for (int j = 31; j >= 0; --j) {
        const float tau = __shfl_sync(kFullWarp, own_tau, j);
        float row[kGroups];
#pragma unroll
        for (int i = 0; i <= group; ++i)
          row[i] = i < group || lane < j ? grams[(32 * group + j) * kWideBlock + 32 * i] : 0.0f;
#pragma unroll
        for (int c = 0; c < kWideColumns; ++c) {
          const float solved = tau * __shfl_sync(kFullWarp, x[c][group], j);
#pragma unroll
          for (int i = 0; i <= group; ++i) x[c][i] -= row[i] * solved;
        }
      }
    }
#pragma unroll
    for (int c = 0; c < kWideColumns; ++c)
      factors[(column + c) * kWideBlock + 32 * group] = __float2half_rn(own_tau * x[c][group]);
  }
}
