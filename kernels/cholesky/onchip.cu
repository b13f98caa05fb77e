// Cholesky factors of matrices that one thread block can keep on chip.
//
// The matrix is cut into 16 x 16 tiles and factored left-looking, a panel of 16 columns at a time,
// by two kinds of warps that take turns:
//
//   Tile warps own rows of tiles. They read the panel from global memory, subtract the products of
//   the finished panels on the tensor cores, and hand it over in shared memory.
//   Panel warps hold one row in each lane. Each factors the diagonal tile for itself in its first
//   16 lanes, which solves the rows in its other lanes by substitution (diagonal.cuh).
//
// While a panel is being factored, the tile warps write out the one before and gather all but the
// last product for the one after, so the chain from panel to panel holds a single product.
//
// Precision. Rows and columns are scaled by powers of two, to a diagonal near 2^25. Finished
// panels are kept as the sum of two fp16 numbers, which gives 22 bits, and a product is three
// tensor-core products with fp32 sums. Everything else is fp32.
#include <cmath>

#include "../common/copy.cuh"
#include "../common/fp16.cuh"
#include "../common/launch.cuh"
#include "../common/mma.cuh"
#include "../common/sync.cuh"
#include "diagonal.cuh"

#ifndef PREFETCH
#define PREFETCH 16
#endif
#ifndef STAMP
#define STAMP(p, i)
#endif

namespace {

constexpr int kPanelReady = 1, kPanelFactored = 2;  // Named barriers.

// Tile rows at most; tile warps; panel warps; rows in a lane of a panel warp; blocks on one SM.
template <int kTiles_, int kTileWarps_, int kPanelWarps_, int kSets_, int kBlocks_>
struct Plan {
  static constexpr int kTiles = kTiles_, kTileWarps = kTileWarps_, kPanelWarps = kPanelWarps_;
  static constexpr int kSets = kSets_, kBlocks = kBlocks_;
  static constexpr int kOwnedTiles = ceil_div(kTiles, kTileWarps);
  static constexpr int kSolvedTiles = 2 * kSets - 1;  // By each panel warp.
  static constexpr int kThreads = 32 * (kTileWarps + kPanelWarps);
  static_assert(kPanelWarps * kSolvedTiles >= kTiles - 1);
};

// A tile in a tile warp: with g = lane / 4, entry [h][c] is row 2 g + h, column 4 (lane % 4) + c.
// That is the tensor cores' layout with rows and columns permuted alike.
using Tile = float[2][4];

// A tile on its way between the two kinds of warps. Either reads it without bank conflicts.
struct alignas(16) PanelTile {
  float entries[4 * 69];
  __device__ float* at(int row, int quarter) {
    return entries + 4 * (17 * quarter + 2 * (quarter / 2) + row);
  }
};

// A finished tile: columns 0-7 and 8-15 of the high part, then of the low part.
struct SplitTile {
  uint4 parts[4][16];
  __device__ uint4* at(int row, int part) { return &parts[part][row ^ (row >> 3)]; }
};

// A finished tile as the left or the right operand of a product.
template <bool kLeft>
struct Operand {
  uint32_t high[4], low[4];
  // Where this lane reads `tile`; the tiles after it follow at steps of sizeof(SplitTile).
  static __device__ uint32_t address_in(SplitTile& tile) {
    const int lane = threadIdx.x % 32, first = lane / 8 % 2, second = lane / 16;
    return smem_address(tile.at(2 * (lane % 8) + (kLeft ? first : second), kLeft ? second : first));
  }
  __device__ explicit Operand(uint32_t address) {
    ldmatrix(high, address);
    ldmatrix(low, address + uint32_t(sizeof(SplitTile) / 2));
  }
};

// A sum of products a b^T. The small terms are kept apart, as tensor cores truncate their sums.
struct ProductSum {
  float large[2][4] = {}, small[2][4] = {};
  __device__ void add(const Operand<true>& a, const Operand<false>& b) {
#pragma unroll
    for (int i = 0; i < 2; ++i) mma_m16n8k16(small[i], a.high, b.low[2 * i], b.low[2 * i + 1]);
#pragma unroll
    for (int i = 0; i < 2; ++i) mma_m16n8k16(large[i], a.high, b.high[2 * i], b.high[2 * i + 1]);
#pragma unroll
    for (int i = 0; i < 2; ++i) mma_m16n8k16(small[i], a.low, b.high[2 * i], b.high[2 * i + 1]);
  }
  __device__ float& large_at(int h, int c) { return large[c % 2][2 * h + c / 2]; }
  __device__ float& small_at(int h, int c) { return small[c % 2][2 * h + c / 2]; }
};

template <class P>
struct Workspace {
  SplitTile finished[P::kTiles * (P::kTiles - 1) / 2];  // Below the diagonal, row by row.
  // Two panels, with tile i solved in place in slot i. The diagonal tile, which every panel warp
  // reads, comes in the first slot and leaves in the last.
  PanelTile panels[2][P::kTiles + 1];
  alignas(16) float columns[P::kPanelWarps][16 * 32];
  alignas(16) float scales[16 * P::kTiles];

  __device__ SplitTile* finished_row(int i) { return finished + unsigned(i * (i - 1)) / 2; }
};

// One matrix in global memory, seen as tiles and padded with the identity.
// kWhole: n is a multiple of 16, and the input is aligned to 16 bytes.
template <bool kWhole>
struct GlobalMatrix {
  const float* __restrict__ a;
  float* __restrict__ l;
  int n;

  static __device__ int first_row(int i) { return 16 * i + threadIdx.x % 32 / 4 * 2; }
  static __device__ int first_column(int k) { return 16 * k + threadIdx.x % 4 * 4; }

  __device__ void load(Tile& tile, int i, int k) const {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int row = first_row(i) + h, column = first_column(k);
      const float* const from = a + (row * n + column);
      if constexpr (kWhole) {
        read4(tile[h], from);
      } else {
#pragma unroll
        for (int c = 0; c < 4; ++c)
          tile[h][c] = row < n && column + c <= row ? from[c] : float(row == column + c);
      }
    }
  }

  __device__ void store(const Tile& tile, int i, int k) const {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int row = first_row(i) + h, column = first_column(k);
      float* const to = l + (row * n + column);
      if (kWhole || n % 4 == 0) {
        if (kWhole || (row < n && column < n)) write4(to, tile[h]);
      } else {
#pragma unroll
        for (int c = 0; c < 4; ++c)
          if (row < n && column + c < n) to[c] = tile[h][c];
      }
    }
  }
};

// The power of two whose square takes a diagonal entry to between 2^24 and 2^26.
__device__ float scale_for(float diagonal) {
  const int exponent = __float_as_uint(diagonal) >> 23 & 0xff;
  return __uint_as_float((127 + 76 - (exponent + 1) / 2) << 23);
}

__device__ float inverse_of_scale(float scale) {
  return __uint_as_float((254u << 23) - __float_as_uint(scale));
}

template <class P>
__device__ __forceinline__ void run_panel_warp(Workspace<P>& shared, int warp, int tiles) {
  const int lane = threadIdx.x % 32, row = lane % 16;
  // Tiles are dealt from the bottom, so that whole warps fall idle as the panels get shorter.
  const int lowest = tiles - 1 - warp * P::kSolvedTiles;
  int tile_rows[P::kSets];  // 0 for lanes that only need the diagonal tile.
#pragma unroll
  for (int s = 0; s < P::kSets; ++s)
    tile_rows[s] = s == 0 && lane < 16 ? 0 : max(lowest + 1 - 2 * s - lane / 16, 0);
  const bool keeps_diagonal = warp == 0 && lane < 16;

#pragma unroll 1
  for (int p = 0; p < tiles; ++p) {
    float rows[P::kSets][16];
    PanelTile* const panel = shared.panels[p & 1];
    const auto write_quarter = [&](int quarter) {
#pragma unroll
      for (int s = 0; s < P::kSets; ++s) {
        const int slot = s == 0 && keeps_diagonal ? P::kTiles : tile_rows[s];
        if (slot > p) write4(panel[slot].at(row, quarter), rows[s] + 4 * quarter);
      }
    };
    const auto write_split_half = [&](int half) {
#pragma unroll
      for (int s = 0; s < P::kSets; ++s) {
        SplitHalf2 pairs[4];
#pragma unroll
        for (int c = 0; c < 4; ++c)
          pairs[c] = split_half2(rows[s][8 * half + 2 * c], rows[s][8 * half + 2 * c + 1], 1.0f);
        SplitTile& tile = shared.finished_row(tile_rows[s])[p];
        if (tile_rows[s] > p) {
          *tile.at(row, half) = {pairs[0].high, pairs[1].high, pairs[2].high, pairs[3].high};
          *tile.at(row, 2 + half) = {pairs[0].low, pairs[1].low, pairs[2].low, pairs[3].low};
        }
      }
    };

    if (warp > 0 && lowest <= p) {
      barrier_sync(kPanelReady, P::kThreads);
      barrier_arrive(kPanelFactored, P::kThreads);
      continue;
    }
    barrier_sync(kPanelReady, P::kThreads);
    STAMP(p, 0);
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter)
#pragma unroll
      for (int s = 0; s < P::kSets; ++s)
        read4(rows[s] + 4 * quarter, panel[tile_rows[s] > p ? tile_rows[s] : 0].at(row, quarter));
    // The last steps have little to do, so finished columns leave during them.
    eliminate_rows<32>(rows, shared.columns[warp], [&](int j, float) {
      if (j == 9) write_quarter(0);
      if (j == 10) write_quarter(1);
      if (j == 12) write_split_half(0);
      if (j == 13) write_quarter(2);
    });
    write_quarter(3);
    write_split_half(1);
    STAMP(p, 1);
    barrier_arrive(kPanelFactored, P::kThreads);
  }
}

// Owns the tile rows from `top` on, of which the first ones may lie above the matrix.
template <class P, bool kWhole>
__device__ __forceinline__ void run_tile_warp(Workspace<P>& shared, GlobalMatrix<kWhole> matrix,
                                              Tile (&inputs)[P::kOwnedTiles], int top, int tiles) {
  constexpr int kOwned = P::kOwnedTiles;
  const int row = matrix.first_row(0), column = matrix.first_column(0), bottom = top + kOwned - 1;
  uint32_t left[kOwned];
  float row_scales[kOwned][2];
#pragma unroll
  for (int t = 0; t < kOwned; ++t) {
    const int i = max(top + t, 0);
    left[t] = Operand<true>::address_in(*shared.finished_row(i));
#pragma unroll
    for (int h = 0; h < 2; ++h) row_scales[t][h] = shared.scales[16 * i + row + h];
  }
  const auto write_out = [&](int p) {
#pragma unroll
    for (int t = 0; t < kOwned; ++t) {
      const int i = top + t;
      if (i < p) continue;
      Tile tile;
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        read4(tile[h], shared.panels[p & 1][i > p ? i : P::kTiles].at(row + h, column / 4));
#pragma unroll
        for (int c = 0; c < 4; ++c) {
          tile[h][c] *= inverse_of_scale(row_scales[t][h]);
          if (i == p && column + c > row + h) tile[h][c] = 0.0f;
        }
      }
      matrix.store(tile, i, p);
    }
  };
  const auto write_zeros = [&](int p) {
#pragma unroll
    for (int i = top; i <= bottom; ++i)
      if (0 <= i && i < p) matrix.store(Tile{}, i, p);
  };

  // Finished rows of a working warp go through the motions, which keeps branches off the chain.
  int p = 0;
#pragma unroll 1
  for (; p <= bottom; ++p) {
    ProductSum sums[kOwned];
    const uint32_t right = Operand<false>::address_in(*shared.finished_row(p));
    const auto add_panel = [&](int k) {
      const uint32_t offset = k * sizeof(SplitTile);
      const Operand<false> pivot_rows(right + offset);
#pragma unroll
      for (int t = 0; t < kOwned; ++t)
        sums[t].add(Operand<true>((top + t >= p ? left[t] : left[kOwned - 1]) + offset), pivot_rows);
    };
    const auto hand_over = [&] {
#pragma unroll
      for (int t = 0; t < kOwned; ++t)
#pragma unroll
        for (int h = 0; h < 2; ++h) {
          const int i = top + t;
          float entries[4];
#pragma unroll
          for (int c = 0; c < 4; ++c) entries[c] = -sums[t].large_at(h, c) - sums[t].small_at(h, c);
          if (i >= p) write4(shared.panels[p & 1][i > p ? i : 0].at(row + h, column / 4), entries);
        }
      barrier_arrive(kPanelReady, P::kThreads);
    };

#pragma unroll 2
    for (int k = 0; k < p - 1; ++k) add_panel(k);
    float column_scales[4];
    read4(column_scales, shared.scales + 16 * p + column);
#pragma unroll
    for (int t = 0; t < kOwned; ++t) {
#pragma unroll
      for (int h = 0; h < 2; ++h)
#pragma unroll
        for (int c = 0; c < 4; ++c)
          sums[t].large_at(h, c) -= inputs[t][h][c] * row_scales[t][h] * column_scales[c];
      if (top + t > p) matrix.load(inputs[t], top + t, p + 1);
    }
    write_zeros(p);
    STAMP(p, 2);
    if (p == 0) {
      hand_over();
    } else {
      barrier_sync(kPanelFactored, P::kThreads);
      STAMP(p, 3);
      add_panel(p - 1);
      hand_over();
      STAMP(p, 4);
      write_out(p - 1);
    }
  }
#pragma unroll 1
  for (; p <= tiles; ++p) {
    if (p > 0) barrier_sync(kPanelFactored, P::kThreads);
    if (p < tiles) barrier_arrive(kPanelReady, P::kThreads);
    if (p > 0) write_out(p - 1);
    if (p < tiles) write_zeros(p);
  }
}

template <class P, bool kWhole>
__global__ void __launch_bounds__(P::kThreads, P::kBlocks)
    cholesky_onchip(const float* __restrict__ a, float* __restrict__ l, int n) {
  Workspace<P>& shared = *dynamic_smem<Workspace<P>>();
  const int64_t offset = int64_t(blockIdx.x) * n * n;
  const GlobalMatrix<kWhole> matrix{a + offset, l + offset, n};
  const int tiles = ceil_div(n, 16);
  // The shuffle tells the compiler that a warp's lanes all take the same branches.
  const int warp = __shfl_sync(kFullWarp, threadIdx.x / 32, 0);
  const bool is_tile_warp = warp < P::kTileWarps;
  STAMP(0, 5);

  const int top = tiles - (warp + 1) * P::kOwnedTiles;
  Tile inputs[P::kOwnedTiles] = {};
#pragma unroll
  for (int t = 0; t < P::kOwnedTiles; ++t)
    if (is_tile_warp && top + t >= 0) matrix.load(inputs[t], top + t, 0);
  static_assert(P::kThreads >= 16 * P::kTiles);
  if (const int i = threadIdx.x; i < 16 * tiles) {
    const float diagonal = i < n ? matrix.a[i * (n + 1)] : 1.0f;
    if (PREFETCH)
#pragma unroll 1
    for (int k = 16; k < i && i < n; k += PREFETCH) prefetch_l2(matrix.a + (i * n + k));
    shared.scales[i] = scale_for(diagonal);
  }
  __syncthreads();
  STAMP(0, 6);

  if (is_tile_warp) run_tile_warp(shared, matrix, inputs, top, tiles);
  else run_panel_warp(shared, warp - P::kTileWarps, tiles);

  // A failed pivot spreads to the last one.
  __syncthreads();
  STAMP(0, 7);
  if (!(shared.panels[(tiles - 1) & 1][P::kTiles].at(15, 3)[3] > 0.0f))
#pragma unroll 1
    for (int at = threadIdx.x; at < n * n; at += P::kThreads)
      if (at % n <= at / n) matrix.l[at] = NAN;
}

template <class P>
int launch_onchip(const float* a, float* l, int64_t batch, int n) {
  const bool whole = n % 16 == 0 && reinterpret_cast<uintptr_t>(a) % 16 == 0;
#ifdef ONLY
  return launch(cholesky_onchip<P, true>,
#else
  return launch(whole ? cholesky_onchip<P, true> : cholesky_onchip<P, false>,
#endif
                {unsigned(batch), P::kThreads, sizeof(Workspace<P>)}, a, l, n);
}

}  // namespace

#ifndef P64
#define P64 4, 2, 1, 2, 8
#define P128 8, 4, 3, 2, 2
#define P256 16, 8, 5, 2, 1
#endif

extern "C" int factor_onchip(const float* a, float* l, int64_t batch, int n) {
  if (n <= 64) return launch_onchip<Plan<P64>>(a, l, batch, n);
  if (n <= 128) return launch_onchip<Plan<P128>>(a, l, batch, n);
  return launch_onchip<Plan<P256>>(a, l, batch, n);
}
