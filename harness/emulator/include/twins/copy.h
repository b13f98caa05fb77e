// CPU twin of kernels/common/copy.cuh.
#pragma once

template <int kBytes>
void cp_async_zfill(Smem to, const void* from, int valid_bytes) {
  static_assert(kBytes == 4 || kBytes == 8 || kBytes == 16);
  emu::cp_async(to.address, from, kBytes, valid_bytes);
}
template <int kBytes>
void cp_async(Smem to, const void* from) {
  cp_async_zfill<kBytes>(to, from, kBytes);
}
inline void cp_async_commit() { emu::commit_copies(emu::kCpAsync); }
template <int kPending> void cp_async_wait() { emu::wait_copies(emu::kCpAsync, kPending); }

inline void bulk_load(Smem to, const void* from, uint32_t bytes, Smem barrier) {
  emu::bulk_load(to.address, from, bytes, barrier.address);
}
inline void bulk_copy_to_peer(Smem to, Smem from, uint32_t bytes, Smem barrier) {
  emu::bulk_copy_to_peer(to.address, from.address, bytes, barrier.address);
}
inline void bulk_store(void* to, Smem from, uint32_t bytes) {
  emu::bulk_store(to, from.address, bytes);
}
inline void bulk_commit() { emu::commit_copies(emu::kBulkStore); }
template <int kPending> void bulk_wait() { emu::wait_copies(emu::kBulkStore, kPending); }
template <int kPending> void bulk_wait_read() { bulk_wait<kPending>(); }

inline void fence_proxy_async() {}
inline void fence_proxy_async_all() {}
inline void prefetch_l2(const void*) {}
inline void bulk_prefetch_l2(const void* from, uint32_t bytes) {
  emu::require_aligned(from, 16, "a bulk prefetch");
  if (bytes % 16) emu::fail("a bulk prefetch of %u bytes, which is no multiple of 16", bytes);
}
