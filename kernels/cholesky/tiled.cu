// Cholesky factorisation by 64 x 64 tiles, left-looking, as one launch of tasks that wait on each
// other. See tile_plan.cuh for the tasks, tile_tasks.cuh for their arithmetic and tile_feeder.cuh for
// how they talk. Sums have a fixed order, so the result does not depend on which block ran what.
#include <algorithm>

#include "tile_tasks.cuh"

namespace {

constexpr int kThreads = kWorkers + 32;
constexpr int kMaxBlocksPerSm = 2;
constexpr int kPrepareThreads = 256;

// A call of its own, so that its hunger for registers does not cramp the other pass.
template <bool kAligned>
__device__ __noinline__ void split_pass(const Panel& shared_panel, int matrices, Phases phases) {
  const Panel panel = shared_panel;
  Mailbox& box = *dynamic_smem<Mailbox>();
  const int warp = __shfl_sync(kFullWarp, threadIdx.x / 32, 0);
  if (warp == kTileBlocks) Feeder<2>(panel, matrices, box, phases).run();
  else Worker<2, kAligned>(panel, box, phases, warp).run();
}

// Factors `rounded` with one part and then, if it is the last panel, the matrices that need it with
// two. An empty `rounded` sends all matrices to the second pass.
template <bool kAligned>
__global__ void __launch_bounds__(kThreads, kMaxBlocksPerSm)
factor_tiles(const __grid_constant__ Panel rounded, const __grid_constant__ Panel split) {
  Mailbox& box = *dynamic_smem<Mailbox>();
  const int warp = __shfl_sync(kFullWarp, threadIdx.x / 32, 0);  // Tells the compiler it is uniform.
  const bool feeds = warp == kTileBlocks;
  if (warp == 0) box.initialise();
  __syncthreads();

  Phases phases;
  int matrices = split.batch;
  if (split.redoing) {
    Feeder<1> feeder(rounded, rounded.batch, box, phases);
    if (feeds) feeder.run();
    else Worker<1, kAligned>(rounded, box, phases, warp).run();
    if (rounded.rows() > rounded.width) return;
    if (threadIdx.x == kWorkers) box.redone = feeder.await_verdicts();
    __syncthreads();
    matrices = box.redone;
    if (matrices == 0) return;
    if (feeds) feeder.await_all_tasks();
    phases.next_task({});
  }
  split_pass<kAligned>(split, matrices, phases);
}

// Finds the scales, clears the counters, and marks the packets that will be polled as unwritten.
__global__ void __launch_bounds__(kPrepareThreads)
prepare_tiles(const float* a, int batch, int n, float* scales, int* counters, int64_t counter_count,
              uint4* packets, int64_t packet_words) {
  const int64_t start = int64_t(blockIdx.x) * kPrepareThreads + threadIdx.x;
  const int64_t step = int64_t(gridDim.x) * kPrepareThreads;
  const int side = round_up(n, kTileSide);
  for (int64_t i = start; i < counter_count; i += step) counters[i] = 0;
  for (int64_t i = start; i < packet_words; i += step)
    packets[i] = make_uint4(kUnwritten, kUnwritten, kUnwritten, kUnwritten);
  for (int64_t i = start; i < int64_t(batch) * side; i += step) {
    const int64_t matrix = i / side, row = i % side;
    const float* from = a + (matrix * n + row) * n;
    if (packet_words && row < min(n, 2 * kTileSide))  // The first two tasks start the chain.
      for (int column = 0; column < row; column += 32) prefetch_l2(from + column);
    scales[i] = row < n ? levelling_scale(from[row]) : 1.0f;
  }
}

// The regions of the workspace, as offsets in bytes. A redo has its own progress and ticket.
struct Workspace {
  int tiles;
  int64_t history = 0, packets, scales, progress, redo_progress, tickets, redo, bytes;

  Workspace(int batch, int n) : tiles(ceil_div(n, kTileSide)) {
    const int64_t rows = int64_t(batch) * tiles;
    packets = rows * (tiles - 1) / 2 * kTilePlanes<2> * kPlaneBytes;
    scales = packets + (rows - batch) * kPacketPlanes<2> * kPlaneBytes;
    progress = scales + rows * kTileSide * sizeof(float);
    redo_progress = progress + rows * kProgressStride * sizeof(int);
    tickets = redo_progress + rows * kProgressStride * sizeof(int);
    redo = tickets + round_up((tiles + 1) * sizeof(int), 128);
    bytes = redo + sizeof(Redo) + 2 * int64_t(batch) * sizeof(int);
  }
};

template <class T>
T* region(void* workspace, int64_t offset) {
  return reinterpret_cast<T*>(static_cast<char*>(workspace) + offset);
}

int launch_tiles(Panel rounded, Panel split, int blocks_per_sm) {
  const bool aligned = split.n % 4 == 0 && reinterpret_cast<uintptr_t>(split.a) % 16 == 0;
  // The ring takes the block's share of shared memory, which also spreads blocks evenly over SMs.
  constexpr int kSlotBytes = kSlotPlanes * kPlaneBytes, kReservedBytes = 1024;
  const int share = (max_smem_bytes() + kReservedBytes) / blocks_per_sm - kReservedBytes;
  rounded.stages = split.stages = std::min<int>((share - sizeof(Mailbox)) / kSlotBytes, kMaxStages);
  const size_t smem_bytes = sizeof(Mailbox) + split.stages * kSlotBytes;
  return launch(aligned ? factor_tiles<true> : factor_tiles<false>,
                {unsigned(sm_count() * blocks_per_sm), kThreads, smem_bytes}, rounded, split);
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
                                  int blocks_per_sm, int group, int stagger, int urgent) {
  const Workspace at(batch, n);
  Panel panel = {a, l, region<float>(workspace, at.scales), update, static_cast<uint2*>(rounded),
                 region<uint4>(workspace, at.history), region<uint4>(workspace, at.packets),
                 region<int>(workspace, at.progress), region<int>(workspace, at.tickets) + first,
                 region<Redo>(workspace, at.redo), false, int64_t(n) * n, batch, n, at.tiles, first, width,
                 group, std::min(stagger, width), 0, urgent};
  if (first == 0) {
    const int planes = urgent == 0 ? 0 : parts == 1 ? kPacketPlanes<1> : kPacketPlanes<2>;
    const int64_t packet_words = int64_t(batch) * (at.tiles - 1) * planes * kPlane;
    const int64_t items = std::max(packet_words, int64_t(batch) * at.tiles * kTileSide);
    const unsigned blocks = std::min<int64_t>(ceil_div(items, kPrepareThreads), 8 * sm_count());
    if (int status = launch(prepare_tiles, {blocks, kPrepareThreads}, a, batch, n,
                            region<float>(workspace, at.scales), panel.progress,
                            (at.bytes - at.progress) / int64_t(sizeof(int)), panel.packets,
                            packet_words))
      return status;
  }
  Panel split = panel;
  if (parts == 1) {
    split.progress = region<int>(workspace, at.redo_progress);
    split.tickets = region<int>(workspace, at.tickets) + at.tiles;
    split.redoing = true, split.first = 0, split.width = at.tiles, split.urgent = 0;
  }
  return launch_tiles(panel, split, blocks_per_sm);
}
