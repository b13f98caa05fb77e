// The arithmetic of a task, by four warps. Each keeps 16 rows of the task's tiles in accumulators
// from the first load to the last store.
//
// A tile C first takes the products of all finished tiles to its left. It is then solved against
// the diagonal tile 16 columns at a time: X = C Wᵀ with the inverse W of a 16 x 16 diagonal block,
// and the columns to the right take X's product with the blocks under it.
//
// A diagonal tile is factored 16 columns at a time too. Every warp from the diagonal block down
// eliminates that block for itself, and so solves its own rows by substitution, without waiting for
// an inverse. The warp that holds the block solves the identity instead, which gives W.
//
// A product with W always has split operands. X is rounded to kParts parts, and the rounded value
// is both what later products use and what L holds, so those products add no error of their own.
#pragma once
#include "../common/registers.cuh"
#include "tile_history.cuh"

// With one part, a solve with the factor errs by about 2e-4 over the smallest ratio of a pivot to
// its diagonal entry. The squared norm of a row of a block's inverse, times the diagonal entry, is
// at least the reciprocal of that ratio, and also grows along a chain of strongly coupled rows. A
// matrix in which it passes this limit is done again with two parts.
constexpr float kGrowthLimit = 24.0f;

// A product with an inverse is no stable solve. With two parts it is refined once, unless the
// inverse's entries all lie under this: 4 for a unit diagonal.
constexpr float kRefineFrom = 4.0f / (1 << kLevelExponent);

// Named barriers: of each kind one for each strip, as fewer and fewer warps take part.
constexpr int kStagedBarrier = kWorkersBarrier + 1, kSolvedBarrier = kStagedBarrier + kTileBlocks;

template <int kParts, bool kAligned>
class Worker : Workplace<kParts> {
  using Base = Workplace<kParts>;
  using Base::box_, Base::panel_, Base::phases_, Base::task_, Base::warp_, Base::kStripPlanes;
  using Base::for_history, Base::history, Base::keep, Base::recall, Base::mark_ahead;
  using Base::slot, Base::slot_planes;
  using Operand = Fragment<kParts>;
  using Rows = BlockRow<kAligned>;
  static constexpr int kLast = kTileBlocks - 1;

  // After the packet, a slot holds two strips of the tile left of the diagonal.
  static_assert(kPacketPlanes<kParts> + 2 * kStripPlanes <= kSlotPlanes);

 public:
  using Base::Base;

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
    return Rows(panel_, task_.matrix, tile_row, tile_column, warp_, box_.scratch[warp_]);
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
    const int second = task_.pair, column = task_.wave - 1;
    const Rows both[2] = {rows(task_.row, column), rows(task_.row + second, column)};
    Block tiles[2][kTileBlocks];
    both[0].template load<false>(tiles[0]), both[1].template load<false>(tiles[1]);
    mark_ahead(task_.row);
    if (second) mark_ahead(task_.row + 1);
    both[0].level(tiles[0]), both[1].level(tiles[1]);
    if (has_update()) both[0].add_update(tiles[0]), both[1].add_update(tiles[1]);

    const int first_plane = kChunkPlanes + warp_ * kParts;
    for_history([&](const SharedPlanes& planes) {
      const Operand upper = planes.template left<kParts>(first_plane);
      const Operand lower = planes.template left<kParts>(first_plane + second * kChunkPlanes);
#pragma unroll
      for (int q = 0; q < kTileBlocks; ++q) {
        const Operand y = planes.template right<kParts>(q * kParts);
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
    mbarrier_arrive(&box_.solved);
    store_tile(x[0], task_.row);
    if (second) store_tile(x[1], task_.row + 1);
  }

  // Where a diagonal tile's packet goes. It is pinned, or it would be worked out between two
  // pivots.
  struct Outlet {
    uint4* packet;
    int is_needed;
    int warps;  // Those that hold more than padding.
  };

  __device__ __forceinline__ Outlet find_outlet() const {
    const int rows_left = panel_.n - (panel_.first + task_.row) * kTileSide;
    uint4* const packet = panel_.template packet<kParts>(task_.matrix, task_.wave);
    const int plane = pinned((packet - panel_.packets) / kPlane);
    return {panel_.packets + int64_t(plane) * kPlane + lane_index(), rows_left > kTileSide,
            __shfl_sync(kFullWarp, min(ceil_div(rows_left, kBlockSide), kTileBlocks), 0)};
  }

  __device__ __forceinline__ void diagonal_task() {
    const Rows beside = rows(task_.row, task_.wave - 1), corner = rows(task_.row, task_.row);
    Block left[1][kTileBlocks], tile[kTileBlocks];
    if (task_.wave > 0) beside.template load<false>(left[0]);
    corner.template load<true>(tile), corner.level(tile);
    const float2 minus_diagonal = diagonal_entries(tile);
    if (has_update()) corner.add_update(tile);

    const Outlet outlet = find_outlet();
    Operand x[1][kTileBlocks];
    if (task_.wave > 0) {
      beside.level(left[0]);
      if (has_update()) beside.add_update(left[0]);
      for_history([&](const SharedPlanes& planes) {
        const Operand row = planes.template left<kParts>(kChunkPlanes + warp_ * kParts);
        add_strip(left[0], row, planes), add_strip(tile, row, planes + kChunkPlanes);
      });
      solve_left(left, x, tile);
    }
    factor_tile(tile, minus_diagonal, outlet);
    fence_proxy_async();
    mbarrier_arrive(&box_.finished);
    __syncwarp();  // Stores may use the scratch that other lanes have been reading.
    corner.template store<true>(tile);
    if (task_.wave == 0) return;
    if constexpr (kParts == 2) {  // Read again, so that the pivots could have the registers.
#pragma unroll
      for (int strip = 0; strip < kTileBlocks; ++strip)
        x[0][strip] = recall(history(task_.row), strip);
    }
    store_tile(x[0], task_.row);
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
      barrier_sync(kWorkersBarrier, kWorkers);
      add_strip(tile, x[0][strip], planes);
      keep(x[0][strip], kept, strip);
    }
    mbarrier_arrive(&box_.solved);
  }

  // Replaces the tile by its factor, and sends the packet as it grows. While the loop runs, tile[0]
  // is the warp's block in the current strip. Solved blocks take the place of the
  // old packet.
  __device__ __forceinline__ void factor_tile(Block (&tile)[kTileBlocks], float2 minus_diagonal,
                                              const Outlet& outlet) {
    uint4* sent = outlet.packet;
    const auto send = [&](const auto& fragment, int plane) {
#pragma unroll
      for (int part = 0; part < int(sizeof fragment / sizeof(uint4)); ++part)
        if (outlet.is_needed)
          store_relaxed(sent + (plane + part) * kPlane, fragment.lane_words(part));
    };

    if (warp_ >= outlet.warps) return;  // Nothing but padding.
    const SharedPlanes solved = slot_planes();
    Block own;
#pragma unroll 1
    for (int strip = 0;; ++strip) {
      const int down = warp_ - strip, threads = 32 * (outlet.warps - strip);
      box_.staged[warp_].put(tile[0]);
      barrier_sync(kStagedBarrier + strip, threads);
      const Elimination pivots(box_.staged[strip], down ? box_.staged[warp_] : box_.identity,
                               box_.scratch[warp_]);
      if (down == 0) {
        const Block minus_inverse = pivots.solved_transposed();
        send(to_fragment<2>(minus_inverse), 0);
        __syncwarp();  // Keeps the rest from being scheduled ahead of what others wait for.
        own = pivots.factor();
        if constexpr (kParts == 2) send(to_fragment<2>(own), 2);
        if (!is_sound(own, minus_inverse, minus_diagonal) && lane_index() == 0)
          panel_.redo->add(task_.matrix, panel_.batch);
        break;
      }
      const Operand x = to_fragment<kParts>(pivots.solved());
      const SharedPlanes planes = solved + strip * kStripPlanes;
      planes.put((down - 1) * kParts, x);
      barrier_sync(kSolvedBarrier + strip, threads - 32);
#pragma unroll
      for (int q = 0; q < kLast; ++q)
        add_product(tile[q] = tile[q + 1], x, planes.template right<kParts>(q * kParts));
      send(x, (1 + down) * kParts);
      sent += (kTileBlocks + 1 - strip) * kParts * kPlane;
    }

#pragma unroll
    for (int q = 0; q < kTileBlocks; ++q) {
      tile[q] = q == warp_ ? own : Block{};
      const int plane = q * kStripPlanes + (warp_ - q - 1) * kParts;
      if (q < min(warp_, kLast)) tile[q] = to_block(solved.template left<kParts>(plane));
    }
  }

  // The tile's diagonal entries in this lane's two rows; zeros in other lanes.
  __device__ __forceinline__ float2 diagonal_entries(const Block (&tile)[kTileBlocks]) const {
    float2 entries = {};
#pragma unroll
    for (int i = 0; i < 2 * kTileBlocks; ++i) {
      const int q = i / 2, c = i % 2 * 2;
      if (q == warp_ && on_diagonal(0, c))
        entries = make_float2(tile[q].at(0, c), tile[q].at(1, c + 1));
    }
    return entries;
  }

  // Whether this pass serves the matrix, as far as one diagonal block shows.
  static __device__ __forceinline__ bool is_sound(const Block& factor, const Block& inverse,
                                                  float2 minus_diagonal) {
    if (kParts == 2) return !isnan(factor.at(0, 0));
    bool mild = true;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float4 v = inverse.row(r);
      const float squares = warp_sum<4>(v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w);
      mild &= squares * (r ? -minus_diagonal.y : -minus_diagonal.x) <= kGrowthLimit;
    }
    return __all_sync(kFullWarp, mild);
  }
};
