// What an emulated unit sees of the runtime, which is built once and shared by all units.
#pragma once
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <emu/vectors.h>

// The scheduler rewrites these whenever it switches threads.
extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;
constexpr int warpSize = 32;

namespace emu {

constexpr unsigned kAllLanes = 0xffffffffu;
constexpr size_t kMaxSmemBytes = 227 << 10, kDefaultSmemBytes = 48 << 10;
// An `extern __shared__` array is given this length, which no static one can have.
constexpr size_t kDynamicLength = 262147;

// Operands and results of a warp collective, as [register][lane]. A lane writes its own column and
// waits; the last to come computes the whole warp's result, once.
using Registers = uint32_t[10][32];
using Collective = void (*)(Registers&, unsigned lanes);

struct Thread {
  Registers* registers;
  unsigned lane, rank, loop_turns;
};
extern Thread* self;  // Null in host code.

struct Launch {
  dim3 grid, block;
  size_t smem_bytes;
  unsigned cluster;
  bool cooperative;
};

// Each returns a CUDA status; error_text has the details of the latest failure.
int run_grid(const Launch& launch, void (*kernel)(void*), void* arguments);
int reject_launch(int status, const char* why);
const char* error_text(int status);
int sm_count();
int reported_blocks_per_sm(size_t threads, size_t smem_bytes);

// Abandons the launch, which then returns an error that names the thread and the source line.
[[noreturn]] void fail(const char* format, ...) __attribute__((format(printf, 1, 2)));

void collective(Collective operation, unsigned mask);
unsigned active_lanes();
struct Tally {
  unsigned yes, voters;
};
Tally block_sync(bool vote);
void named_sync(int id, int threads);
void named_arrive(int id, int threads);
void cluster_arrive();
void cluster_wait();
void grid_sync();
unsigned cluster_rank();
unsigned cluster_size();
uint64_t ticks();

// Waiting on memory. `poll` lets all other threads run, and reports a deadlock when every poller
// keeps seeing the same values while nobody calls `published`.
void yield();
void poll(const void* address, uint64_t seen);
void published();

// Called in the condition of every open-ended loop, so that one that spins on a volatile ends.
constexpr void loop_turn() {
  if (!__builtin_is_constant_evaluated() && self && ++self->loop_turns % 4096 == 0) yield();
}

// Shared addresses are offsets into the memory of the whole cluster.
char* dynamic_smem();
uint32_t smem_address(const void* pointer);
char* smem_pointer(uint32_t address);
uint32_t peer_address(uint32_t address, unsigned rank);

enum CopyKind { kCpAsync, kBulkStore };
void cp_async(uint32_t to, const void* from, int bytes, int valid_bytes);
void bulk_store(void* to, uint32_t from, uint32_t bytes);
void commit_copies(CopyKind kind);
void wait_copies(CopyKind kind, int pending_groups);
void bulk_load(uint32_t to, const void* from, uint32_t bytes, uint32_t barrier);
void bulk_copy_to_peer(uint32_t to, uint32_t from, uint32_t bytes, uint32_t barrier);
void st_async(uint32_t to, const void* value, uint32_t bytes, uint32_t barrier);
void mbarrier_init(uint32_t barrier, int arrivals);
void mbarrier_update(uint32_t barrier, int arrivals, uint32_t expected_bytes, bool may_be_peer);
void mbarrier_meet(uint32_t barrier);
void mbarrier_wait(uint32_t barrier, uint32_t parity);

// The collectives. Their operands are described where they are used.
void converge(Registers&, unsigned), shuffle(Registers&, unsigned), ballot(Registers&, unsigned),
    match(Registers&, unsigned), movmatrix(Registers&, unsigned), mma_tf32(Registers&, unsigned);
template <int kDepth, bool kHalfSum> void mma_f16(Registers&, unsigned);
template <int kTiles, bool kTranspose, bool kStore> void move_tiles(Registers&, unsigned);

inline uint32_t& reg(int index) { return (*self->registers)[index][self->lane]; }

template <class To, class From>
To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

inline void require_aligned(const void* pointer, size_t bytes, const char* what) {
  if (reinterpret_cast<uintptr_t>(pointer) % bytes)
    fail("misaligned address: %s needs a multiple of %zu, not %p", what, bytes, pointer);
}

// What cudaGetLastError returns. Each unit has its own, as it has its own CUDA runtime.
__attribute__((visibility("hidden"))) inline int last_error;
inline int remember(int status) { return status ? last_error = status : 0; }

template <class Body>
int run(const Launch& launch, Body body) {
  return remember(run_grid(launch, [](void* closure) { (*static_cast<Body*>(closure))(); }, &body));
}

}  // namespace emu
