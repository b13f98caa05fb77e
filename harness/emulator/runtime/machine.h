// The emulated card: clusters of blocks of warps of fibers, all on the launching host thread.
#pragma once
#include <cuda_runtime.h>

#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes) ((void)0)
#endif

#pragma GCC visibility push(hidden)
namespace emu {

constexpr size_t kStackBytes = 512 << 10;
constexpr uint32_t kSmemStride = 1 << 20;  // Between the shared memories of a cluster's blocks.
constexpr unsigned kMaxCluster = 16;
constexpr int kPoison = 0xff;  // Reads as NaN in every float format, and as -1.

struct Warp;
struct Block;
struct Cluster;

// An asynchronous copy that has been issued. Bytes from `valid` to `bytes` become zeros.
struct Copy {
  char* to;
  const char* from;  // Null: take `value`.
  uint32_t bytes, valid, group;
  char value[16];
};

struct Fiber : Thread {
  void* sp;
  Warp* warp;
  uint3 index;
  const char* waits_at;  // For reports, with the place from which the runtime was called.
  void* caller;
  char* stack;
  unsigned cluster_phase;
  struct {
    std::vector<Copy> flying;
    uint32_t committed;
  } copies[2];
  // Brent's cycle search over what this thread has polled since the last publication.
  struct {
    uint64_t epoch, mark, polls, repeats;
  } spin;
};

struct Warp {
  unsigned runnable, yielded, live, gathered, asking_active;
  bool queued, lanes_descend;
  Block* block;
  Fiber* lanes;
  unsigned masks[32];
  Collective operations[32];
  alignas(32) Registers registers;
};

// Threads that sleep until the same event.
struct Sleepers {
  std::vector<std::pair<Warp*, unsigned>> warps;
  void sleep(const char* what);
  void wake();
};

struct Barrier {
  Sleepers sleepers;
  unsigned arrived = 0, expected = 0, votes = 0, phase = 0;
  Tally tally{};
  void release_if(bool full);
};

struct MBarrier {
  int arrivals, missing, bytes_due;
  uint32_t parity;
  std::vector<Copy> flying, complete;
  Sleepers sleepers;
};

struct Block {
  uint3 index;
  unsigned rank, live;
  Cluster* cluster;
  char* smem;
  Barrier barriers[16];
  std::deque<MBarrier> mbarriers;
};

struct Cluster {
  std::vector<Block> blocks;
  std::vector<Warp> warps;
  std::vector<Fiber> fibers;
  unsigned live;
  char* smem;
  Barrier barrier;
};

inline Launch launch;
inline std::vector<std::unique_ptr<Cluster>> clusters;  // Those that are resident.
inline Barrier grid_barrier;
inline Fiber& me() { return *static_cast<Fiber*>(self); }
inline Block& my_block() { return *me().warp->block; }

// scheduler.cpp
void suspend(const char* what);
[[noreturn]] void abandon(int status, const std::string& why);

// fibers.cpp
void prepare_fiber(Fiber& fiber, size_t stagger, void (*entry)());
void release_stack(Fiber& fiber);
void enter_fiber();
void switch_fiber(Fiber* from, Fiber* to);  // Null stands for the host.
char* reserve_pages(size_t bytes);

// barriers.cpp
void finish_collectives(Warp& warp);
void leave_barriers(Block& block);

// shared_memory.cpp
void plan_smem();
void open_smem(Cluster& cluster);
void close_smem(Block& block);
void release_smem(Cluster& cluster);
Block& owner_of(uint32_t address);
char* checked_smem(uint32_t address, size_t bytes, size_t alignment, bool may_be_peer,
                   const char* what);

// reports.cpp
std::string text(const char* format, ...) __attribute__((format(printf, 1, 2)));
std::string deadlock_report();
void record_error(int status, const std::string& why);
struct FaultCatcher {  // While one lives, a fault in a kernel fails the launch, not the process.
  FaultCatcher();
  ~FaultCatcher();
};

}  // namespace emu
#pragma GCC visibility pop
