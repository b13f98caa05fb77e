// The matrix warps of the blocked reduction. Each owns whole rows of tiles, multiplies them by the
// operand once a step, and subtracts V W^T + W V^T from them once a panel. Sums are in fp32.
#pragma once
#include "reduce_input.cuh"

// The order of a pass over kLive rows and kWidth columns. It takes pairs of columns from both ends
// in turn, which keeps the tensor cores and shared memory busy together.
template <int kLive, int kWidth>
struct PassOrder {
  static constexpr int kPairs = kWidth / 2, kItems = kLive * kWidth;

  static __host__ __device__ constexpr int pair_at(int i) { return i % 2 ? kPairs - 1 - i / 2 : i / 2; }
  static __host__ __device__ constexpr int row(int item) { return item % kLive; }
  static __host__ __device__ constexpr int column(int item) {
    return 2 * pair_at(item / (2 * kLive)) + item / kLive % 2;
  }
};

template <class Layout>
struct MatrixWarp {
  static constexpr int kRows = Layout::kRows, kColumns = Layout::kColumns, kWindow = Layout::kWindow;
  static constexpr bool kHasFarColumns = kRows * kMatrixWarps * Layout::kBlocks > kColumns;
  static constexpr int kStageStrips = 2;
  static constexpr int kNearPitch = kMatrixWarps * kTileBytes;

  BlockedShared<Layout>& shared;
  BlockShare share;
  int warp, lane;
  Tile* far;      // This lane's first tile in global memory, which has room for all of them.
  int far_pitch;  // Between this warp's rows there.
  Tile (&held)[Layout::kHeld];  // As a member, the array would keep the others out of registers.
  // This lane's addresses in shared memory.
  const uint32_t near = pinned(smem_address(&shared.near[0][warp][lane]));
  const uint32_t mirror = pinned(smem_address(shared.near[warp]) + crosswise_offset(lane));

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
    return near + index * kNearPitch;
  }

  __device__ __forceinline__ Tile get(int row, int column) const {
    const Place place = Layout::place(row, column);
    if (place.kind == Place::kHeld) return held[place.index];
    if (place.kind == Place::kFar) return far_tile(row, column);
    Tile tile;
    if (place.kind == Place::kNear) {
      ldmatrix(tile.words, near_address(place.index));
    } else {
      ldmatrix_trans(tile.words, mirror + place.index * kNearPitch + column % 8 * kTileBytes);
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
    using Order = PassOrder<kLive, kWidth>;
    constexpr int kChains = kLive > 2 ? 1 : kLive == 1 && kWidth > 16 ? 4 : 2;  // Independent sums hide the mma latency.
    constexpr int kOperandsAhead = kLive == 1 && Layout::kResident == 1 ? 3 : 2;
    const uint4* operands = reinterpret_cast<uint4*>(shared.operands()) + lane;
    uint4 loaded[kOperandsAhead] = {};

#pragma unroll 1
    for (int step = 0; step < kTile; ++step) {
      float sums[kLive][kChains][4] = {};
      Prefetched<Order::kItems, Layout::kResident == 1 ? 4 : 2> tiles;
      const auto load_tile = [&](int item) { return get(Order::row(item), Order::column(item)); };
      const auto load_operand = [&](int i, int pair) {
        if (lane < 8) loaded[i % kOperandsAhead] = operands[pair * 8];
      };
      const auto add = [&](int item, const Tile& tile, int chains) {
        const uint4 b = loaded[item / (2 * kLive) % kOperandsAhead];
        const bool odd = item / kLive % 2;
        mma_m16n8k16(sums[item % kLive][item / kLive % chains], tile.words, odd ? b.z : b.x, odd ? b.w : b.y);
      };

      tiles.start(load_tile);
      await_operand(step);
#pragma unroll
      for (int i = 0; i < kOperandsAhead && i < Order::kPairs; ++i) load_operand(i, Order::pair_at(i));
#pragma unroll
      for (int item = 0; item < Order::kItems; ++item) {
        const int next = item / (2 * kLive) + kOperandsAhead;
        add(item, tiles.take(item, load_tile), kChains);
        if ((item + 1) % (2 * kLive) == 0 && next < Order::kPairs) load_operand(next, Order::pair_at(next));
      }
#pragma unroll
      for (int row = 0; row < kLive; ++row)
#pragma unroll
        for (int i = 4; i < 4 * kChains; ++i) sums[row][0][i % 4] += sums[row][i / 4][i % 4];
      if constexpr (kHasFarColumns && kWidth == kColumns) {
        const auto add_far = [&](int first, auto count) {
          Tile batch[decltype(count)::value];
#pragma unroll
          for (int item = 0; item < count; ++item) batch[item] = far_tile(item % kLive, first + item / kLive);
          scheduling_fence();
#pragma unroll
          for (int item = 0; item < count; ++item) {
            if (item % (2 * kLive) == 0) load_operand(item / (2 * kLive), (first + item / kLive) / 2);
            add(item, batch[item], 1);
          }
        };
        constexpr int kBatch = Layout::kBlocks > 8 ? 8 : 4, kBatchColumns = kBatch / kLive;
        int first = kColumns;
#pragma unroll 1
        for (; first + (kBatchColumns > 4 ? 4 : 0) < share.size; first += kBatchColumns) add_far(first, std::integral_constant<int, kBatch>{});
        if (kBatchColumns > 4 && first < share.size) add_far(first, std::integral_constant<int, 4>{});
      }

#pragma unroll
      for (int row = 0; row < kLive; ++row) {
        const float (&sum)[4] = sums[row][0];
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

  // Eight columns of kCount rows of tiles on their way through the update.
  template <int kCount>
  struct Strip {
    uint32_t right[4], words[kCount][2];
    float sums[kCount][4];

    __device__ __forceinline__ void multiply(const Tile (&left)[kCount][2]) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const float2 top = unpack_half2(words[i][0]), bottom = unpack_half2(words[i][1]);
        sums[i][0] = top.x, sums[i][1] = top.y, sums[i][2] = bottom.x, sums[i][3] = bottom.y;
#pragma unroll
        for (int k = 0; k < 2; ++k) mma_m16n8k16(sums[i], left[i][k].words, right[2 * k], right[2 * k + 1]);
      }
    }
    __device__ __forceinline__ uint32_t result(int i, int word) const {
      return pack_half2(sums[i][2 * word], sums[i][2 * word + 1]);
    }
  };

  // Fetches the panel's rows for a strip. In a cluster every warp passes a barrier for each window.
  __device__ __forceinline__ void load_right(uint32_t (&right)[4], unsigned strip) const {
    const uint32_t offset = lane / 8 * 256 + lane % 8 * 16 + strip % 2 * 128;
    if constexpr (Layout::kClustered) {
      if (strip > 0 && strip % (2 * kWindow) == 0) barrier_sync(kPanelReady, kThreads);
      ldmatrix(right, smem_address(shared.windows) + strip / 2 % (2 * kWindow) * sizeof(PanelTile) + offset);
    } else {
      ldmatrix(right, smem_address(shared.panel) + strip / 2 * sizeof(PanelTile) + offset);
    }
  }

  template <int kFirst, int kCount>
  __device__ __forceinline__ void load_strip(Strip<kCount>& strip, int index) const {
    load_right(strip.right, index);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Place place = Layout::place(kFirst + i, index / 2);
      if (place.kind == Place::kNear) {
        ldmatrix(strip.words[i], near_address(place.index) + index % 2 * 256);
        continue;
      }
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        strip.words[i][k] = 0;
        if (place.kind == Place::kHeld) strip.words[i][k] = held[place.index].words[index % 2 * 2 + k];
        if (place.kind == Place::kFar) strip.words[i][k] = far_tile(kFirst + i, index / 2).words[index % 2 * 2 + k];
      }
    }
  }

  template <int kFirst, int kCount>
  __device__ __forceinline__ void store_strip(const Strip<kCount>& strip, int index) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Place place = Layout::place(kFirst + i, index / 2);
      const uint32_t result[] = {strip.result(i, 0), strip.result(i, 1)};
      if (place.kind == Place::kNear) stmatrix(near_address(place.index) + index % 2 * 256, result);
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        if (place.kind == Place::kHeld) held[place.index].words[index % 2 * 2 + k] = result[k];
        if (place.kind == Place::kFar) far_tile(kFirst + i, index / 2).words[index % 2 * 2 + k] = result[k];
      }
    }
  }

  // Updates kCount rows from kFirst on, four columns at a time; dead columns that go along only
  // have to stay finite. One stage's loads, another's products and a third's stores overlap.
  template <int kFirst, int kCount>
  __device__ __forceinline__ void update_rows() {
    constexpr int kStage = Layout::kResident > 1 ? 1 : kStageStrips / kCount, kStrips = 8;
    Tile left[kCount][2];
#pragma unroll
    for (int i = 0; i < kCount; ++i) load_left(left[i], kFirst + i);

#pragma unroll
    for (int column = 0; column < kColumns; column += 4) {
      if (column >= share.size || Layout::place(kFirst + kCount - 1, column).kind == Place::kMirrored) continue;
      Strip<kCount> strips[kStage];
#pragma unroll
      for (int s = 0; s < kStage; ++s) load_strip<kFirst>(strips[s], 2 * column + s);
#pragma unroll
      for (int now = 0; now < kStrips; now += kStage) {
#pragma unroll
        for (int s = 0; s < kStage; ++s) strips[s].multiply(left);
#pragma unroll
        for (int s = 0; s < kStage; ++s)
          if (now + kStage < kStrips) load_strip<kFirst>(strips[s], 2 * column + now + kStage + s);
        if (now + kStage < kStrips) scheduling_fence();
#pragma unroll
        for (int s = 0; s < kStage; ++s) store_strip<kFirst>(strips[s], 2 * column + now + s);
      }
    }
    if constexpr (kHasFarColumns) {
      constexpr int kBatch = 4 / kCount;
#pragma unroll 1
      for (int column = kColumns; column < share.size; column += kBatch) {
        Tile tiles[kBatch][kCount];
#pragma unroll
        for (int i = 0; i < 4; ++i) tiles[i / kCount][i % kCount] = far_tile(i % kCount, column + i / kCount);
        scheduling_fence();
#pragma unroll
        for (int s = 0; s < 2 * kBatch; ++s) {
          Strip<kCount> strip;
          load_right(strip.right, 2 * (column & -kBatch) + s);
#pragma unroll
          for (int i = 0; i < 2 * kCount; ++i) strip.words[i / 2][i % 2] = tiles[s / 2][i / 2].words[s % 2 * 2 + i % 2];
          strip.multiply(left);
#pragma unroll
          for (int i = 0; i < 2 * kCount; ++i) tiles[s / 2][i / 2].words[s % 2 * 2 + i % 2] = strip.result(i / 2, i % 2);
        }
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
      // A pass starts to load tiles, mirrored ones too, before it waits for the operand.
      if (!Layout::kClustered) barrier_sync(kMatrixWarpsMeet, 32 * kMatrixWarps);
      run_panel(live_rows());
      --share.size;
      barrier_sync(kPanelReady, kThreads);
      const int live = live_rows();
      update(live);
      if constexpr (Layout::kClustered) {
        for (int column = kWindow; live == 0 && column < share.size; column += kWindow)
          barrier_sync(kPanelReady, kThreads);
      }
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
      for (int column = 0; column < kColumns; ++column)
        if (row < live && column / 4 * 4 < share.size) far_tile(row, column) = get(row, column);
  }
};
