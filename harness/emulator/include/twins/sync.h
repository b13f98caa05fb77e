// CPU twin of kernels/common/sync.cuh.
#pragma once

inline void barrier_sync(int id, int threads) { emu::named_sync(id, threads); }
inline void barrier_arrive(int id, int threads) { emu::named_arrive(id, threads); }

using emu::cluster_arrive, emu::cluster_rank, emu::cluster_size, emu::cluster_wait;
inline void cluster_arrive_relaxed() { cluster_arrive(); }

inline uint32_t peer_address(Smem local, unsigned rank) {
  return emu::peer_address(local.address, rank);
}
template <class T>
T* peer_smem(T* local, unsigned rank) {
  return reinterpret_cast<T*>(emu::smem_pointer(peer_address(local, rank)));
}

inline void mbarrier_init(Smem barrier, int arrivals) {
  emu::mbarrier_init(barrier.address, arrivals);
}
inline void mbarrier_init_fence() {}
inline void mbarrier_arrive(Smem barrier) { emu::mbarrier_update(barrier.address, 1, 0, false); }
inline void mbarrier_expect_tx(Smem barrier, uint32_t bytes) {
  emu::mbarrier_update(barrier.address, 0, bytes, false);
}
inline void mbarrier_arrive_expect_tx(Smem barrier, uint32_t bytes) {
  emu::mbarrier_update(barrier.address, 1, bytes, false);
}
inline void mbarrier_arrive_peer(Smem barrier) {
  emu::mbarrier_update(barrier.address, 1, 0, true);
}
inline void mbarrier_arrive_peer_release(Smem barrier) { mbarrier_arrive_peer(barrier); }
inline void mbarrier_wait(Smem barrier, uint32_t parity) {
  emu::mbarrier_wait(barrier.address, parity);
}
inline void mbarrier_meet(Smem barrier) { emu::mbarrier_meet(barrier.address); }
inline void mbarrier_wait_cluster(Smem barrier, uint32_t parity) { mbarrier_wait(barrier, parity); }

template <class T>
void st_async(Smem to, T value, Smem barrier) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8 || sizeof(T) == 16);
  emu::st_async(to.address, &value, sizeof value, barrier.address);
}
