// Cholesky factorisation by 64 x 64 tiles, left-looking, as one launch of tasks that wait on each
// other. See tile_plan.cuh for the tasks, tile_tasks.cuh for their arithmetic and tile_feeder.cuh for
// how they talk. Sums have a fixed order, so the result does not depend on which block ran what.
#include <algorithm>

#include "tile_tasks.cuh"

namespace {

constexpr int kThreads = kWorkers + 32;
constexpr int kPrepareThreads = 256;

template <int kParts, bool kAligned>
__global__ void __launch_bounds__(kThreads, kParts == 1 ? 3 : 2)
factor_tiles(const __grid_constant__ Panel panel) {
  const int matrices = panel.redoing ? panel.redo[0] : panel.batch;
  if (matrices == 0) return;
  Mailbox& box = *dynamic_smem<Mailbox>();
  const int thread = threadIdx.x;
  if (thread < kRoundFloats) box.identity[thread] = round_identity(thread);
  if (thread < kMaxStages)
    mbarrier_init(&box.full[thread], 1), mbarrier_init(&box.empty[thread], kTileBlocks);
  if (thread < kTileBlocks) mbarrier_init(&box.strips[thread], 1);
  if (thread == 0) {
    mbarrier_init(&box.posted, 1);
    mbarrier_init(&box.solved, kTileBlocks), mbarrier_init(&box.factored, kTileBlocks);
  }
  mbarrier_init_fence();
  __syncthreads();
  const int warp = __shfl_sync(kFullWarp, thread / 32, 0);  // Shows the compiler that it is uniform.
  if (warp < kTileBlocks) Worker<kParts, kAligned>(panel, box, warp).run();
  else feed_tasks<kParts>(panel, matrices, box);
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
    scales[i] = row < n ? levelling_scale(a[(matrix * n + row) * n + row]) : 1.0f;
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
    redo = tickets + (tiles + 1) * sizeof(int);
    bytes = redo + (1 + 2 * int64_t(batch)) * sizeof(int);
  }
};

template <class T>
T* region(void* workspace, int64_t offset) {
  return reinterpret_cast<T*>(static_cast<char*>(workspace) + offset);
}

int launch_tiles(Panel panel, int parts, int blocks_per_sm) {
  const bool aligned = panel.n % 4 == 0 && reinterpret_cast<uintptr_t>(panel.a) % 16 == 0;
  const auto kernel = parts == 1 ? (aligned ? factor_tiles<1, true> : factor_tiles<1, false>)
                                 : (aligned ? factor_tiles<2, true> : factor_tiles<2, false>);
  // The ring takes the block's share of shared memory, which also spreads blocks evenly over SMs.
  constexpr int kSlotBytes = kSlotPlanes * kPlaneBytes, kReservedBytes = 2048;
  blocks_per_sm = std::min(blocks_per_sm, parts == 1 ? 3 : 2);
  panel.stages =
      std::min((max_smem_bytes() / blocks_per_sm - kReservedBytes) / kSlotBytes, kMaxStages);
  const size_t smem_bytes = sizeof(Mailbox) + panel.stages * kSlotBytes;
  return launch(kernel, {unsigned(sm_count() * blocks_per_sm), kThreads, smem_bytes}, panel);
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
                 region<int>(workspace, at.redo), false, int64_t(n) * n, batch, n, at.tiles, first, width,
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
  if (int status = launch_tiles(panel, parts, blocks_per_sm)) return status;
  if (parts == 2 || first + width < at.tiles) return 0;

  panel.update = nullptr, panel.rounded = nullptr;
  panel.progress = region<int>(workspace, at.redo_progress);
  panel.tickets = region<int>(workspace, at.tickets) + at.tiles;
  panel.redoing = true, panel.first = 0, panel.width = at.tiles, panel.urgent = 0;
  return launch_tiles(panel, 2, blocks_per_sm);
}
