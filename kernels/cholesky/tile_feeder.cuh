// The fifth warp of a block: claims tasks, waits for other blocks, fetches operands, and announces
// results. The four warps that compute therefore never wait for a counter or a fence.
//
// Operands arrive in a ring of slots. A slot holds one chunk of each of three tiles: the column's
// row, then the task's one or two rows. When a task's last chunk is on its way, the next free slot
// takes the packet of the diagonal tile, strip by strip, and serves as scratch until the task ends.
#pragma once
#include <algorithm>

#include "../common/copy.cuh"
#include "../common/poll.cuh"
#include "../common/proxy.cuh"
#include "../common/sync.cuh"
#include "../common/warp.cuh"
#include "pivots.cuh"
#include "tile_io.cuh"

constexpr int kWorkers = 32 * kTileBlocks, kThreads = kWorkers + 32;
constexpr int kChunkPlanes = kTilePlanes<1>;  // A whole tile in one part, half a tile in two.
constexpr int kSlotPlanes = kSources * kChunkPlanes;
// More would leave the L1 cache too small to hold a task's loads of A while they are on their way.
constexpr int kStages = kBlocksPerSm == 1 ? 6 : 3;

struct Mailbox {
  uint4 slots[kStages][kSlotPlanes * kPlane];
  float scratch[kTileBlocks][std::max(Elimination::kScratchFloats, kLineScratchFloats)];
  StagedBlock staged[kTileBlocks], identity;
  uint64_t full[kStages], empty[kStages];
  uint64_t posted, strips[kTileBlocks];  // The task, and each strip of its packet, is there.
  uint64_t solved, finished;             // The workers are done with its column, and with the rest.
  uint64_t everyone;                     // For a rescue.
  Panel split_panel;                     // For the pass that cannot reach the kernel's parameters.
  Task task;
  int last_chunk_polled, redone;

  // By one warp.
  __device__ __forceinline__ void initialise(const Panel& split) {
    identity.put_identity(1.0f);
    if (lane_index() > 0) return;
    split_panel = split;
    for (int i = 0; i < kStages; ++i)
      mbarrier_init(&full[i], 1), mbarrier_init(&empty[i], kWorkers);
    for (uint64_t& strip : strips) mbarrier_init(&strip, 32);
    mbarrier_init(&posted, 1), mbarrier_init(&everyone, kThreads);
    mbarrier_init(&solved, kWorkers), mbarrier_init(&finished, kWorkers);
    mbarrier_init_fence();
  }
};

// A warp's place in the ring, and the parities of the barriers that tasks use once each.
struct Phases {
  int slot = 0;
  uint32_t lap = 0, parities = 0;

  __device__ __forceinline__ uint32_t task() const { return parities & 1; }
  __device__ __forceinline__ uint32_t solve() const { return parities >> 1 & 1; }
  __device__ __forceinline__ uint32_t finish() const { return parities >> 2; }
  __device__ __forceinline__ void next_slot() {
    if (++slot == kStages) slot = 0, lap ^= 1;
  }
  __device__ __forceinline__ void skip_task() { parities ^= 1; }
  __device__ __forceinline__ void next_task(const Task& done) {
    parities ^= 1 | (done.wave > 0) << 1 | done.diagonal << 2;
  }
};

template <int kParts>
class Feeder {
 public:
  __device__ __forceinline__ Feeder(const Panel& panel, int matrices, Mailbox& box, Phases& phases)
      : panel_(panel), box_(box), phases_(phases), schedule_(panel, matrices) {}

  __device__ __forceinline__ void run() {
    for (int ticket = blockIdx.x;;) {
      const Task task = schedule_.locate(__shfl_sync(kFullWarp, ticket, 0));
      post(task);
      if (task.matrix < 0) return;
      fence_proxy_async();  // The last task wrote to a slot that bulk copies will fill.
      if (task.wave > 0) fetch_operands(task);
      ticket = claim();
      announce(task);
      phases_.next_task(task);
    }
  }

 private:
  __device__ __forceinline__ int claim() const {
    return lane_index() == 0 ? gridDim.x + atomicAdd(panel_.tickets, 1) : 0;
  }

  __device__ __forceinline__ void post(const Task& task) const {
    if (lane_index() == 0) box_.task = task;
    warp_arrive(&box_.posted);
  }

  // Waits until every lane's counter has reached `count`, and returns this lane's.
  static __device__ __forceinline__ int await_progress(const int* counter, int count) {
    int reached;
    do reached = load_acquire(counter);
    while (!__all_sync(kFullWarp, reached >= count));
    __syncwarp();
    fence_proxy_async_global();
    return reached;
  }

  __device__ __forceinline__ void await_slot() const {
    mbarrier_wait(&box_.empty[phases_.slot], phases_.lap ^ 1);
  }

  __device__ __forceinline__ void fetch_operands(const Task& task) {
    constexpr int kChunkWords = kChunkPlanes * kPlane, kChunkBytes = kChunkPlanes * kPlaneBytes;
    const int lane = lane_index(), column = task.wave - 1;
    const int* counter = panel_.row_progress(task.matrix, task.source_row(lane));
    const uint4* from = panel_.history_tile<kParts>(task.matrix, task.source_row(lane), 0);
    const uint4* packet = panel_.packet<kParts>(task.matrix, column);
    const bool may_poll = panel_.is_polled<kParts>(column - 1);
    int reached = 0, ready = 0;
    for (int chunk = 0; chunk < column * kParts; ++chunk) {
      // The workers poll the newest tiles for themselves, unless those turn out to be finished.
      const bool optional = may_poll && chunk == column - 1;
      await_slot();
      if (chunk / kParts >= ready) {
        reached = await_progress(counter, panel_.first + chunk / kParts + !optional);
        ready = __reduce_min_sync(kFullWarp, reached) - panel_.first;
      }
      const int sources = chunk / kParts < ready ? task.sources() : 0;
      if (lane == 0) {
        if (optional) box_.last_chunk_polled = sources == 0;
        mbarrier_arrive_expect_tx(&box_.full[phases_.slot], sources * kChunkBytes);
      }
      __syncwarp();
      if (lane < sources)
        bulk_load(box_.slots[phases_.slot] + lane * kChunkWords, from + chunk * kChunkWords,
                  kChunkBytes, &box_.full[phases_.slot]);
      phases_.next_slot();
    }

    await_slot();
    const bool packet_is_whole = __shfl_sync(kFullWarp, reached, 0) >= panel_.first + task.wave;
    if (task.urgent && !packet_is_whole) follow_packet(packet);
    else copy_packet(task, packet, packet_is_whole);
    // A row's counter must not be passed before it is set.
    if (ready < column) await_progress(counter, panel_.first + column);
  }

  __device__ __forceinline__ void copy_packet(const Task& task, const uint4* packet,
                                              bool is_whole) const {
    const int lane = lane_index();
    if (!is_whole)
      await_progress(panel_.row_progress(task.matrix, task.wave - 1), panel_.first + task.wave);
    if (lane == 0) {
      constexpr int kBytes = kPacketPlanes<kParts> * kPlaneBytes;
      mbarrier_expect_tx(&box_.strips[0], kBytes);
      bulk_load(box_.slots[phases_.slot], packet, kBytes, &box_.strips[0]);
    }
    for (uint64_t& strip : box_.strips) mbarrier_arrive(&strip);
  }

  // A strip is its own flag, so the task works on the first while the later ones are computed.
  __device__ __forceinline__ void follow_packet(const uint4* packet) const {
    constexpr int kPlanes = kPacketPlanes<kParts>;
    const uint4* from = packet + lane_index();
    uint4* to = box_.slots[phases_.slot] + lane_index();
    uint4 words[kPlanes];
#pragma unroll
    for (int strip = 0; strip < kTileBlocks; ++strip) {
      const int begin = strip_start<kParts>(strip), end = strip_start<kParts>(strip + 1);
      const auto has_come = [&] {
        bool written = true;
#pragma unroll
        for (int i = 0; i < kPlanes; ++i)
          if (i >= begin && i < end) written &= words[i].x != kUnwritten;
        return __all_sync(kFullWarp, written);
      };
      if (strip == 0 || !has_come()) {
        do {
#pragma unroll
          for (int i = 0; i < kPlanes; ++i)
            if (i >= begin) words[i] = load_relaxed(from + i * kPlane);
        } while (!has_come());
      }
#pragma unroll
      for (int i = 0; i < kPlanes; ++i)
        if (i >= begin && i < end) to[i * kPlane] = words[i];
      mbarrier_arrive(&box_.strips[strip]);
    }
  }

  __device__ __forceinline__ void announce(const Task& task) const {
    const int lane = lane_index(), done = panel_.first + task.wave;
    int* const counter = panel_.row_progress(task.matrix, task.row + lane);
    if (task.wave > 0) {
      mbarrier_wait(&box_.solved, phases_.solve());
      if (lane < task.sources() - 1) store_release(counter, done);
    }
    if (!task.diagonal) return;
    mbarrier_wait(&box_.finished, phases_.finish());
    if (lane > 0) return;
    fence_acq_rel();
    store_relaxed(counter, done + 1);
    atomicAdd(&panel_.redo->checked_tiles, 1);
  }

  const Panel& panel_;
  Mailbox& box_;
  Phases& phases_;
  Schedule schedule_;
};
