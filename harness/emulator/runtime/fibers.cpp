// Stacks, and the switch between them.
#include <sys/mman.h>
#include <unistd.h>

#include "machine.h"

// Saves the callee-saved registers on this stack and continues on another one.
extern "C" __attribute__((visibility("hidden"))) void emu_switch(void** save_sp, void* next_sp);

#if defined(__x86_64__)
constexpr int kFrameWords = 8, kReturnWord = 6;
asm(R"(.pushsection .text
emu_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
.popsection)");
#elif defined(__aarch64__)
constexpr int kFrameWords = 20, kReturnWord = 11;
asm(R"(.pushsection .text
.balign 4
emu_switch:
  stp x19, x20, [sp, -160]!; stp x21, x22, [sp, 16]; stp x23, x24, [sp, 32]
  stp x25, x26, [sp, 48]; stp x27, x28, [sp, 64]; stp x29, x30, [sp, 80]
  stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]; stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x21, x22, [sp, 16]; ldp x23, x24, [sp, 32]; ldp x25, x26, [sp, 48]
  ldp x27, x28, [sp, 64]; ldp x29, x1, [sp, 80]
  ldp d8, d9, [sp, 96]; ldp d10, d11, [sp, 112]; ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]
  ldp x19, x20, [sp], 160
  mov x30, xzr
  ret x1
.popsection)");
#else
#error "the emulator runs on x86-64 and aarch64"
#endif

namespace emu {
namespace {

// A guard page costs a mapping, of which a process may have only about 65,000.
constexpr size_t kGuardedStacks = 16384;
std::vector<char*> spare_stacks;
size_t stack_count;
struct {
  void* sp;
  const void* stack;
  size_t bytes;
} host;

char* take_stack() {
  if (spare_stacks.empty()) {
    // The odd page keeps the stacks out of each other's TLB sets.
    const size_t page = getpagesize(), stride = kStackBytes + page, batch = 32;
    char* pages = reserve_pages(batch * stride);
    for (size_t i = batch; i--;) {
      if (++stack_count <= kGuardedStacks) mprotect(pages + i * stride, page, PROT_NONE);
      spare_stacks.push_back(pages + i * stride + page);
    }
  }
  char* stack = spare_stacks.back();
  spare_stacks.pop_back();
  return stack;
}

}  // namespace

char* reserve_pages(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) perror("popkit emulator: mmap"), abort();
  madvise(pages, bytes, MADV_NOHUGEPAGE);
  return static_cast<char*>(pages);
}

void prepare_fiber(Fiber& fiber, size_t stagger, void (*entry)()) {
  fiber.stack = take_stack();
  // Staggered tops keep the stacks out of each other's cache sets.
  void** frame =
      reinterpret_cast<void**>(fiber.stack + kStackBytes - stagger % 32 * 128) - kFrameWords;
  memset(frame, 0, kFrameWords * sizeof(void*));
  frame[kReturnWord] = reinterpret_cast<void*>(entry);
  fiber.sp = frame;
}

void release_stack(Fiber& fiber) {
  // A fiber never unwinds, so the red zones of its last frames are still marked.
  ASAN_UNPOISON_MEMORY_REGION(fiber.sp, fiber.stack + kStackBytes - static_cast<char*>(fiber.sp));
  spare_stacks.push_back(fiber.stack);
}

#ifdef __SANITIZE_ADDRESS__
static bool left_host;

void enter_fiber() {
  __sanitizer_finish_switch_fiber(nullptr, left_host ? &host.stack : nullptr,
                                  left_host ? &host.bytes : nullptr);
}

static void announce_switch(Fiber* from, Fiber* to) {
  left_host = !from;
  __sanitizer_start_switch_fiber(nullptr, to ? to->stack : host.stack,
                                 to ? kStackBytes : host.bytes);
}
#else
void enter_fiber() {}
static void announce_switch(Fiber*, Fiber*) {}
#endif

void switch_fiber(Fiber* from, Fiber* to) {
  if (from == to) return;
  self = to;
  announce_switch(from, to);
  emu_switch(from ? &from->sp : &host.sp, to ? to->sp : host.sp);
  enter_fiber();
}

}  // namespace emu
