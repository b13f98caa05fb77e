// Runs a grid. A warp runs until none of its lanes can, and woken warps go first, so each gets as
// far ahead as the kernel allows: that is what exposes a missing barrier. Clusters run one after
// another, unless a thread waits on memory; then more are admitted, up to what the card would hold.
#include <algorithm>
#include <mutex>
#include <numeric>
#include <random>

#include "machine.h"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace emu {

Thread* self;

namespace {

constexpr int kDefaultSms = 16;
constexpr uint64_t kRepeatsOfDeadlock = 4096;

enum class Order { kAscending, kDescending, kShuffled } order;
std::minstd_rand rng;
std::deque<Warp*> ready;
void (*kernel_body)(void*);
void* kernel_arguments;
int failure;
size_t unstarted, capacity;  // In clusters.
bool cluster_finished;
uint64_t epoch, steps;

size_t volume(dim3 d) { return size_t(d.x) * d.y * d.z; }

uint3 unflatten(size_t i, dim3 d) { return make_uint3(i % d.x, i / d.x % d.y, i / d.x / d.y); }

int blocks_per_sm(size_t threads, size_t smem_bytes) {
  if (!threads || threads > 1024) return 0;
  return std::min(
      {size_t(32), 64 / ((threads + 31) / 32), (kMaxSmemBytes + 1024) / (smem_bytes + 1024)});
}

void read_order() {
  const char* setting = getenv("POPKIT_EMULATOR_ORDER");
  const std::string name = setting ? setting : "ascending";
  order = name == "ascending"    ? Order::kAscending
          : name == "descending" ? Order::kDescending
                                 : Order::kShuffled;
  rng.seed(std::hash<std::string>()(name));
}

template <class Items>
void arrange(Items& items) {
  if (order == Order::kDescending) std::reverse(items.begin(), items.end());
  if (order == Order::kShuffled) std::shuffle(items.begin(), items.end(), rng);
}

bool can_admit() { return unstarted && clusters.size() < capacity; }

// Null hands control to the host loop, which retires and admits clusters.
Warp* next_warp() {
  if (cluster_finished || ready.empty() || (!ready.front()->runnable && can_admit()))
    return nullptr;
  Warp* warp = ready.front();
  ready.pop_front();
  warp->queued = false;
  warp->runnable |= std::exchange(warp->yielded, 0);
  if (order == Order::kShuffled) warp->lanes_descend = rng() >> 8 & 1;
  blockIdx = warp->block->index;
  return warp;
}

Fiber* take_lane(Warp* warp) {
  if (!warp) return nullptr;
  const int lane =
      warp->lanes_descend ? 31 - __builtin_clz(warp->runnable) : __builtin_ctz(warp->runnable);
  warp->runnable &= ~(1u << lane);
  threadIdx = warp->lanes[lane].index;
  return warp->lanes + lane;
}

void fiber_main() {
  enter_fiber();
  kernel_body(kernel_arguments);
  if (!me().copies[kBulkStore].flying.empty())
    fail("a thread exited without waiting for its bulk store");
  Warp& warp = *me().warp;
  Block& block = *warp.block;
  warp.live &= ~(1u << self->lane);
  --block.live;
  cluster_finished = --block.cluster->live == 0;
  published();
  finish_collectives(warp);
  leave_barriers(block);
  if (!block.live) close_smem(block);
  suspend(nullptr);
}

void admit(size_t number) {
  const unsigned threads = volume(launch.block), warps = (threads + 31) / 32;
  Cluster& cluster = *clusters.emplace_back(new Cluster);
  cluster.blocks.resize(launch.cluster);
  cluster.warps.resize(launch.cluster * warps);
  cluster.fibers.resize(cluster.live = launch.cluster * threads);
  Sleepers starting;
  for (unsigned rank = 0; rank < launch.cluster; ++rank) {
    Block& block = cluster.blocks[rank];
    block.index = unflatten(number * launch.cluster + rank, launch.grid);
    block.rank = rank, block.live = threads, block.cluster = &cluster;
    for (unsigned t = 0; t < threads; ++t) {
      Fiber& fiber = cluster.fibers[rank * threads + t];
      Warp& warp = cluster.warps[rank * warps + t / 32];
      if (t % 32 == 0) {
        warp.block = &block, warp.lanes = &fiber, warp.lanes_descend = order == Order::kDescending;
        warp.live = kAllLanes >> (32 - std::min(32u, threads - t));
        starting.warps.emplace_back(&warp, warp.live);
      }
      fiber.registers = &warp.registers, fiber.lane = t % 32, fiber.rank = t;
      fiber.warp = &warp, fiber.index = unflatten(t, launch.block);
      prepare_fiber(fiber, t, fiber_main);
    }
  }
  open_smem(cluster);
  starting.wake();
}

void retire_clusters() {
  for (auto& cluster : clusters) {
    if (cluster->live && !failure) continue;
    for (size_t i = cluster->fibers.size(); i--;) release_stack(cluster->fibers[i]);
    release_smem(*cluster);
    cluster.reset();
  }
  clusters.erase(std::remove(clusters.begin(), clusters.end(), nullptr), clusters.end());
  cluster_finished = false;
}

int check_launch(const Launch& l) {
  if (!volume(l.grid) || l.grid.x > INT_MAX || l.grid.y > 65535 || l.grid.z > 65535)
    return reject_launch(
        cudaErrorInvalidConfiguration,
        text("a grid of (%u, %u, %u) blocks", l.grid.x, l.grid.y, l.grid.z).c_str());
  if (!volume(l.block) || volume(l.block) > 1024 || l.block.z > 64)
    return reject_launch(
        cudaErrorInvalidConfiguration,
        text("a block of (%u, %u, %u) threads", l.block.x, l.block.y, l.block.z).c_str());
  if (l.smem_bytes > kMaxSmemBytes)
    return reject_launch(cudaErrorInvalidValue,
                         text("%zu bytes of shared memory", l.smem_bytes).c_str());
  if (!l.cluster || l.cluster > kMaxCluster || l.grid.x % l.cluster)
    return reject_launch(cudaErrorInvalidClusterSize,
                         text("clusters of %u in a row of %u blocks", l.cluster, l.grid.x).c_str());
  unstarted = volume(l.grid) / l.cluster;
  capacity = std::max(1u, sm_count() / l.cluster) * blocks_per_sm(volume(l.block), l.smem_bytes);
  if (l.cooperative && unstarted > capacity)
    return reject_launch(cudaErrorCooperativeLaunchTooLarge,
                         text("a cooperative grid of %zu blocks, where %zu fit", volume(l.grid),
                              capacity * l.cluster)
                             .c_str());
  return cudaSuccess;
}

bool all_pollers_repeat() {
  for (auto& cluster : clusters)
    for (Fiber& fiber : cluster->fibers) {
      const bool awake = (fiber.warp->runnable | fiber.warp->yielded) >> fiber.lane & 1;
      if (awake && (fiber.spin.epoch != epoch || fiber.spin.repeats < 16)) return false;
    }
  return true;
}

}  // namespace

int sm_count() {
  const char* setting = getenv("POPKIT_EMULATOR_SMS");
  return setting ? std::max(1, atoi(setting)) : kDefaultSms;
}

// Registers are unknown here, and persistent kernels are slow with many blocks: so at most two.
int reported_blocks_per_sm(size_t threads, size_t smem_bytes) {
  return std::min(2, blocks_per_sm(threads, smem_bytes));
}

void suspend(const char* what) {
  Fiber& from = me();
  from.waits_at = what;
  ++steps;
  Warp* warp = from.warp;
  if (!warp->runnable || warp->queued) {
    if (warp->yielded && !warp->queued) warp->queued = true, ready.push_back(warp);
    warp = next_warp();
  }
  switch_fiber(&from, take_lane(warp));
}

void Sleepers::sleep(const char* what) {
  if (warps.empty() || warps.back().first != me().warp) warps.emplace_back(me().warp, 0);
  warps.back().second |= 1u << self->lane;
  suspend(what);
}

void Sleepers::wake() {
  std::sort(warps.begin(), warps.end());
  arrange(warps);
  for (size_t i = warps.size(); i--;) {
    auto [warp, lanes] = warps[i];
    warp->runnable |= lanes;
    if (!std::exchange(warp->queued, true)) ready.push_front(warp);
  }
  warps.clear();
}

void yield() {
  me().warp->yielded |= 1u << self->lane;
  suspend("a polling loop");
}

extern "C" uint64_t emu_steps() { return steps; }

void published() { ++epoch; }

void poll(const void* address, uint64_t seen) {
  if (!self) return;
  me().caller = __builtin_return_address(0);
  auto& spin = me().spin;
  if (spin.epoch != epoch) spin = {epoch, 0, 0, 0};
  const uint64_t mark = reinterpret_cast<uintptr_t>(address) * 0x9e3779b97f4a7c15 + seen + 1;
  if (mark != spin.mark) {
    if (++spin.polls & (spin.polls - 1)) return yield();
    spin.mark = mark, spin.repeats = 0;
  } else if (++spin.repeats % kRepeatsOfDeadlock == 0 && all_pollers_repeat()) {
    abandon(cudaErrorLaunchFailure, deadlock_report());
  }
  yield();
}

void abandon(int status, const std::string& why) {
  record_error(failure = status, why);
  switch_fiber(&me(), nullptr);
  __builtin_unreachable();
}

int run_grid(const Launch& wanted, void (*kernel)(void*), void* arguments) {
  static std::mutex one_launch;
  const std::lock_guard lock(one_launch);
  if (int status = check_launch(wanted)) return status;
  launch = wanted, gridDim = wanted.grid, blockDim = wanted.block;
  kernel_body = kernel, kernel_arguments = arguments;
  failure = cudaSuccess, grid_barrier = {};
  read_order();
  plan_smem();
  std::vector<size_t> numbers(unstarted);
  std::iota(numbers.begin(), numbers.end(), 0);
  arrange(numbers);

  const FaultCatcher catcher;
  while (!failure && (unstarted || !clusters.empty())) {
    if (can_admit()) admit(numbers[numbers.size() - unstarted--]);
    if (ready.empty())
      record_error(failure = cudaErrorLaunchFailure, deadlock_report());
    else
      switch_fiber(nullptr, take_lane(next_warp()));
    retire_clusters();
  }
  ready.clear();
  return failure;
}

}  // namespace emu
