// The matrix warps of the blocked reduction. Each owns whole rows of tiles, multiplies them by the
// operand once a step, and subtracts V W^T + W V^T from them once a panel. Sums are in fp32.
#pragma once
#include "reduce_input.cuh"

template <class Layout>
struct MatrixWarp {
  static constexpr int kRows = Layout::kRows, kColumns = Layout::kColumns;
  static constexpr int kNearPitch = kMatrixWarps * kTileBytes;

  BlockedShared<Layout>& shared;
  BlockShare share;
  int warp, lane;
  Tile* far;      // This lane's first tile in global memory, which has room for all of them.
  int far_pitch;  // Between this warp's rows there.
  Tile held[Layout::kHeld];

  __device__ __forceinline__ int live_rows() const {
    int rows = 0;
#pragma unroll
    for (int row = 0; row < kRows; ++row) rows += share.tile_of(row * kMatrixWarps + warp) < share.size;
    return rows;
  }

  __device__ __forceinline__ Tile& far_tile(int row, int column) const {
    return far[row * far_pitch + column * 32];
  }
  __device__ __forceinline__ uint32_t near_address(int index) const {
    return smem_address(&shared.near[0][warp][lane]) + index * kNearPitch;
  }

  __device__ __forceinline__ Tile get(int row, int column) const {
    const Place place = Layout::place(row, column);
    if (place.kind == Place::kHeld) return held[place.index];
    if (place.kind == Place::kFar) return far_tile(row, column);
    Tile tile;
    if (place.kind == Place::kNear) {
      ldmatrix(tile.words, near_address(place.index));
    } else {
      const uint32_t first = smem_address(shared.near[warp]) + crosswise_offset(lane);
      ldmatrix_trans(tile.words, first + place.index * kNearPitch + column % 8 * kTileBytes);
    }
    return tile;
  }

  __device__ __forceinline__ void put(int row, int column, const Tile& tile) {
    const Place place = Layout::place(row, column);
    if (place.kind == Place::kHeld) held[place.index] = tile;
    if (place.kind == Place::kNear) stmatrix(near_address(place.index), tile.words);
    if (place.kind == Place::kFar) far_tile(row, column) = tile;
  }

  __device__ __forceinline__ void await_operand(int step) const {
    if constexpr (Layout::kClustered) mbarrier_wait(&shared.signals[kOperandSignal], step % 2);
    else barrier_sync(kOperandReady, kThreads);
  }

  // The 16 passes of a panel, as straight code for kLive rows and kWidth columns on chip. Only two
  // columns of the right operand matter, so only eight lanes load it.
  template <int kLive, int kWidth>
  __device__ __forceinline__ void run_passes() const {
    constexpr int kChains = kLive > 2 ? 1 : 4 / kLive;  // Independent sums hide the mma latency.
    constexpr int kPairs = kWidth / 2, kAhead = kLive > 2 ? 2 : 4 / kLive;
    const uint4* operands = reinterpret_cast<uint4*>(shared.operands()) + lane;
    uint4 loaded[kAhead] = {};

#pragma unroll 1
    for (int step = 0; step < kTile; ++step) {
      float sums[kLive][kChains][4] = {};
      const auto load_operand = [&](int i, int pair) {
        if (lane < 8) loaded[i % kAhead] = operands[pair * 8];
      };
      const auto add = [&](int i, int odd, int row, const Tile& tile) {
        const uint4 b = loaded[i % kAhead];
        mma_m16n8k16(sums[row][(2 * i + odd) % kChains], tile.words, odd ? b.z : b.x, odd ? b.w : b.y);
      };
      // Taking pairs from both ends in turn keeps the tensor cores and shared memory busy together.
      const auto pair_at = [](int i) { return i % 2 ? kPairs - 1 - i / 2 : i / 2; };

      await_operand(step);
#pragma unroll
      for (int i = 0; i < kAhead && i < kPairs; ++i) load_operand(i, pair_at(i));
#pragma unroll
      for (int i = 0; i < kPairs; ++i) {
#pragma unroll
        for (int odd = 0; odd < 2; ++odd)
#pragma unroll
          for (int row = 0; row < kLive; ++row) add(i, odd, row, get(row, 2 * pair_at(i) + odd));
        if (i + kAhead < kPairs) load_operand(i, pair_at(i + kAhead));
      }
      if constexpr (Layout::kClustered && kWidth == kColumns) {
#pragma unroll 1
        for (int column = kColumns; column < share.size; column += 4) {
          Tile tiles[4][kLive];
#pragma unroll
          for (int q = 0; q < 4; ++q)
#pragma unroll
            for (int row = 0; row < kLive; ++row) tiles[q][row] = far_tile(row, column + q);
          load_operand(0, column / 2), load_operand(1, column / 2 + 1);
#pragma unroll
          for (int q = 0; q < 4; ++q)
#pragma unroll
            for (int row = 0; row < kLive; ++row) add(q / 2, q % 2, row, tiles[q][row]);
        }
      }

#pragma unroll
      for (int row = 0; row < kLive; ++row) {
        float (&sum)[4] = sums[row][0];
#pragma unroll
        for (int i = 4; i < 4 * kChains; ++i) sum[i % 4] += sums[row][i / 4][i % 4];
        if (lane % 4 == 0)
          shared.results[row / 2][warp / 2][lane / 4][row % 2 * 2 + warp % 2] =
              make_float4(sum[0], sum[1], sum[2], sum[3]);
      }
      barrier_arrive(kPassDone, kThreads);
    }
  }

  __device__ __forceinline__ void run_panel(int live) const {
    if (live == 0) {
      for (int step = 0; step < kTile; ++step) await_operand(step), barrier_arrive(kPassDone, kThreads);
      return;
    }
    constexpr int kGrain = Layout::kGrain;
    with_constant<1, kColumns / kGrain>(ceil_div(share.size, kGrain), [&](auto grains) {
      constexpr int kWidth = decltype(grains)::value * kGrain;
      // A lone block has as many rows as columns; a cluster has at least two blocks.
      constexpr int kMost = Layout::kClustered ? (kWidth > 16 ? kRows : 1) : ceil_div(kWidth, 8);
      constexpr int kLeast = kMost > 1 ? kMost - 1 : 1;
      with_constant<kLeast, kMost>(live, [&](auto rows) { run_passes<decltype(rows)::value, kWidth>(); });
    });
  }

  // The panel's pairs for a row, swapped and negated.
  __device__ __forceinline__ void load_left(Tile (&left)[2], int row) const {
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      ldmatrix(left[k].words, smem_address(shared.panel[row * kMatrixWarps + warp][2 * k]) + lane * 16);
#pragma unroll
      for (uint32_t& word : left[k].words) word = __byte_perm(word, 0, 0x1032) ^ 0x80008000u;
    }
  }

  // Updates a column of tiles in kCount rows. `right` addresses the panel's tile for that column.
  template <int kCount>
  __device__ __forceinline__ void update_tiles(Tile (&tiles)[kCount], const Tile (&left)[kCount][2],
                                               uint32_t right) const {
    Tile b[2];
    ldmatrix(b[0].words, right);
    ldmatrix(b[1].words, right + kTileBytes);
#pragma unroll
    for (int i = 0; i < 2 * kCount; ++i) {
      uint32_t* words = tiles[i / 2].words + i % 2 * 2;
      const float2 top = unpack_half2(words[0]), bottom = unpack_half2(words[1]);
      float c[4] = {top.x, top.y, bottom.x, bottom.y};
#pragma unroll
      for (int k = 0; k < 2; ++k)
        mma_m16n8k16(c, left[i / 2][k].words, b[k].words[i % 2 * 2], b[k].words[i % 2 * 2 + 1]);
      words[0] = pack_half2(c[0], c[1]), words[1] = pack_half2(c[2], c[3]);
    }
  }

  // Updates kCount rows from kFirst on. Dead columns go along up to a multiple of four: they only
  // have to stay finite. In a cluster every warp passes one barrier for each window of the panel.
  template <int kFirst, int kCount>
  __device__ __forceinline__ void update_rows() {
    const auto right = [&](int column) {
      const uint32_t tile = Layout::kClustered
                                ? smem_address(shared.windows) + column % (2 * kWindow) * sizeof(PanelTile)
                                : smem_address(shared.panel) + column * sizeof(PanelTile);
      return tile + crosswise_offset(lane);
    };
    const auto await_window = [](int column) {
      if (Layout::kClustered && column > 0 && column % kWindow == 0) barrier_sync(kPanelReady, kThreads);
    };
    Tile left[kCount][2];
#pragma unroll
    for (int i = 0; i < kCount; ++i) load_left(left[i], kFirst + i);

#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
      if (column % 4 == 0 && column >= share.size) return;
      if (Layout::place(kFirst + kCount - 1, column).kind == Place::kMirrored) return;
      await_window(column);
      Tile tiles[kCount] = {};
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        if (Layout::place(kFirst + i, column).kind != Place::kMirrored) tiles[i] = get(kFirst + i, column);
      update_tiles(tiles, left, right(column));
#pragma unroll
      for (int i = 0; i < kCount; ++i) put(kFirst + i, column, tiles[i]);
    }
    if constexpr (Layout::kClustered) {
      constexpr int kBatch = 4 / kCount;
#pragma unroll 1
      for (int column = kColumns; column < share.size; column += kBatch) {
        Tile tiles[kBatch][kCount];
#pragma unroll
        for (int i = 0; i < 4; ++i) tiles[i / kCount][i % kCount] = far_tile(i % kCount, column + i / kCount);
        await_window(column);
#pragma unroll
        for (int q = 0; q < kBatch; ++q) update_tiles(tiles[q], left, right(column) + q * sizeof(PanelTile));
#pragma unroll
        for (int i = 0; i < 4; ++i) far_tile(i % kCount, column + i / kCount) = tiles[i / kCount][i % kCount];
      }
    }
  }

  template <int kFirst = 0>
  __device__ __forceinline__ void update(int live) {
    if constexpr (kFirst + 1 < kRows) {
      if (live >= kFirst + 2) update_rows<kFirst, 2>();
    }
    if (live == kFirst + 1) update_rows<kFirst, 1>();
    if constexpr (kFirst + 2 < kRows) update<kFirst + 2>(live);
  }

  __device__ __forceinline__ void run() {
    while (share.size > share.size_left) {
      run_panel(live_rows());
      --share.size;
      barrier_sync(kPanelReady, kThreads);
      const int live = live_rows();
      update(live);
      if (Layout::kClustered && live == 0)
        for (int column = kWindow; column < share.size; column += kWindow)
          barrier_sync(kPanelReady, kThreads);
    }
    await_operand(0);
  }

  // Converts this warp's rows. What belongs in registers goes by way of global memory, because
  // this loop is too long to unroll.
  template <bool kAlignedPairs>
  __device__ __forceinline__ void read_input(const InputMatrix& input) const {
    constexpr int kBatch = Layout::kResident > 1 ? 2 : 8;
    const int end = round_up(share.size, 4);
    for (int row = 0, live = live_rows(); row < live; ++row) {
      const int top = share.first_row_of(share.tile_of(row * kMatrixWarps + warp));
#pragma unroll 1
      for (int first = 0; first < end; first += kBatch) {
        if (first < kColumns && Layout::place(row, first).kind == Place::kMirrored) break;
        Tile tiles[kBatch];
#pragma unroll
        for (int q = 0; q < kBatch; ++q)
          tiles[q] = input.tile<kAlignedPairs>(top, max(share.first_row_of(first + q), 0), lane);
#pragma unroll
        for (int q = 0; q < kBatch; ++q) {
          const Place place = Layout::place(row, first + q);
          if (first + q >= end) break;
          if (first + q < kColumns && place.kind == Place::kNear)
            stmatrix(near_address(place.index), tiles[q].words);
          else far_tile(row, first + q) = tiles[q];
        }
      }
    }
  }

  __device__ __forceinline__ void load(const InputMatrix& input) {
    if (input.entries && input.has_aligned_pairs()) read_input<true>(input);
    else if (input.entries) read_input<false>(input);
    const int live = live_rows(), end = round_up(share.size, 4);
    const auto fetch = [&](Place::Kind kind) {
#pragma unroll
      for (int row = 0; row < kRows; ++row)
#pragma unroll
        for (int column = 0; column < kColumns; ++column)
          if (Layout::place(row, column).kind == kind)
            put(row, column, row < live && column < end ? far_tile(row, column) : Tile{});
    };
    if (!input.entries) fetch(Place::kNear);
    fetch(Place::kHeld);
  }

  // Leaves the rest of the matrix, a multiple of four tiles, to the next launch.
  __device__ __forceinline__ void store() const {
    const int live = live_rows();
#pragma unroll
    for (int row = 0; row < kRows; ++row)
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        if (row >= live || (column % 4 == 0 && column >= share.size)) break;
        far_tile(row, column) = get(row, column);
      }
  }
};
