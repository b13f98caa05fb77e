// Cholesky factorisation by 64 x 64 tiles, left-looking, as one launch of tasks that wait on each
// other. See tile_plan.cuh for the tasks, tile_tasks.cuh for their arithmetic and tile_feeder.cuh
// for how they talk. Sums have a fixed order, so the result does not depend on which block ran
// what.
#include <algorithm>

#include "../common/grid.cuh"
#include "tile_rescue.cuh"
#include "tile_tasks.cuh"

namespace {

// What the first panel clears.
struct Counters {
  int* start;
  int64_t count;
};

// This and `prepare` are shared among the workers of all blocks.
__device__ __forceinline__ void mark_packets(const Panel& panel, int planes) {
  if (panel.urgent == 0) return;
  const int64_t words = int64_t(panel.batch) * (panel.tiles - 1) * planes * kPlane;
  for (int64_t i = blockIdx.x * kWorkers + threadIdx.x; i < words; i += gridDim.x * kWorkers)
    mark_unwritten(panel.packets + i);
}

// Finds the scales, clears the counters, and marks the packets as unwritten.
__device__ __forceinline__ void prepare(const Panel& panel, Counters counters, bool one_part) {
  // Neighbouring warps go to different SMs, since few rows may have to be read.
  const int64_t start = (threadIdx.x / 32 * gridDim.x + blockIdx.x) * 32 + lane_index();
  const int step = gridDim.x * kWorkers, side = panel.tiles * kTileSide;
  const int64_t rows = int64_t(panel.batch) * side;
  for (int64_t i = start; i < rows; i += step) {
    const int matrix = i / side, row = i % side;
    const float* from = panel.a + matrix * panel.entries + int64_t(row) * panel.n;
    panel.scales[i] = row < panel.n ? levelling_scale<kLevelExponent>(from[row]) : 1.0f;
  }
  const int64_t back = step - 1 - start;
  for (int64_t i = back; i < counters.count; i += step) counters.start[i] = 0;
  mark_packets(panel, one_part ? kPacketPlanes<1> : kPacketPlanes<2>);
}

template <int kParts, bool kAligned>
__device__ __forceinline__ void run_pass(const Panel& panel, int matrices, Phases& phases) {
  Mailbox& box = *dynamic_smem<Mailbox>();
  const int warp = uniform_warp();
  if (warp < kTileBlocks) Worker<kParts, kAligned>(panel, box, phases, warp).run();
  else Feeder<kParts>(panel, matrices, box, phases).run();
}

// Returns the number of matrices to redo, once every pivot of the pass has been seen.
__device__ __forceinline__ int await_verdicts(const Panel& panel, int matrices) {
  int& redone = dynamic_smem<Mailbox>()->redone;
  if (threadIdx.x == kWorkers) {
    Redo seen;
    do seen = load_acquire(panel.redo);
    while (seen.checked_tiles < matrices * panel.tiles);
    redone = seen.redone;
  }
  __syncthreads();
  return redone;
}

// A call of its own, so that its hunger for registers does not cramp the other pass.
template <bool kAligned>
__device__ __noinline__ void run_split_pass(int matrices, Phases phases) {
  run_pass<2, kAligned>(dynamic_smem<Mailbox>()->split_panel, matrices, phases);
}

// If `split` is a redo, factors `rounded` with one part and then, after the last panel, the
// matrices that need it with two. Otherwise all matrices get two. Those that fail are rescued.
template <bool kAligned>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
factor_tiles(const __grid_constant__ Panel rounded, const __grid_constant__ Panel split,
             Counters counters) {
  if (threadIdx.x >= kWorkers) dynamic_smem<Mailbox>()->initialise(split);
  if (rounded.first == 0) {
    if (threadIdx.x < kWorkers) prepare(rounded, counters, split.chosen);
    grid_sync();
  } else {
    __syncthreads();
  }

  Phases phases;
  int matrices = split.batch;
  if (split.chosen) {
    run_pass<1, kAligned>(rounded, matrices, phases);
    if (rounded.rows() > rounded.width) return;
    if ((matrices = await_verdicts(rounded, matrices)) == 0) return;
    if (threadIdx.x < kWorkers) mark_packets(split, kPacketPlanes<2>);
    grid_sync();  // The first pass may still be storing.
    phases.skip_task();
  }
  run_split_pass<kAligned>(matrices, phases);
  if (const int failed = await_verdicts(split, matrices))
    rescue_listed(split.a, split.l, split.n, split.redo->list(), failed,
                  &dynamic_smem<Mailbox>()->everyone);
}

// The regions of the workspace, as offsets in bytes. A redo has its own progress and ticket.
struct Workspace {
  int tiles;
  int64_t history = 0, packets, scales, progress, redo_progress, tickets, redo, rescue, bytes;

  Workspace(int batch, int n) : tiles(ceil_div(n, kTileSide)) {
    const int64_t rows = int64_t(batch) * tiles;
    packets = rows * (tiles - 1) / 2 * kTilePlanes<2> * kPlaneBytes;
    scales = packets + (rows - batch) * kPacketPlanes<2> * kPlaneBytes;
    progress = scales + rows * kTileSide * sizeof(float);
    redo_progress = progress + rows * kProgressStride * sizeof(int);
    tickets = redo_progress + rows * kProgressStride * sizeof(int);
    redo = tickets + round_up((tiles + 1) * sizeof(int), 128);
    rescue = redo + round_up(Redo::bytes(batch), 128);
    bytes = rescue + Redo::bytes(batch);
  }
};

template <class T>
T* region(void* workspace, int64_t offset) {
  return reinterpret_cast<T*>(static_cast<char*>(workspace) + offset);
}

}  // namespace

extern "C" int tiled_workspace_bytes(int64_t* bytes, int batch, int n) {
  *bytes = Workspace(batch, n).bytes;
  return 0;
}

// Factors the tile columns [first, first + width) of every matrix, with operands of `parts` parts.
// Panels come in order. After the last, matrices that one part did not serve are done again.
extern "C" int tiled_factor_panel(const float* a, float* l, void* workspace, const float* update,
                                  void* rounded, int batch, int n, int first, int width, int parts,
                                  int group, int band, int urgent) {
  const Workspace at(batch, n);
  Panel panel = {};
  panel.a = a, panel.l = l, panel.update = update, panel.rounded = static_cast<uint2*>(rounded);
  panel.scales = region<float>(workspace, at.scales);
  panel.history = region<uint4>(workspace, at.history);
  panel.packets = region<uint4>(workspace, at.packets);
  panel.progress = region<int>(workspace, at.progress);
  panel.tickets = region<int>(workspace, at.tickets) + first;
  panel.redo = region<Redo>(workspace, at.redo);
  panel.entries = int64_t(n) * n, panel.batch = batch, panel.n = n, panel.tiles = at.tiles;
  panel.first = first, panel.width = width;
  panel.group = group, panel.urgent = urgent;

  // Bands are made equal, and the first holds the whole diagonal.
  const int rows = at.tiles - first;
  panel.band = std::max(round_up(ceil_div(rows, ceil_div(rows, band)), 2), width);

  Panel split = panel;
  split.redo = region<Redo>(workspace, at.rescue);
  if (parts == 1) {
    split.progress = region<int>(workspace, at.redo_progress);
    split.tickets = region<int>(workspace, at.tickets) + at.tiles;
    split.chosen = panel.redo->list(), split.first = 0, split.width = split.band = at.tiles;
  }
  const bool aligned = n % 4 == 0 && reinterpret_cast<uintptr_t>(a) % 16 == 0;
  LaunchConfig config = {unsigned(sm_count() * kBlocksPerSm), kThreads, sizeof(Mailbox)};
  config.cooperative = true;
  return launch(aligned ? factor_tiles<true> : factor_tiles<false>, config, panel, split,
                Counters{panel.progress, (at.bytes - at.progress) / int64_t(sizeof(int))});
}
