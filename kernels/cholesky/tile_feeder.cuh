// The fifth warp of a block: claims tasks, waits for other blocks, fetches operands, and announces
// results. The four warps that compute therefore never wait on global memory or for a fence.
//
// Operands arrive in a ring of slots. A slot holds one chunk of each of three tiles: the column's
// row, then the task's one or two rows. When a task's last chunk is on its way, the next free slot
// takes the packet of the diagonal tile, strip by strip, and serves as scratch until the task ends.
#pragma once
#include "../common/copy.cuh"
#include "../common/poll.cuh"
#include "../common/proxy.cuh"
#include "../common/sync.cuh"
#include "../common/warp.cuh"
#include "pivots.cuh"
#include "tile_plan.cuh"

constexpr int kChunkPlanes = kTilePlanes<1>;  // A whole tile in one part, half a tile in two.
constexpr int kSlotPlanes = 3 * kChunkPlanes;
constexpr int kMaxStages = 8;

struct alignas(128) Mailbox {
  float identity[kRoundFloats];
  uint64_t full[kMaxStages], empty[kMaxStages];
  uint64_t posted, strips[kTileBlocks], solved, factored;
  Task task;

  __device__ uint4* slot(int index) {
    return reinterpret_cast<uint4*>(this + 1) + index * kSlotPlanes * kPlane;
  }
};

// A warp's place in the ring, and the parities of the barriers that tasks use once each.
struct Phases {
  int slot = 0;
  uint32_t lap = 0, parities = 0;

  __device__ __forceinline__ uint32_t task() const { return parities & 1; }
  __device__ __forceinline__ uint32_t solve() const { return parities >> 1 & 1; }
  __device__ __forceinline__ uint32_t factor() const { return parities >> 2; }
  __device__ __forceinline__ void next_slot(int stages) {
    if (++slot == stages) slot = 0, lap ^= 1;
  }
  __device__ __forceinline__ void next_task(const Task& done) {
    parities ^= 1 | (done.wave > 0) << 1 | done.diagonal << 2;
  }
};

__device__ __forceinline__ void warp_arrive(uint64_t* barrier) {
  __syncwarp();
  if (lane_index() == 0) mbarrier_arrive(barrier);
}

// Waits until every lane's counter has reached `count`, and returns the smallest.
__device__ __forceinline__ int await_progress(const int* counter, int count) {
  int reached;
  do reached = __reduce_min_sync(kFullWarp, load_acquire(counter));
  while (reached < count);
  __syncwarp();
  return reached;
}

template <int kParts>
__device__ __forceinline__ void fetch_history(const Panel& panel, const Task& task, Mailbox& box,
                                              Phases& phases) {
  constexpr int kChunkWords = kChunkPlanes * kPlane, kChunkBytes = kChunkWords * sizeof(uint4);
  const int lane = lane_index(), sources = !task.diagonal && task.pair ? 3 : 2;
  const int row = lane > 0 && lane < sources ? task.row + lane - 1 : task.wave - 1;
  const int* counter = panel.row_progress(task.matrix, row);
  const uint4* from = panel.history_row<kParts>(task.matrix, row);
  int ready = 0;
  for (int chunk = 0; chunk < (task.wave - 1) * kParts; ++chunk) {
    if (chunk / kParts >= ready) {
      ready = await_progress(counter, panel.first + chunk / kParts + 1) - panel.first;
      fence_proxy_async_global();
    }
    mbarrier_wait(&box.empty[phases.slot], phases.lap ^ 1);
    if (lane == 0) mbarrier_arrive_expect_tx(&box.full[phases.slot], sources * kChunkBytes);
    __syncwarp();
    if (lane < sources)
      bulk_load(box.slot(phases.slot) + lane * kChunkWords, from + chunk * kChunkWords, kChunkBytes,
                &box.full[phases.slot]);
    phases.next_slot(panel.stages);
  }
}

// A strip is its own flag, so an urgent task works on the first while the later ones are computed.
template <int kParts>
__device__ __forceinline__ void fetch_packet(const Panel& panel, const Task& task, Mailbox& box,
                                             const Phases& phases) {
  const int column = task.wave - 1;
  if (!task.urgent) await_progress(panel.row_progress(task.matrix, column), panel.first + task.wave);
  const uint4* from = panel.packet<kParts>(task.matrix, column) + lane_index();
  uint4* to = box.slot(phases.slot) + lane_index();
  constexpr int kPlanes = kPacketPlanes<kParts>;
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
    if (strip == 0) mbarrier_wait(&box.empty[phases.slot], phases.lap ^ 1);
#pragma unroll
    for (int i = 0; i < kPlanes; ++i)
      if (i >= begin && i < end) to[i * kPlane] = words[i];
    warp_arrive(&box.strips[strip]);
  }
}

template <int kParts>
__device__ __forceinline__ void feed_tasks(const Panel& panel, int matrices, Mailbox& box) {
  const int lane = lane_index();
  Schedule schedule(panel, matrices);
  Phases phases;
  for (;;) {
    const int ticket = lane == 0 ? atomicAdd(panel.tickets, 1) : 0;
    const Task task = schedule.locate(__shfl_sync(kFullWarp, ticket, 0));
    if (lane == 0) box.task = task;
    warp_arrive(&box.posted);
    if (task.matrix < 0) return;

    int* counter = panel.row_progress(task.matrix, task.row + lane);
    if (task.wave > 0) {
      fetch_history<kParts>(panel, task, box, phases);
      fetch_packet<kParts>(panel, task, box, phases);
      mbarrier_wait(&box.solved, phases.solve());
      if (lane < (!task.diagonal && task.pair ? 2 : 1))
        store_release(counter, panel.first + task.wave);
    }
    if (task.diagonal) {
      mbarrier_wait(&box.factored, phases.factor());
      if (lane == 0) store_release(counter, panel.first + task.wave + 1);
    }
    phases.next_task(task);
  }
}
