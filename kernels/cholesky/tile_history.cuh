// The workers' side of a block's traffic: finished tiles come in through the ring, and go out to
// the history in global memory, a strip of four blocks at a time.
#pragma once
#include "tile_feeder.cuh"

constexpr int kWorkersBarrier = 1;

// One of the four warps that compute. It holds block row `warp` of each of its task's tiles.
template <int kParts>
class Workplace {
 public:
  __device__ __forceinline__ Workplace(const Panel& panel, Mailbox& box, Phases& phases, int warp)
      : panel_(panel), box_(box), phases_(phases), warp_(warp) {}

 protected:
  static constexpr int kStripPlanes = kTileBlocks * kParts;

  // The current slot, by lanes and by words.
  __device__ __forceinline__ uint4* slot() const { return box_.slots[phases_.slot] + lane_index(); }
  __device__ __forceinline__ SharedPlanes slot_planes() const {
    return SharedPlanes(smem_address(box_.slots[phases_.slot]));
  }

  // Calls step(planes) for each finished strip left of the task's column. `planes` starts at the
  // strip of the slot's first tile; those of the others follow kChunkPlanes apart.
  template <class Step>
  __device__ __forceinline__ void for_history(Step step) {
    const SharedPlanes ring(smem_address(box_.slots));
    for (int chunks = (task_.wave - 1) * kParts; chunks > 0; --chunks) {
      const SharedPlanes planes = ring + phases_.slot * kSlotPlanes;
      mbarrier_wait(&box_.full[phases_.slot], phases_.lap);
      if (chunks == 1 && panel_.is_polled<kParts>(task_.wave - 2) && box_.last_chunk_polled)
        poll_last_chunk();
#pragma unroll
      for (int k = 0; k < kChunkPlanes; k += kStripPlanes) step(planes + k);
      fence_proxy_async();  // Or the next bulk copy could overtake a load that is still queued.
      mbarrier_arrive(&box_.empty[phases_.slot]);
      phases_.next_slot();
    }
  }

  // Where this lane keeps its words of a tile in the task's column.
  __device__ __forceinline__ uint32_t* history(int tile_row) const {
    return reinterpret_cast<uint32_t*>(own_planes(tile_row, task_.wave - 1)) + lane_index();
  }

  static __device__ __forceinline__ void keep(const Fragment<kParts>& x, uint32_t* history,
                                              int strip) {
#pragma unroll
    for (int i = 0; i < 4 * kParts; ++i)
      store_relaxed(history + (strip * kStripPlanes * 4 + i) * 32, x.words[i / 4][i % 4]);
  }

  static __device__ __forceinline__ Fragment<kParts> recall(const uint32_t* history, int strip) {
    Fragment<kParts> x;
#pragma unroll
    for (int i = 0; i < 4 * kParts; ++i)
      x.words[i / 4][i % 4] = __ldcg(history + (strip * kStripPlanes * 4 + i) * 32);
    return x;
  }

  __device__ __forceinline__ void mark_ahead(int tile_row) const {
    const int column = task_.wave - 1 + kMarkAhead;
    if (!panel_.is_polled<kParts>(column) || column >= min(tile_row, panel_.width)) return;
    uint4* const to = own_planes(tile_row, column) + lane_index();
#pragma unroll
    for (int strip = 0; strip < kTileBlocks; ++strip)
      mark_unwritten(to + strip * kStripPlanes * kPlane);
  }

  const Panel& panel_;
  Mailbox& box_;
  Phases& phases_;
  const int warp_;
  Task task_;

 private:
  __device__ __forceinline__ uint4* own_planes(int tile_row, int column) const {
    return panel_.history_tile<kParts>(task_.matrix, tile_row, column) + warp_ * kParts * kPlane;
  }

  // Fills the slot with tiles that the previous wave is still writing; each warp its own rows.
  __device__ __forceinline__ void poll_last_chunk() const {
    constexpr int kStrip = kStripPlanes * kPlane, kWords = kTileBlocks * kSources;
    constexpr int kEarly = kWords - kSources;  // The words of all strips but the last.
    const int lane = lane_index();
    const uint4* from[kSources];
#pragma unroll
    for (int i = 0; i < kSources; ++i) from[i] = own_planes(task_.source_row(i), task_.wave - 2);

    // Until the last early strip begins to arrive, one word of each tile is enough to watch.
    const uint4* hint = lane == 0 ? from[0] : lane == 1 ? from[1] : from[2];
    while (__any_sync(kFullWarp, load_relaxed(&hint[(kTileBlocks - 2) * kStrip].x) == kUnwritten)) {
    }

    uint4 words[kWords];
    const auto for_words = [](int begin, int end, auto use) {
#pragma unroll
      for (int i = 0; i < kWords; ++i)
        if (i >= begin && i < end) use(i, i % kSources, i / kSources * kStrip);
    };
    const auto read = [&](int i, int source, int at) {
      words[i] = load_relaxed(from[source] + at + lane);
    };
    const auto put = [&](int i, int source, int at) {
      slot()[(source * kChunkPlanes + warp_) * kPlane + at] = words[i];
    };
    const auto have_come = [&](int begin, int end) {
      uint32_t most = 0;
      for_words(begin, end, [&](int i, int, int) {
        most = max(max(most, words[i].x), max(max(words[i].y, words[i].z), words[i].w));
      });
      return __all_sync(kFullWarp, most != kUnwritten);
    };
    do for_words(0, kWords, read);
    while (!have_come(0, kEarly));
    for_words(0, kEarly, put);
    while (!have_come(kEarly, kWords)) for_words(kEarly, kWords, read);
    for_words(kEarly, kWords, put);
    barrier_sync(kWorkersBarrier, kWorkers);
  }
};
