// The arithmetic of a task, by four warps. Each keeps 16 rows of the task's tiles in accumulators
// from the first load to the last store.
//
// A tile C first takes the products of all finished tiles to its left. It is then solved against the
// diagonal tile 16 columns at a time: X = C W₁ᵀ with the inverse W₁ of a 16 x 16 diagonal block, and
// the columns to the right take X's product with the blocks under it. A diagonal tile is factored by
// the same step, the warps taking turns to factor their own diagonal block.
//
// The solve always has split operands. Its result is rounded to kParts parts, and the rounded value
// is both what later products use and what L holds, so those products add no error of their own.
#pragma once
#include "tile_feeder.cuh"
#include "tile_io.cuh"

constexpr int kWorkers = 32 * kTileBlocks;

// Inverses are stored times minus this, which keeps their low parts clear of underflow.
constexpr float kInverseScale = 2 << kLevelExponent;

// With one part, a solve with the factor errs by about 2e-4 over the smallest ratio of a pivot to
// its diagonal entry. A matrix with a ratio under this is done again with two parts.
constexpr float kSmallPivot = 1.0f / 32;

// Named barriers, one of each kind for a column of blocks.
constexpr int kLeftBarrier = 1, kInverseBarrier = 5, kBelowBarrier = 8;

template <int kParts, bool kAligned>
class Worker {
  using Operand = Fragment<kParts>;
  using Rows = BlockRow<kAligned>;
  static constexpr int kLast = kTileBlocks - 1, kOperandWords = kParts * kPlane;

  // After the packet, a slot holds the pivots' scratch, and at its end the warps' blocks of the tile
  // left of the diagonal. The two overlap only where every warp has finished reading.
  static constexpr int kScratchStart = kPacketPlanes<kParts> * kPlane;
  static constexpr int kExchangeStart = kSlotPlanes * kPlane - kTileBlocks * kLast * kOperandWords;
  static_assert(kScratchStart + kTileBlocks * kPivotScratchFloats / 4 <=
                kExchangeStart + 2 * kLast * kOperandWords);

 public:
  __device__ __forceinline__ Worker(const Panel& panel, Mailbox& box, int warp)
      : panel_(panel), box_(box), warp_(warp) {}

  __device__ __forceinline__ void run() {
    for (;;) {
      mbarrier_wait(&box_.posted, phases_.task());
      task_ = box_.task;
      if (task_.matrix < 0) return;
      if (task_.diagonal) diagonal_task();
      else pair_task();
      phases_.next_task(task_);
    }
  }

 private:
  __device__ __forceinline__ Rows rows(int tile_row, int tile_column) const {
    return Rows(panel_, task_.matrix, tile_row, tile_column, warp_);
  }
  __device__ __forceinline__ uint4* slot() const { return box_.slot(phases_.slot) + lane_index(); }

  // Calls step(planes) for each 16 finished columns. `planes` starts at the four blocks of the
  // slot's first tile; those of the others follow kChunkPlanes apart.
  template <class Step>
  __device__ __forceinline__ void for_history(Step step) {
    const PlaneReader ring(smem_address(box_.slot(0)));
    for (int chunks = (task_.wave - 1) * kParts; chunks > 0; --chunks) {
      const PlaneReader planes = ring + phases_.slot * kSlotPlanes;
      mbarrier_wait(&box_.full[phases_.slot], phases_.lap);
#pragma unroll
      for (int k = 0; k < kChunkPlanes; k += kTileBlocks * kParts) step(planes + k);
      warp_arrive(&box_.empty[phases_.slot]);
      phases_.next_slot(panel_.stages);
    }
  }

  static __device__ __forceinline__ Operand solve(const Fragment<2>& block, const uint4* packet,
                                                  int strip) {
    Block x = {};
    add_product(x, block, Fragment<2>::load(packet + strip_start<kParts>(strip) * kPlane));
#pragma unroll
    for (int i = 0; i < 8; ++i) x.at(i / 4, i % 4) *= 1.0f / kInverseScale;
    return to_fragment<kParts>(x);
  }

  static __device__ __forceinline__ Operand below(const uint4* packet, int row, int strip) {
    return Operand::load(packet + packet_block<kParts>(row, strip) * kPlane);
  }

  // Solves one strip of kCount tiles in the task's column.
  template <int kCount>
  __device__ __forceinline__ void solve_strip(Block (&tiles)[kCount][kTileBlocks], int strip,
                                              Operand (&x)[kCount][kTileBlocks]) {
    Fragment<2> split[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) split[i] = to_fragment<2>(tiles[i][strip]);
    mbarrier_wait(&box_.strips[strip], phases_.solve());
#pragma unroll
    for (int i = 0; i < kCount; ++i) x[i][strip] = solve(split[i], slot(), strip);
#pragma unroll
    for (int q = strip + 1; q < kTileBlocks; ++q) {
      const Operand y = below(slot(), q, strip);
#pragma unroll
      for (int i = 0; i < kCount; ++i) add_product(tiles[i][q], x[i][strip], y);
    }
  }

  // Where this lane keeps its words of a solved tile's first strip.
  __device__ __forceinline__ uint32_t* history(int tile_row) const {
    uint4* planes = panel_.history_row<kParts>(task_.matrix, tile_row) +
                    ((task_.wave - 1) * kTilePlanes<kParts> + warp_ * kParts) * kPlane;
    return reinterpret_cast<uint32_t*>(planes) + lane_index();
  }
  static constexpr int kStripWords = kTileBlocks * kParts * kPlaneBytes / sizeof(uint32_t);

  // Writes a solved tile to L, and zeros to its mirror image.
  __device__ __forceinline__ void store_tile(const Operand (&x)[kTileBlocks], int tile_row) const {
    const Rows lower = rows(tile_row, task_.wave - 1);
    Block tile[kTileBlocks];
#pragma unroll
    for (int q = 0; q < kTileBlocks; ++q) tile[q] = to_block(x[q]);
    lower.template store<false>(tile);
    rows(task_.wave - 1, tile_row).store_zeros();
    if constexpr (kParts == 1)
      if (tile_row >= panel_.width) lower.store_rounded(x);
  }

  __device__ __forceinline__ bool has_update() const { return kParts == 1 && panel_.update; }

  // Where only one row is left, it is computed twice and stored once.
  __device__ __forceinline__ void pair_task() {
    const int second = task_.pair;
    const Rows both[2] = {rows(task_.row, task_.wave - 1), rows(task_.row + second, task_.wave - 1)};
    Block tiles[2][kTileBlocks];
    both[0].load(tiles[0]), both[1].load(tiles[1]);
    both[0].level(tiles[0]), both[1].level(tiles[1]);
    if (has_update()) both[0].add_update(tiles[0]), both[1].add_update(tiles[1]);

    const int first_plane = kChunkPlanes + warp_ * kParts;
    for_history([&](const PlaneReader& planes) {
      const Operand upper = planes.left<kParts>(first_plane);
      const Operand lower = planes.left<kParts>(first_plane + second * kChunkPlanes);
#pragma unroll
      for (int q = 0; q < kTileBlocks; ++q) {
        const Operand y = planes.right<kParts>(q * kParts);
        add_product(tiles[0][q], upper, y), add_product(tiles[1][q], lower, y);
      }
    });

    Operand x[2][kTileBlocks];
    uint32_t* const kept[2] = {history(task_.row), history(task_.row + second)};
#pragma unroll
    for (int strip = 0; strip < kTileBlocks; ++strip) {
      solve_strip(tiles, strip, x);
      x[0][strip].store_words(kept[0] + strip * kStripWords);
      if (second) x[1][strip].store_words(kept[1] + strip * kStripWords);
    }
    warp_arrive(&box_.solved);
    store_tile(x[0], task_.row);
    if (second) store_tile(x[1], task_.row + 1);
  }

  // A warp's part of a diagonal tile: its diagonal block, and the `warp_` blocks left of that.
  struct Triangle {
    Block inner[kLast], own[1];
  };

  __device__ __forceinline__ void diagonal_task() {
    const Rows beside = rows(task_.row, task_.wave - 1), corner = rows(task_.row, task_.row);
    Block left[1][kTileBlocks];
    Triangle tile;
    beside.load(left[0], task_.wave > 0 ? kTileBlocks : 0);
    corner.load(tile.inner, warp_);
    tile.own[0] = corner.load_diagonal(warp_);
    corner.level(tile.inner), corner.level(tile.own, warp_);
    const float2 smallest = diagonal_entries(tile.own[0], -kSmallPivot);
    if (has_update()) corner.add_update(tile.inner), corner.add_update(tile.own, warp_);

    Operand x[1][kTileBlocks] = {}, inner[kLast] = {};
    if (task_.wave > 0) {
      beside.level(left[0]);
      if (has_update()) beside.add_update(left[0]);
      const int own_plane = kChunkPlanes + warp_ * kParts;
      for_history([&](const PlaneReader& planes) {
        const Operand row = planes.left<kParts>(own_plane);
#pragma unroll
        for (int q = 0; q < kTileBlocks; ++q)
          add_product(left[0][q], row, planes.right<kParts>(q * kParts));
#pragma unroll
        for (int q = 0; q < kLast; ++q)
          add_product(tile.inner[q], row, planes.right<kParts>(kChunkPlanes + q * kParts));
        add_product(tile.own[0], row, planes.right<kParts>(own_plane));
      });
      solve_left(left, x, tile);
    }
    const Block l = factor_triangle(tile, inner);
    warp_arrive(&box_.factored);

    const float2 root = diagonal_entries(l, 1.0f);
    if (kParts == 1 && !(root.x * root.x >= smallest.x && root.y * root.y >= smallest.y))
      request_redo();
    Block finished[kTileBlocks];
#pragma unroll
    for (int q = 0; q < kTileBlocks; ++q)
      finished[q] = q == warp_ ? l : q < kLast ? to_block(inner[q % kLast]) : Block{};
    corner.template store<true>(finished);
    if (task_.wave > 0) store_tile(x[0], task_.row);
  }

  // Solves the tile left of the diagonal, and adds its product with itself strip by strip.
  __device__ __forceinline__ void solve_left(Block (&left)[1][kTileBlocks],
                                             Operand (&x)[1][kTileBlocks], Triangle& tile) {
    uint32_t* const kept = history(task_.row);
#pragma unroll
    for (int strip = 0; strip < kTileBlocks; ++strip) {
      solve_strip(left, strip, x);
      const Operand& solved = x[0][strip];
      add_product(tile.own[0], solved, solved);
      uint4* exchange = slot() + kExchangeStart + strip * kLast * kOperandWords;
      if (warp_ < kLast) solved.store(exchange + warp_ * kOperandWords);
      solved.store_words(kept + strip * kStripWords);
      if (strip == kLast) warp_arrive(&box_.solved);
      // The first warp needs nothing from the others, and the next pivots are its own.
      if (strip == kLast && warp_ == 0) barrier_arrive(kLeftBarrier + strip, kWorkers);
      else barrier_sync(kLeftBarrier + strip, kWorkers);
#pragma unroll
      for (int q = 0; q < kLast; ++q)
        if (q < warp_) add_product(tile.inner[q], solved, Operand::load(exchange + q * kOperandWords));
    }
  }

  // Returns this warp's diagonal block of L. The packet is built over the one just used, and goes
  // out as it grows.
  __device__ __forceinline__ Block factor_triangle(Triangle& tile, Operand (&inner)[kLast]) {
    uint4* const packet = slot();
    uint4* const sent = panel_.packet<kParts>(task_.matrix, task_.wave) + lane_index();
    const bool is_needed = task_.row + 1 < panel_.rows();
    const auto send = [&](const auto& fragment, int plane) {
#pragma unroll
      for (int part = 0; part < int(sizeof fragment / sizeof(uint4)); ++part)
        if (is_needed) store_relaxed(sent + (plane + part) * kPlane, fragment.lane_words(part));
    };

#pragma unroll
    for (int strip = 0; strip < kLast; ++strip) {
      if (strip >= warp_) break;
      const Fragment<2> split = to_fragment<2>(tile.inner[strip]);
      barrier_sync(kInverseBarrier + strip, 32 * (kTileBlocks - strip));
      const Operand solved = inner[strip] = solve(split, packet, strip);
      add_product(tile.own[0], solved, solved);
      const int plane = packet_block<kParts>(warp_, strip);
      send(solved, plane);
      if (strip + 1 == kLast) break;
      solved.store(packet + plane * kPlane);
      if (warp_ == strip + 1) barrier_arrive(kBelowBarrier + strip, 32 * (kLast - strip));
      else barrier_sync(kBelowBarrier + strip, 32 * (kLast - strip));
#pragma unroll
      for (int q = strip + 1; q < kLast; ++q)
        if (q < warp_) add_product(tile.inner[q], solved, below(packet, q, strip));
    }

    float* scratch = reinterpret_cast<float*>(box_.slot(phases_.slot) + kScratchStart) +
                     warp_ * kScratchFloats;
#pragma unroll
    for (int i = 0; i < 8; ++i) tile.own[0].at(i / 4, i % 4) = -tile.own[0].at(i / 4, i % 4);
    return factor_and_invert(tile.own[0], -kInverseScale, scratch, box_.identity, [&](const Block& w) {
      const auto inverse = to_fragment<2>(w);
      const int plane = strip_start<kParts>(warp_);
      if (warp_ < kLast) {
        inverse.store(packet + plane * kPlane);
        barrier_arrive(kInverseBarrier + warp_, 32 * (kTileBlocks - warp_));
      }
      send(inverse, plane);
    });
  }

  // The block's diagonal entries in this lane's two rows, times `factor`; zeros in other lanes.
  static __device__ __forceinline__ float2 diagonal_entries(const Block& b, float factor) {
    const int ahead = lane_row() - lane_column();
    if (ahead == 0) return make_float2(b.at(0, 0) * factor, b.at(1, 1) * factor);
    if (ahead == 2) return make_float2(b.at(0, 2) * factor, b.at(1, 3) * factor);
    return make_float2(0.0f, 0.0f);
  }

  __device__ __forceinline__ void request_redo() const {
    if (!atomicExch(panel_.redo + 1 + panel_.batch + task_.matrix, 1))
      panel_.redo[1 + atomicAdd(panel_.redo, 1)] = task_.matrix;
  }

  const Panel& panel_;
  Mailbox& box_;
  const int warp_;
  Phases phases_;
  Task task_;
};
