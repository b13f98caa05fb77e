// Cholesky factorisation by 64 x 64 tiles, left-looking, as one launch of tasks that wait on each
// other. See tile_plan.cuh for the tasks, tile_tasks.cuh for their arithmetic and tile_feeder.cuh for
// how they talk. Sums have a fixed order, so the result does not depend on which team ran what.
//
// A team is four workers and a feeder, and a block, which has an SM to itself, is TEAMS of them. One
// team has the registers for the shortest chain of pivots; two keep memory and tensor cores busier.
#include <cooperative_groups.h>

#include <algorithm>

#include "tile_tasks.cuh"

#ifndef TEAMS
#define TEAMS 2
#endif

namespace {

constexpr int kTeams = TEAMS, kTeamWarps = kTileBlocks + 1, kThreads = kTeams * kTeamWarps * 32;
constexpr int kSlotBytes = kSlotPlanes * kPlaneBytes;

// What the first panel clears.
struct Counters {
  int* start;
  int64_t count;
};

__host__ __device__ constexpr int team_bytes(int stages) {
  return sizeof(Mailbox) + stages * kSlotBytes;
}

__device__ __forceinline__ Seat find_seat(int stages) {
  const int warp = __shfl_sync(kFullWarp, threadIdx.x / 32, 0);  // Tells the compiler it is uniform.
  const int team = kTeams > 1 && warp >= kTeamWarps;
  const auto box = [&](int i) {
    return reinterpret_cast<Mailbox*>(dynamic_smem<char>() + i * team_bytes(stages));
  };
  return {*box(team), kTeams > 1 ? box(1 - team) : nullptr, team, warp - team * kTeamWarps};
}

// Finds the scales, clears the counters, and marks the packets that will be polled as unwritten.
__device__ __forceinline__ void prepare(const Panel& panel, Counters counters, int packet_planes) {
  // Neighbouring warps go to different SMs, since few rows may have to be read.
  const int64_t start = (threadIdx.x / 32 * gridDim.x + blockIdx.x) * 32 + lane_index();
  const int step = gridDim.x * kThreads, side = panel.tiles * kTileSide;
  const int64_t rows = int64_t(panel.batch) * side;
  for (int64_t i = start; i < rows; i += step) {
    const int matrix = i / side, row = i % side;
    const float* from = panel.a + matrix * panel.entries + int64_t(row) * panel.n;
    if (panel.urgent && row < min(panel.n, 2 * kTileSide))  // The first two tasks start the chain.
      for (int column = 0; column < row; column += 32) prefetch_l2(from + column);
    panel.scales[i] = row < panel.n ? levelling_scale(from[row]) : 1.0f;
  }
  const int64_t back = step - 1 - start;
  for (int64_t i = back; i < counters.count; i += step) counters.start[i] = 0;
  if (panel.urgent == 0) return;
  for (int64_t i = back; i < int64_t(panel.batch) * (panel.tiles - 1) * packet_planes * kPlane; i += step)
    panel.packets[i] = make_uint4(kUnwritten, kUnwritten, kUnwritten, kUnwritten);
}

template <int kParts, bool kAligned>
__device__ __forceinline__ void run_pass(const Panel& panel, int matrices, Phases& phases) {
  const Seat seat = find_seat(panel.stages);
  if (seat.warp < kTileBlocks) Worker<kParts, kAligned>(panel, seat, phases).run();
  else Feeder<kParts>(panel, matrices, seat.box, phases).run(seat.team * gridDim.x + blockIdx.x);
}

// A call of its own, so that its hunger for registers does not cramp the other pass.
template <bool kAligned>
__device__ __noinline__ void run_split_pass(const Panel& parameter, int matrices, Phases phases) {
  const Panel panel = parameter;
  run_pass<2, kAligned>(panel, matrices, phases);
}

// Returns the number of matrices to redo, once all have been factored.
__device__ __forceinline__ int await_verdicts(const Panel& panel) {
  int& redone = dynamic_smem<Mailbox>()->redone;
  if (threadIdx.x == kWorkers) {
    Redo seen;
    do seen = load_acquire(panel.redo);
    while (seen.matrices < panel.batch);
    redone = seen.redone;
  }
  __syncthreads();
  return redone;
}

// If `split` is a redo, factors `rounded` with one part and then, after the last panel, the matrices
// that need it with two. Otherwise all matrices get two.
template <bool kAligned>
__global__ void __launch_bounds__(kThreads, 1)
factor_tiles(const __grid_constant__ Panel rounded, const __grid_constant__ Panel split,
             Counters counters) {
  if (const Seat seat = find_seat(split.stages); seat.warp == kTileBlocks) seat.box.initialise();
  if (rounded.first == 0) {
    prepare(rounded, counters, split.redoing ? kPacketPlanes<1> : kPacketPlanes<2>);
    cooperative_groups::this_grid().sync();
  } else {
    __syncthreads();
  }

  Phases phases;
  int matrices = split.batch;
  if (split.redoing) {
    run_pass<1, kAligned>(rounded, matrices, phases);
    if (rounded.rows() > rounded.width || (matrices = await_verdicts(rounded)) == 0) return;
    cooperative_groups::this_grid().sync();  // The first pass may still be storing.
    phases.next_task({});
  }
  run_split_pass<kAligned>(split, matrices, phases);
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

}  // namespace

extern "C" int tiled_workspace_bytes(int64_t* bytes, int batch, int n) {
  *bytes = Workspace(batch, n).bytes;
  return 0;
}

// Factors the tile columns [first, first + width) of every matrix, with operands of `parts` parts.
// Panels come in order. After the last, matrices that one part did not serve are done again.
extern "C" int tiled_factor_panel(const float* a, float* l, void* workspace, const float* update,
                                  void* rounded, int batch, int n, int first, int width, int parts,
                                  int group, int stagger, int urgent) {
  const Workspace at(batch, n);
  const int stages =
      std::min((max_smem_bytes() / kTeams - team_bytes(0)) / kSlotBytes, kMaxStages);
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
  panel.group = group, panel.stagger = std::min(stagger, width), panel.urgent = urgent;
  panel.teams = sm_count() * kTeams, panel.stages = stages;

  Panel split = panel;
  if (parts == 1) {
    split.progress = region<int>(workspace, at.redo_progress);
    split.tickets = region<int>(workspace, at.tickets) + at.tiles;
    split.redoing = true, split.first = 0, split.width = at.tiles, split.urgent = 0;
  }
  const bool aligned = n % 4 == 0 && reinterpret_cast<uintptr_t>(a) % 16 == 0;
  const LaunchConfig config = {unsigned(sm_count()), kThreads, size_t(kTeams * team_bytes(stages)), 1, true};
  return launch(aligned ? factor_tiles<true> : factor_tiles<false>, config, panel, split,
                Counters{panel.progress, (at.bytes - at.progress) / int64_t(sizeof(int))});
}
