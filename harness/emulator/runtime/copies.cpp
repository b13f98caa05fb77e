// Asynchronous copies and mbarriers. A copy poisons its target in shared memory when it is issued
// and reads its source only when somebody has waited for it: the worst that the card may do.
#include <algorithm>

#include "machine.h"

namespace emu {
namespace {

constexpr uint32_t kMBarrierTag = 0x6d626172;
constexpr int kMaxCount = (1 << 20) - 1;

void land(const Copy& copy) {
  if (copy.valid) memcpy(copy.to, copy.from ? copy.from : copy.value, copy.valid);
  memset(copy.to + copy.valid, 0, copy.bytes - copy.valid);
}

void check_bulk(const void* global, uint32_t bytes) {
  require_aligned(global, 16, "a bulk copy");
  if (bytes % 16) fail("a bulk copy of %u bytes, which is no multiple of 16", bytes);
}

// The word in shared memory holds a tag and the number of the block's record.
MBarrier& find_mbarrier(uint32_t address, bool may_be_peer) {
  const uint2 word =
      *reinterpret_cast<uint2*>(checked_smem(address, 8, 8, may_be_peer, "an mbarrier"));
  auto& records = owner_of(address).mbarriers;
  if (word.x != kMBarrierTag || word.y >= records.size())
    fail("an mbarrier is used before it is initialised, or has been overwritten");
  return records[word.y];
}

void update(MBarrier& barrier, int arrivals, int bytes) {
  barrier.missing -= arrivals, barrier.bytes_due += bytes;
  if (barrier.missing < 0)
    fail("more than %d arrivals in one phase of an mbarrier", barrier.arrivals);
  if (abs(barrier.bytes_due) > kMaxCount) fail("an mbarrier counts too many bytes");
  if (barrier.missing || barrier.bytes_due) return;
  barrier.missing = barrier.arrivals, barrier.parity ^= 1;
  barrier.complete.insert(barrier.complete.end(), barrier.flying.begin(), barrier.flying.end());
  barrier.flying.clear();
  barrier.sleepers.wake();
  published();
}

void send(Copy copy, uint32_t to, size_t alignment, uint32_t barrier_address, const char* what) {
  copy.to = checked_smem(to, copy.bytes, alignment, true, what);
  if (to / kSmemStride != barrier_address / kSmemStride)
    fail("%s: the mbarrier is not in the block that receives the data", what);
  MBarrier& barrier = find_mbarrier(barrier_address, true);
  memset(copy.to, kPoison, copy.bytes);
  barrier.flying.push_back(copy);
  update(barrier, 0, -int(copy.bytes));
}

}  // namespace

void cp_async(uint32_t to, const void* from, int bytes, int valid_bytes) {
  if (valid_bytes < 0 || valid_bytes > bytes)
    fail("cp.async of %d out of %d bytes", valid_bytes, bytes);
  require_aligned(from, bytes, "cp.async");
  char* target = checked_smem(to, bytes, bytes, false, "cp.async");
  memset(target, kPoison, bytes);
  auto& copies = me().copies[kCpAsync];
  copies.flying.push_back({target, static_cast<const char*>(from), uint32_t(bytes),
                           uint32_t(valid_bytes), copies.committed});
}

void bulk_store(void* to, uint32_t from, uint32_t bytes) {
  check_bulk(to, bytes);
  const char* source = checked_smem(from, bytes, 16, false, "a bulk store");
  auto& copies = me().copies[kBulkStore];
  copies.flying.push_back({static_cast<char*>(to), source, bytes, bytes, copies.committed});
}

void commit_copies(CopyKind kind) { ++me().copies[kind].committed; }

void wait_copies(CopyKind kind, int pending_groups) {
  auto& [flying, committed] = me().copies[kind];
  auto copy = flying.begin();
  for (; copy != flying.end() && copy->group + pending_groups < committed; ++copy) land(*copy);
  flying.erase(flying.begin(), copy);
}

void bulk_load(uint32_t to, const void* from, uint32_t bytes, uint32_t barrier) {
  check_bulk(from, bytes);
  send({nullptr, static_cast<const char*>(from), bytes, bytes}, to, 16, barrier, "a bulk copy");
}

void bulk_copy_to_peer(uint32_t to, uint32_t from, uint32_t bytes, uint32_t barrier) {
  bulk_load(to, checked_smem(from, bytes, 16, false, "a bulk copy"), bytes, barrier);
}

void st_async(uint32_t to, const void* value, uint32_t bytes, uint32_t barrier) {
  Copy copy{nullptr, nullptr, bytes, bytes};
  memcpy(copy.value, value, bytes);
  send(copy, to, bytes, barrier, "st.async");
}

void mbarrier_init(uint32_t barrier, int arrivals) {
  if (arrivals < 1 || arrivals > kMaxCount) fail("an mbarrier for %d arrivals", arrivals);
  auto& records = my_block().mbarriers;
  *reinterpret_cast<uint2*>(checked_smem(barrier, 8, 8, false, "an mbarrier")) =
      make_uint2(kMBarrierTag, records.size());
  records.push_back({arrivals, arrivals});
}

void mbarrier_update(uint32_t barrier, int arrivals, uint32_t expected_bytes, bool may_be_peer) {
  update(find_mbarrier(barrier, may_be_peer), arrivals, expected_bytes);
}

void mbarrier_wait(uint32_t address, uint32_t parity) {
  me().caller = __builtin_return_address(0);
  MBarrier& barrier = find_mbarrier(address, false);
  while (barrier.parity == (parity & 1)) barrier.sleepers.sleep("an mbarrier");
  std::for_each(barrier.complete.begin(), barrier.complete.end(), land);
  barrier.complete.clear();
}

void mbarrier_meet(uint32_t address) {
  const uint32_t parity = find_mbarrier(address, false).parity;
  mbarrier_update(address, 1, 0, false);
  mbarrier_wait(address, parity);
}

}  // namespace emu
