// The matrix warps of the blocked reduction. Each owns whole rows of tiles, multiplies them by the
// operand once a step, and subtracts V W^T + W V^T from them once a panel. Sums are in fp32.
#pragma once
#include "../common/scatter.cuh"
#include "reduce_strip.cuh"

// The order of a pass over kLive rows and kWidth columns. It takes groups of four columns from both
// ends in turn, which keeps the tensor cores and shared memory busy together.
template <int kLive, int kWidth>
struct PassOrder {
  static constexpr int kGroups = ceil_div(kWidth, 4), kItems = kLive * kWidth;
  static constexpr int kMissing = kGroups * 4 - kWidth;  // From the last group, which goes first.

  static __host__ __device__ constexpr int group_at(int turn) {
    return turn % 2 ? turn / 2 : kGroups - 1 - turn / 2;
  }
  static __host__ __device__ constexpr int turn(int item) { return (item / kLive + kMissing) / 4; }
  static __host__ __device__ constexpr int row(int item) { return item % kLive; }
  static __host__ __device__ constexpr int column(int item) {
    return 4 * group_at(turn(item)) + 3 - (item / kLive + kMissing) % 4;
  }
};

template <class Layout>
struct MatrixWarp {
  static constexpr int kBlocks = Layout::kBlocks;
  static constexpr bool kClustered = kBlocks > 1;
  static constexpr int kRows = Layout::kRows, kColumns = Layout::kColumns,
                       kWindow = Layout::kWindow;
  static constexpr bool kHasFarColumns = Layout::kSize > kColumns;
  static constexpr int kNearPitch = kMatrixWarps * kTileBytes;

  BlockedShared<Layout>& shared;
  BlockShare<Layout> share;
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
    for (int row = 0; row < kRows; ++row)
      rows += share.tile_of(row * kMatrixWarps + warp) < share.size;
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

  __device__ __forceinline__ void await_operand(int step) const {
    if constexpr (kClustered)
      mbarrier_wait(&shared.signals[kOperandSignal], step % 2);
    else
      meet_block(kOperandReady);
  }

  // The 16 passes of a panel, as straight code for kLive rows and kWidth columns on chip.
  //
  // Loads from shared memory set the pace, so one load gives the operand for four columns of tiles:
  // lanes 8q to 8q + 7 have the one for column q, whose results land in lane q of each quad. Where
  // columns share an accumulator, the lanes of each stand aside with zeros for the others.
  template <int kLive, int kWidth>
  __device__ __forceinline__ void run_passes() const {
    using Order = PassOrder<kLive, kWidth>;
    constexpr int kChains = kLive > 2 ? 1 : kLive == 1 && Layout::kResident == 1 ? 4 : 2;
    const uint2* operands = reinterpret_cast<uint2*>(shared.operands) + lane;
    float* results = &shared.results[0][warp / 2][lane / 4][warp % 2].x;
    constexpr int kPairPitch = sizeof(shared.results[0]) / sizeof(float);
    const bool has_head_column = lane % 4 == (share.size - 1) % 4;

#pragma unroll 1
    for (int step = 0; step < kTile; ++step) {
      float sums[kLive][kChains][4] = {};
      const auto add = [&](int row, int column, const Tile& tile, uint2 b) {
        const bool takes_part = kChains == 4 || lane / (8 * kChains) == column % 4 / kChains;
        mma_m16n8k16(sums[row][column % kChains], tile.words, takes_part ? b.x : 0u,
                     takes_part ? b.y : 0u);
      };
      const auto load_tile = [&](int item) { return get(Order::row(item), Order::column(item)); };
      Prefetched<Order::kItems, Layout::kResident == 1 ? 4 : 2> tiles;
      tiles.start(load_tile);
      await_operand(step);

      uint2 b, next_b = operands[32 * Order::group_at(0)];
#pragma unroll
      for (int item = 0; item < Order::kItems; ++item) {
        const int turn = Order::turn(item);
        if (item == 0 || turn != Order::turn(item - 1)) {
          b = next_b;
          if (turn + 1 < Order::kGroups) next_b = operands[32 * Order::group_at(turn + 1)];
        }
        add(Order::row(item), Order::column(item), tiles.take(item, load_tile), b);
      }

      if constexpr (kHasFarColumns && kWidth == kColumns) {
        // A load is issued as soon as its registers are free, to keep L2 busy.
        constexpr int kAhead = 8, kRound = kAhead / kLive;
        const int end = round_up(share.size, 4);
        const auto fetch = [&](int first, int item) {
          const int column = first + item / kLive;
          return column < end ? load_from_l2(far_tile(item % kLive, column)) : Tile{};
        };
        Tile ring[kAhead];
        if (end > kColumns) {
#pragma unroll
          for (int item = 0; item < kAhead; ++item) ring[item] = fetch(kColumns, item);
#pragma unroll 1
          for (int first = kColumns; first < end; first += kRound)
#pragma unroll
            for (int item = 0; item < kAhead; ++item) {
              if (item % (4 * kLive) == 0) b = operands[8 * min(first + item / kLive, end - 4)];
              add(item % kLive, item / kLive, ring[item], b);
              ring[item] = fetch(first, item + kAhead);
            }
        }
      }

#pragma unroll
      for (int row = 0; row < kLive; ++row)
#pragma unroll
        for (int i = 4; i < 4 * kChains; ++i)
          if (lane % kChains == i / 4) sums[row][0][i % 4] = sums[row][i / 4][i % 4];
      float products[2 * kLive];
#pragma unroll
      for (int i = 0; i < 2 * kLive; ++i) products[i] = sums[i / 2][0][i % 2 * 2];
      scatter_sums<4, 2 * kLive>(products, lane);
#pragma unroll
      for (int i = 0; i < 2 * kLive; ++i)
        if (has_head_column)
          results[i / 4 * kPairPitch + i / 2 % 2 * 8 + i % 2 * 2 + 1] =
              sums[i / 2][0][i % 2 * 2 + 1];
#pragma unroll
      for (int i = 0; 2 * i < kLive; ++i)
        if (2 * i + lane % 4 / 2 < kLive)
          results[i * kPairPitch + lane % 4 / 2 * 8 + lane % 2 * 2] = products[i];
      meet_block(kPassDone);
    }
  }

  __device__ __forceinline__ void run_panel(int live) const {
    if (live == 0) {
      for (int step = 0; step < kTile; ++step) await_operand(step), meet_block(kPassDone);
      return;
    }
    constexpr int kGrain = Layout::kGrain;
    with_constant<(Layout::kSizeLeft < kColumns ? Layout::kSizeLeft / kGrain + 1
                                                : kColumns / kGrain),
                  kColumns / kGrain>(ceil_div(share.size, kGrain), [&](auto grains) {
      constexpr int kWidth = decltype(grains)::value * kGrain;
      constexpr int kMost = kWidth == kColumns ? kRows : ceil_div(kWidth, kBlocks * kMatrixWarps);
      constexpr int kLeast = kMost > 1 ? kMost - 1 : 1;
      with_constant<kLeast, kMost>(live,
                                   [&](auto rows) { run_passes<decltype(rows)::value, kWidth>(); });
    });
  }

  // The panel's pairs for a row, swapped and negated.
  __device__ __forceinline__ void load_left(Tile (&left)[2], int row) const {
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      ldmatrix(left[k].words,
               smem_address(shared.panel[row * kMatrixWarps + warp][2 * k]) + lane * 16);
#pragma unroll
      for (uint32_t& word : left[k].words) word = swapped_and_negated(word);
    }
  }

  // Fetches the panel's rows for a strip. In a cluster every warp passes a barrier for each window.
  __device__ __forceinline__ void load_right(uint32_t (&right)[4], unsigned strip) const {
    const uint32_t offset = lane / 8 * 256 + lane % 8 * 16 + strip % 2 * 128;
    if constexpr (kClustered) {
      if (strip > 0 && strip % (2 * kWindow) == 0) meet_block(kPanelReady);
      ldmatrix(right, smem_address(shared.windows) + strip / 2 % (2 * kWindow) * sizeof(PanelTile) +
                          offset);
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
        if (place.kind == Place::kHeld)
          strip.words[i][k] = held[place.index].words[index % 2 * 2 + k];
        if (place.kind == Place::kFar)
          strip.words[i][k] = far_tile(kFirst + i, index / 2).words[index % 2 * 2 + k];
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
        if (place.kind == Place::kFar)
          far_tile(kFirst + i, index / 2).words[index % 2 * 2 + k] = result[k];
      }
    }
  }

  // Updates kCount rows from kFirst on, four columns at a time; dead columns that go along only
  // have to stay finite. One stage's loads, another's products and a third's stores overlap.
  template <int kFirst, int kCount>
  __device__ __forceinline__ void update_rows() {
    constexpr int kStage = Layout::kResident > 1 ? 1 : 2 / kCount, kStrips = 8;
    Tile left[kCount][2];
#pragma unroll
    for (int i = 0; i < kCount; ++i) load_left(left[i], kFirst + i);

#pragma unroll
    for (int column = 0; column < kColumns; column += 4) {
      if ((column >= Layout::kSizeLeft && column >= share.size) ||
          Layout::place(kFirst + kCount - 1, column).kind == Place::kMirrored)
        continue;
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
        for (int i = 0; i < 4; ++i)
          tiles[i / kCount][i % kCount] = load_from_l2(far_tile(i % kCount, column + i / kCount));
        scheduling_fence();
#pragma unroll
        for (int s = 0; s < 2 * kBatch; ++s) {
          Strip<kCount> strip;
          load_right(strip.right, 2 * (column & -kBatch) + s);
          strip.update(tiles[s / 2], s % 2, left);
        }
#pragma unroll
        for (int i = 0; i < 4; ++i)
          far_tile(i % kCount, column + i / kCount) = tiles[i / kCount][i % kCount];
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
    while (true) {
      // Mirrored tiles are read before the wait for the operand, and by store().
      if (!kClustered) meet_block(kMatrixReady);
      if (share.size == share.size_left) break;
      run_panel(live_rows());
      --share.size;
      meet_block(kPanelReady);
      const int live = live_rows();
      update(live);
      if constexpr (kClustered) {
        for (int column = kWindow; live == 0 && column < share.size; column += kWindow)
          meet_block(kPanelReady);
      }
    }
    if (kClustered) await_operand(0);  // No block leaves while stores to it are on their way.
  }

  // Shared memory is filled first, while the registers are free to have many loads under way.
  __device__ __forceinline__ void load() {
    const int live = live_rows(), end = round_up(share.size, 4);
    const auto fetch = [&](int row, int column) {
      return row < live && column < end ? far_tile(row, column) : Tile{};
    };
    constexpr int kBatch = Layout::kHeld < 32 ? Layout::kHeld : 32;
#pragma unroll
    for (int row = kRows - 1; row >= 0; --row)
#pragma unroll
      for (int first = 0; first < kColumns; first += kBatch) {
        Tile tiles[kBatch];
#pragma unroll
        for (int i = 0; i < 2 * kBatch; ++i) {
          const int column = first + i % kBatch;
          if (column >= kColumns || Layout::place(row, column).kind != Place::kNear) continue;
          if (i < kBatch)
            tiles[i] = fetch(row, column);
          else
            stmatrix(near_address(Layout::place(row, column).index), tiles[i - kBatch].words);
        }
      }
#pragma unroll
    for (int row = 0; row < kRows; ++row)
#pragma unroll
      for (int column = 0; column < kColumns; ++column)
        if (Layout::place(row, column).kind == Place::kHeld)
          held[Layout::place(row, column).index] = fetch(row, column);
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
