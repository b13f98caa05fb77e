// Meeting points of a warp, a block, a cluster and a grid. Exited threads count as arrived.
#include "machine.h"

namespace emu {
namespace {

constexpr const char* kActiveMask = "__activemask";

// Runs the collective that `lane` waits at, if all its partners have come.
void try_collective(Warp& warp, unsigned lane) {
  const unsigned mask = warp.masks[lane], lanes = mask & warp.live;
  if ((warp.gathered & lanes) != lanes) return;
  unsigned elsewhere = 0;
  for (unsigned l = 0; l < 32; ++l)
    elsewhere |= unsigned((warp.masks[l] != mask) | (warp.operations[l] != warp.operations[lane]))
                 << l;
  if (elsewhere & lanes) return;
  warp.gathered &= ~lanes;
  warp.operations[lane](warp.registers, lanes);
  warp.runnable |= lanes;
}

Barrier& named_barrier(int id, int threads) {
  const int in_block = (blockDim.x * blockDim.y * blockDim.z + 31) / 32 * 32;
  if (id < 0 || id > 15 || threads <= 0 || threads % 32 || threads > in_block)
    fail("named barrier %d for %d threads, in a block of %d", id, threads, in_block);
  Barrier& barrier = my_block().barriers[id];
  if (barrier.arrived && barrier.expected != unsigned(threads))
    fail("named barrier %d is used for %d threads and for %u at once", id, threads,
         barrier.expected);
  barrier.expected = threads;
  return barrier;
}

// Named barriers count whole warps, so the first live lane stands in for the missing ones.
unsigned my_weight() {
  const unsigned live = me().warp->live;
  return self->lane == unsigned(__builtin_ctz(live)) ? 33 - __builtin_popcount(live) : 1;
}

// The last thread to come sleeps too, so that the order of the warps is the scheduler's choice.
void arrive_and_sleep(Barrier& barrier, unsigned weight, unsigned expected, const char* what) {
  if ((barrier.arrived += weight) < expected) return barrier.sleepers.sleep(what);
  barrier.sleepers.warps.emplace_back(me().warp, 1u << self->lane);
  barrier.release_if(true);
  suspend(what);
}

}  // namespace

void Barrier::release_if(bool full) {
  if (!full) return;
  tally = {votes, arrived};
  arrived = votes = 0, ++phase;
  sleepers.wake();
}

void collective(Collective operation, unsigned mask) {
  Fiber& fiber = me();
  Warp& warp = *fiber.warp;
  fiber.caller = __builtin_return_address(0);
  if (!(mask >> fiber.lane & 1)) fail("lane %u is not in its own mask %#x", fiber.lane, mask);
  warp.masks[fiber.lane] = mask, warp.operations[fiber.lane] = operation;
  warp.gathered |= 1u << fiber.lane;
  if (!(mask & warp.live & ~warp.gathered)) try_collective(warp, fiber.lane);
  suspend("a warp collective");
}

void finish_collectives(Warp& warp) {
  for (unsigned rest = warp.gathered; rest; rest &= (rest - 1) & warp.gathered)
    try_collective(warp, __builtin_ctz(rest));
}

// The lanes that ask before the warp has nothing else to run are taken to be converged.
unsigned active_lanes() {
  Warp& warp = *me().warp;
  me().caller = __builtin_return_address(0);
  warp.asking_active |= 1u << self->lane;
  warp.yielded |= 1u << self->lane;
  suspend(kActiveMask);
  if (warp.asking_active >> self->lane & 1) {
    unsigned group = 0;
    for (unsigned l = 0; l < 32; ++l)
      if ((warp.asking_active >> l & 1) && warp.lanes[l].caller == me().caller) group |= 1u << l;
    for (unsigned l = 0; l < 32; ++l)
      if (group >> l & 1) warp.registers[0][l] = group;
    warp.asking_active &= ~group;
  }
  return reg(0);
}

Tally block_sync(bool vote) {
  me().caller = __builtin_return_address(0);
  Block& block = my_block();
  Barrier& barrier = block.barriers[0];
  barrier.votes += vote;
  arrive_and_sleep(barrier, 1, block.live, "__syncthreads");
  return barrier.tally;
}

void named_sync(int id, int threads) {
  me().caller = __builtin_return_address(0);
  arrive_and_sleep(named_barrier(id, threads), my_weight(), threads, "a named barrier");
}

void named_arrive(int id, int threads) {
  reg(0) = id, reg(1) = threads;
  collective(
      [](Registers&, unsigned) {
        Barrier& barrier = named_barrier(reg(0), reg(1));
        barrier.release_if((barrier.arrived += 32) >= barrier.expected);
      },
      kAllLanes);
}

void cluster_arrive() {
  Cluster& cluster = *my_block().cluster;
  if (me().cluster_phase) fail("cluster_arrive twice without cluster_wait");
  me().cluster_phase = cluster.barrier.phase + 1;
  cluster.barrier.release_if(++cluster.barrier.arrived == cluster.live);
}

void cluster_wait() {
  me().caller = __builtin_return_address(0);
  Barrier& barrier = my_block().cluster->barrier;
  if (!me().cluster_phase) fail("cluster_wait without cluster_arrive");
  if (barrier.phase != me().cluster_phase) barrier.sleepers.sleep("the cluster barrier");
  me().cluster_phase = 0;
}

void grid_sync() {
  me().caller = __builtin_return_address(0);
  if (!launch.cooperative) fail("a grid barrier needs a cooperative launch");
  const unsigned threads = gridDim.x * gridDim.y * gridDim.z * blockDim.x * blockDim.y * blockDim.z;
  arrive_and_sleep(grid_barrier, 1, threads, "the grid barrier");
}

void leave_barriers(Block& block) {
  block.barriers[0].release_if(block.live && block.barriers[0].arrived == block.live);
  Barrier& barrier = block.cluster->barrier;
  if (me().cluster_phase == barrier.phase + 1) --barrier.arrived;
  barrier.release_if(barrier.arrived && barrier.arrived == block.cluster->live);
}

unsigned cluster_rank() { return my_block().rank; }
unsigned cluster_size() { return launch.cluster; }

uint64_t ticks() {
  static uint64_t count;
  return ++count;
}

}  // namespace emu
