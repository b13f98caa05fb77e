// Turns faults and deadlocks into messages that name the thread and the line of source.
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>

#include <map>

#include "machine.h"

namespace emu {
namespace {

constexpr size_t kMaxListed = 12;
constexpr int kFaults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};

int explained_status;
std::string explanation;
bool unreported;  // A kernel has faulted, and nobody has asked why.
struct sigaction old_actions[NSIG];
stack_t old_stack;
pthread_t launcher;

std::string vtext(const char* format, va_list arguments) {
  char buffer[1024];
  vsnprintf(buffer, sizeof buffer, format, arguments);
  return buffer;
}

std::string shell_quoted(const std::string& word) {
  std::string quoted = "'";
  for (char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

// The kernel's own lines at a return address, innermost first.
std::string source_lines(void* address) {
  Dl_info unit, runtime;
  dladdr(&explanation, &runtime);
  if (!address || !dladdr(address, &unit) || unit.dli_fbase == runtime.dli_fbase) return "";
  const size_t offset = static_cast<char*>(address) - static_cast<char*>(unit.dli_fbase) - 1;
  const std::string command = text("LD_PRELOAD= addr2line -i %zx 2>/dev/null -e ", offset);
  FILE* answer = popen((command + shell_quoted(unit.dli_fname)).c_str(), "r");
  if (!answer) return "";
  std::string lines;
  for (char buffer[4096]; fgets(buffer, sizeof buffer, answer);) {
    const std::string line(buffer, strcspn(buffer, "\n"));
    if (line[0] != '?' && line[0] != ':' && line.find("/emulator/include/") == line.npos)
      lines += "\n    at " + line.substr(0, line.find(" (discriminator"));
  }
  pclose(answer);
  return lines;
}

std::string who(const Fiber& fiber) {
  const uint3 block = fiber.warp->block->index;
  return text("block (%u, %u, %u), thread %u", block.x, block.y, block.z, fiber.rank);
}

[[noreturn]] void fail_here(int status, const std::string& why) {
  void* frames[12];
  std::string report = why + ", in " + who(me());
  for (int i = 0, count = backtrace(frames, 12); i < count; ++i) report += source_lines(frames[i]);
  abandon(status, report);
}

void on_fault(int number, siginfo_t* info, void*) {
  if (!self || !pthread_equal(launcher, pthread_self())) {
    sigaction(number, old_actions + number, nullptr);  // Not ours: it recurs, for the old handler.
    return;
  }
  if (number == SIGFPE) fail_here(cudaErrorLaunchFailure, "integer division by zero");
  if (number == SIGILL) fail_here(cudaErrorLaunchFailure, "illegal instruction");
  fail_here(cudaErrorIllegalAddress, text("illegal address %p", info->si_addr));
}

}  // namespace

std::string text(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  std::string result = vtext(format, arguments);
  va_end(arguments);
  return result;
}

void fail(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const std::string why = vtext(format, arguments);
  va_end(arguments);
  if (!self) fprintf(stderr, "popkit emulator: %s, in host code\n", why.c_str()), abort();
  fail_here(cudaErrorLaunchFailure, why);
}

std::string deadlock_report() {
  struct Group {
    const Fiber* first;
    size_t threads;
  };
  std::map<void*, Group> places;
  for (auto& cluster : clusters)
    for (const Fiber& fiber : cluster->fibers)
      if (fiber.warp->live >> fiber.lane & 1)
        ++places.try_emplace(fiber.caller, Group{&fiber, 0}).first->second.threads;
  std::string report = text("deadlock, with %zu blocks resident", clusters.size() * launch.cluster);
  size_t listed = 0;
  for (auto& [caller, group] : places) {
    if (++listed > kMaxListed) break;
    report += text("\n  %zu threads wait at %s, among them ", group.threads, group.first->waits_at);
    report += who(*group.first) + source_lines(caller);
  }
  return report;
}

void record_error(int status, const std::string& why) {
  explained_status = status, explanation = why;
  unreported |= status >= cudaErrorIllegalAddress && status <= cudaErrorLaunchFailure;
  fprintf(stderr, "popkit emulator: %s\n", why.c_str());
}

int reject_launch(int status, const char* why) {
  record_error(status, std::string("invalid launch: ") + why);
  return status;
}

const char* error_text(int status) {
  if (!status) return "no error";
  if (status == explained_status) return unreported = false, explanation.c_str();
  return status == cudaErrorInvalidValue ? "invalid argument" : "error returned by the unit";
}

extern "C" const char* emu_unreported_fault() {
  return std::exchange(unreported, false) ? explanation.c_str() : nullptr;
}

#ifdef __SANITIZE_ADDRESS__
FaultCatcher::FaultCatcher() {}  // The sanitizers report faults themselves.
FaultCatcher::~FaultCatcher() {}
#else
FaultCatcher::FaultCatcher() {
  static stack_t stack{reserve_pages(kStackBytes), 0, kStackBytes};
  struct sigaction action{};
  action.sa_sigaction = on_fault, action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
  launcher = pthread_self();
  sigaltstack(&stack, &old_stack);
  for (int number : kFaults) sigaction(number, &action, old_actions + number);
}

FaultCatcher::~FaultCatcher() {
  for (int number : kFaults) sigaction(number, old_actions + number, nullptr);
  sigaltstack(&old_stack, nullptr);
}

// Units are always built with the compiler's alignment check, which calls this.
struct AlignmentCheck {
  const char* file;
  uint32_t line, column;
  void* type;
  uint8_t log_alignment;
};
extern "C" void __ubsan_handle_type_mismatch_v1_abort(const AlignmentCheck* check, void* pointer) {
  fail("misaligned address: the access needs a multiple of %d, not %p", 1 << check->log_alignment,
       pointer);
}
#endif

}  // namespace emu
