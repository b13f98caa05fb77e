// The arithmetic of a task, by four warps. Each keeps 16 rows of the task's tiles in accumulators
// from the first load to the last store.
//
// A tile C first takes the products of all finished tiles to its left. It is then solved against the
// diagonal tile 16 columns at a time: X = C W₁ᵀ with the inverse W₁ of a 16 x 16 diagonal block, and
// the columns to the right take X's product with the blocks under it.
//
// A diagonal tile is factored 16 columns at a time too. Every warp from the diagonal block down
// eliminates that block for itself, and so solves its own rows by substitution, without waiting for
// an inverse. The warp that holds the block solves the identity instead, which gives W₁.
//
// A product with W₁ always has split operands. X is rounded to kParts parts, and the rounded value
// is both what later products use and what L holds, so those products add no error of their own.
#pragma once
#include "../common/registers.cuh"
#include "tile_feeder.cuh"

constexpr int kWorkers = 32 * kTileBlocks;

// With one part, a solve with the factor errs by about 2e-4 over the smallest ratio of a pivot to
// its diagonal entry. The squared norm of a row of a block's inverse, times the diagonal entry, is at
// least the reciprocal of that ratio, and also grows along a chain of strongly coupled rows. A matrix
// in which it passes this limit is done again with two parts.
constexpr float kGrowthLimit = 24.0f;

// A product with an inverse is no stable solve. With two parts it is refined once, unless the
// inverse's entries all lie under this: 4 for a unit diagonal.
constexpr float kRefineFrom = 4.0f / (1 << kLevelExponent);

// A team's named barriers: of each kind one for each strip, as fewer and fewer warps take part.
constexpr int kStagedBarrier = 1, kSolvedBarrier = 5, kTeamBarriers = 7;

// Where a warp stands in its block.
struct Seat {
  Mailbox& box;
  Mailbox* other_box;  // That of the other team, if the block has two.
  int team, warp;
};

template <int kParts, bool kAligned>
class Worker {
  using Operand = Fragment<kParts>;
  using Rows = BlockRow<kAligned>;
  static constexpr int kLast = kTileBlocks - 1, kStripPlanes = kTileBlocks * kParts;

  // After the packet, a slot holds the warps' blocks of the tile left of the diagonal, for two strips.
  static_assert(kPacketPlanes<kParts> + 2 * kStripPlanes <= kSlotPlanes);

 public:
  __device__ __forceinline__ Worker(const Panel& panel, const Seat& seat, Phases& phases)
      : panel_(panel), box_(seat.box), other_box_(seat.other_box), phases_(phases),
        warp_(seat.warp), barriers_(seat.team * kTeamBarriers) {}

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
  __device__ __forceinline__ SharedPlanes slot_planes() const {
    return SharedPlanes(smem_address(box_.slot(phases_.slot)));
  }
  __device__ __forceinline__ void sync_team() const {
    barrier_sync(barriers_ + kStagedBarrier, kWorkers);
  }

  // Products of the other team would double the time of an urgent task's pivots, so it waits.
  __device__ __forceinline__ void toggle_pivoting() const {
    if (other_box_ && task_.urgent && warp_ == kLast && lane_index() == 0)
      mbarrier_arrive(&box_.pivoting);
  }

  // Fills the slot with tiles that the previous wave is still writing. Each warp takes its own rows.
  __device__ __forceinline__ void poll_last_chunk() const {
    const uint4* from[3];
#pragma unroll
    for (int i = 0; i < 3; ++i)
      from[i] = panel_.history_tile<1>(task_.matrix, task_.source_row(i), task_.wave - 2) +
                warp_ * kPlane;
    const int lane = lane_index();
    // Until the last strip but one has begun to arrive, a word of each tile is enough to watch.
    const uint4* hint = (lane == 0 ? from[0] : lane == 1 ? from[1] : from[2]) + 2 * kStripPlanes * kPlane;
    while (__any_sync(kFullWarp, load_relaxed(&hint->x) == kUnwritten)) {}

    uint4 words[3][kTileBlocks];
    const auto has_come = [&](int first_strip, int end_strip) {
      uint32_t most = 0;
#pragma unroll
      for (int i = 0; i < 3 * kTileBlocks; ++i) {
        if (i / 3 < first_strip || i / 3 >= end_strip) continue;
        const uint4 v = words[i % 3][i / 3];
        most = max(max(most, v.x), max(max(v.y, v.z), v.w));
      }
      return __all_sync(kFullWarp, most != kUnwritten);
    };
    const auto read = [&](int first_strip) {
#pragma unroll
      for (int i = 0; i < 3 * kTileBlocks; ++i)
        if (i / 3 >= first_strip)
          words[i % 3][i / 3] = load_relaxed(from[i % 3] + i / 3 * kStripPlanes * kPlane + lane);
    };
    const auto keep = [&](int first_strip, int end_strip) {
#pragma unroll
      for (int i = 0; i < 3 * kTileBlocks; ++i)
        if (i / 3 >= first_strip && i / 3 < end_strip)
          slot()[(i % 3 * kChunkPlanes + i / 3 * kStripPlanes + warp_) * kPlane] = words[i % 3][i / 3];
    };
    do read(0);
    while (!has_come(0, kLast));
    keep(0, kLast);
    while (!has_come(kLast, kTileBlocks)) read(kLast);
    keep(kLast, kTileBlocks);
    sync_team();
  }

  // Marks the tile two columns to the right, if it lies in the history.
  __device__ __forceinline__ void mark_ahead(int tile_row) const {
    const int column = task_.wave - 1 + Panel::kMarkAhead;
    if (kParts > 1 || !panel_.is_polled(column) || column >= min(tile_row, panel_.width)) return;
    uint4* to = panel_.history_tile<1>(task_.matrix, tile_row, column) + warp_ * kPlane + lane_index();
#pragma unroll
    for (int strip = 0; strip < kTileBlocks; ++strip)
      store_relaxed(to + strip * kStripPlanes * kPlane,
                    make_uint4(kUnwritten, kUnwritten, kUnwritten, kUnwritten));
  }

  // Calls step(planes) for each 16 finished columns. `planes` starts at the four blocks of the
  // slot's first tile; those of the others follow kChunkPlanes apart.
  template <class Step>
  __device__ __forceinline__ void for_history(Step step) {
    const SharedPlanes ring(smem_address(box_.slot(0)));
    for (int chunks = (task_.wave - 1) * kParts; chunks > 0; --chunks) {
      const SharedPlanes planes = ring + phases_.slot * kSlotPlanes;
      if (other_box_) mbarrier_wait(&other_box_->pivoting, 1);
      mbarrier_wait(&box_.full[phases_.slot], phases_.lap);
      if (kParts == 1 && chunks == 1 && panel_.is_polled(task_.wave - 2) && box_.last_chunk_polled)
        poll_last_chunk();
#pragma unroll
      for (int k = 0; k < kChunkPlanes; k += kStripPlanes) step(planes + k);
      fence_proxy_async();  // Or the next bulk copy could overtake a load that is still queued.
      warp_arrive(&box_.empty[phases_.slot]);
      phases_.next_slot(panel_.stages);
    }
  }

  // X with X Lᵀ = C, for -C given in both forms and the strip's diagonal block L.
  static __device__ __forceinline__ Operand solve(Block minus_c, const Fragment<2>& split,
                                                  const uint4* packet, int strip) {
    const auto minus_inverse = Fragment<2>::load(packet + strip_start<kParts>(strip) * kPlane);
    Block x = product(split, minus_inverse);
    if constexpr (kParts == 2) {
      if (__any_sync(kFullWarp, minus_inverse.magnitude() > kRefineFrom)) {
        add_product(minus_c, to_fragment<2>(x), below(packet, strip, strip));
        add_product(x, to_fragment<2>(minus_c), minus_inverse);
      }
    }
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
    scheduling_fence();
    mbarrier_wait(&box_.strips[strip], phases_.solve());
#pragma unroll
    for (int i = 0; i < kCount; ++i) x[i][strip] = solve(tiles[i][strip], split[i], slot(), strip);
#pragma unroll
    for (int q = strip + 1; q < kTileBlocks; ++q) {
      const Operand y = below(slot(), q, strip);
#pragma unroll
      for (int i = 0; i < kCount; ++i) add_product(tiles[i][q], x[i][strip], y);
    }
  }

  // Where this lane keeps its words of a solved tile's first strip.
  __device__ __forceinline__ uint32_t* history(int tile_row) const {
    uint4* tile = panel_.history_tile<kParts>(task_.matrix, tile_row, task_.wave - 1);
    return reinterpret_cast<uint32_t*>(tile + warp_ * kParts * kPlane) + lane_index();
  }

  static __device__ __forceinline__ void keep(const Operand& x, uint32_t* history, int strip) {
#pragma unroll
    for (int i = 0; i < 4 * kParts; ++i)
      store_relaxed(history + (strip * kStripPlanes * 4 + i) * 32, x.words[i / 4][i % 4]);
  }

  // Writes a solved tile to L, and zeros to its mirror image.
  __device__ __forceinline__ void store_tile(const Operand (&x)[kTileBlocks], int tile_row) const {
    const Rows lower = rows(tile_row, task_.wave - 1);
    Block tile[kTileBlocks];
#pragma unroll
    for (int q = 0; q < kTileBlocks; ++q) tile[q] = to_block(x[q]);
    lower.template store<false>(tile, box_.scratch[warp_]);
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
    mark_ahead(task_.row);
    if (second) mark_ahead(task_.row + 1);
    both[0].level(tiles[0]), both[1].level(tiles[1]);
    if (has_update()) both[0].add_update(tiles[0]), both[1].add_update(tiles[1]);

    const int first_plane = kChunkPlanes + warp_ * kParts;
    for_history([&](const SharedPlanes& planes) {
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
      keep(x[0][strip], kept[0], strip);
      if (second) keep(x[1][strip], kept[1], strip);
    }
    warp_arrive(&box_.solved);
    store_tile(x[0], task_.row);
    if (second) store_tile(x[1], task_.row + 1);
  }

  __device__ __forceinline__ void diagonal_task() {
    const Rows beside = rows(task_.row, task_.wave - 1), corner = rows(task_.row, task_.row);
    Block left[1][kTileBlocks], tile[kTileBlocks];
    if (task_.wave > 0) beside.load(left[0]);
    corner.load_lower(tile), corner.level(tile);
    const float2 minus_diagonal = diagonal_entries(tile);
    if (has_update()) corner.add_update(tile);

    Operand x[1][kTileBlocks];
    if (task_.wave > 0) {
      beside.level(left[0]);
      if (has_update()) beside.add_update(left[0]);
      for_history([&](const SharedPlanes& planes) {
        const Operand row = planes.left<kParts>(kChunkPlanes + warp_ * kParts);
        add_strip(left[0], row, planes), add_strip(tile, row, planes + kChunkPlanes);
      });
      solve_left(left, x, tile);
    }
    toggle_pivoting();
    factor_tile(tile, minus_diagonal);
    toggle_pivoting();
    fence_proxy_async();
    warp_arrive(&box_.factored);
    corner.template store<true>(tile, box_.scratch[warp_]);
    if (task_.wave > 0) store_tile(x[0], task_.row);
  }

  // Adds a block's products with the four of a strip.
  static __device__ __forceinline__ void add_strip(Block (&tile)[kTileBlocks], const Operand& x,
                                                   const SharedPlanes& strip) {
#pragma unroll
    for (int q = 0; q < kTileBlocks; ++q) add_product(tile[q], x, strip.right<kParts>(q * kParts));
  }

  // Solves the tile left of the diagonal, and adds its product with itself strip by strip.
  __device__ __forceinline__ void solve_left(Block (&left)[1][kTileBlocks],
                                             Operand (&x)[1][kTileBlocks],
                                             Block (&tile)[kTileBlocks]) {
    uint32_t* const kept = history(task_.row);
    const SharedPlanes exchange = slot_planes() + kPacketPlanes<kParts>;
#pragma unroll
    for (int strip = 0; strip < kTileBlocks; ++strip) {
      solve_strip(left, strip, x);
      const SharedPlanes planes = exchange + strip % 2 * kStripPlanes;
      planes.put(warp_ * kParts, x[0][strip]);
      sync_team();
      add_strip(tile, x[0][strip], planes);
      keep(x[0][strip], kept, strip);
    }
    warp_arrive(&box_.solved);
  }

  // Replaces the tile by its factor, and sends the packet as it grows. While the loop runs, tile[0]
  // is the warp's block in the current strip. Solved blocks take the place of the old packet.
  __device__ __forceinline__ void factor_tile(Block (&tile)[kTileBlocks], float2 minus_diagonal) {
    uint4* sent = panel_.packet<kParts>(task_.matrix, task_.wave) + lane_index();
    const bool is_needed = task_.row + 1 < panel_.rows();
    const auto send = [&](const auto& fragment, int plane) {
#pragma unroll
      for (int part = 0; part < int(sizeof fragment / sizeof(uint4)); ++part)
        if (is_needed) store_relaxed(sent + (plane + part) * kPlane, fragment.lane_words(part));
    };

    const SharedPlanes solved = slot_planes();
    Block own;
#pragma unroll 1
    for (int strip = 0;; ++strip) {
      const int down = warp_ - strip, threads = 32 * (kTileBlocks - strip);
      box_.staged[warp_].put(tile[0]);
      barrier_sync(barriers_ + kStagedBarrier + strip, threads);
      const Elimination pivots(box_.staged[strip], down ? box_.staged[warp_] : box_.identity,
                               box_.scratch[warp_]);
      if (down == 0) {
        const Block minus_inverse = pivots.solved_transposed();
        send(to_fragment<2>(minus_inverse), 0);
        __syncwarp();  // Keeps the rest from being scheduled ahead of what others wait for.
        own = pivots.factor();
        if constexpr (kParts == 2) send(to_fragment<2>(own), 2);
        else check_growth(minus_inverse, minus_diagonal);
        break;
      }
      const Operand x = to_fragment<kParts>(pivots.solved());
      const SharedPlanes planes = solved + strip * kStripPlanes;
      planes.put((down - 1) * kParts, x);
      barrier_sync(barriers_ + kSolvedBarrier + strip, threads - 32);
#pragma unroll
      for (int q = 0; q < kLast; ++q)
        add_product(tile[q] = tile[q + 1], x, planes.right<kParts>(q * kParts));
      send(x, (1 + down) * kParts);
      sent += (kTileBlocks + 1 - strip) * kParts * kPlane;
    }

#pragma unroll
    for (int q = 0; q < kTileBlocks; ++q) {
      tile[q] = q == warp_ ? own : Block{};
      if (q < min(warp_, kLast))
        tile[q] = to_block(solved.left<kParts>(q * kStripPlanes + (warp_ - q - 1) * kParts));
    }
  }

  // The tile's diagonal entries in this lane's two rows; zeros in other lanes.
  __device__ __forceinline__ float2 diagonal_entries(const Block (&tile)[kTileBlocks]) const {
    float2 entries = {};
#pragma unroll
    for (int i = 0; i < 2 * kTileBlocks; ++i) {
      const int q = i / 2, c = i % 2 * 2;
      if (q == warp_ && on_diagonal(0, c)) entries = make_float2(tile[q].at(0, c), tile[q].at(1, c + 1));
    }
    return entries;
  }

  __device__ __forceinline__ void check_growth(const Block& inverse, float2 minus_diagonal) const {
    bool mild = true;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float4 v = inverse.row(r);
      const float squares = warp_sum<4>(v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w);
      mild &= squares * (r ? -minus_diagonal.y : -minus_diagonal.x) <= kGrowthLimit;
    }
    if (__all_sync(kFullWarp, mild) || lane_index() > 0) return;
    Redo& redo = *panel_.redo;
    if (!atomicExch(redo.marks(panel_.batch) + task_.matrix, 1))
      redo.list()[atomicAdd(&redo.redone, 1)] = task_.matrix;
  }

  const Panel& panel_;
  Mailbox& box_;
  Mailbox* const other_box_;
  Phases& phases_;
  const int warp_, barriers_;
  Task task_;
};
