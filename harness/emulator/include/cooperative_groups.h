// Blocks, tiles of a warp, clusters and grids. Coalesced groups are not emulated.
#pragma once
#include <cuda_runtime.h>

namespace cooperative_groups {

struct thread_block {
  static void sync() { __syncthreads(); }
  static unsigned thread_rank() { return emu::self->rank; }
  static unsigned size() { return blockDim.x * blockDim.y * blockDim.z; }
  static unsigned num_threads() { return size(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 group_dim() { return blockDim; }
};

template <unsigned kSize, class Parent = void>
struct thread_block_tile {
  static_assert(kSize <= 32, "cannot be emulated: a tile of more than one warp");
  static unsigned first() { return emu::self->lane & -kSize; }
  static unsigned mask() { return emu::kAllLanes >> (32 - kSize) << first(); }
  static void sync() { __syncwarp(mask()); }
  static unsigned thread_rank() { return emu::self->lane % kSize; }
  static constexpr unsigned size() { return kSize; }
  static constexpr unsigned num_threads() { return kSize; }
  unsigned parent_rank, parent_size;
  unsigned meta_group_rank() const { return parent_rank / kSize; }
  unsigned meta_group_size() const { return (parent_size + kSize - 1) / kSize; }
  template <class T> static T shfl(T v, int rank) { return __shfl_sync(mask(), v, rank, kSize); }
  template <class T> static T shfl_up(T v, int by) { return __shfl_up_sync(mask(), v, by, kSize); }
  template <class T> static T shfl_down(T v, int by) {
    return __shfl_down_sync(mask(), v, by, kSize);
  }
  template <class T> static T shfl_xor(T v, int by) {
    return __shfl_xor_sync(mask(), v, by, kSize);
  }
  static int any(int vote) { return __any_sync(mask(), vote); }
  static int all(int vote) { return __all_sync(mask(), vote); }
  static unsigned ballot(int vote) { return __ballot_sync(mask(), vote) >> first(); }
};

// A group of whole blocks.
template <class Group>
struct many_blocks {
  static size_t thread_rank() {
    return Group::block_rank() * thread_block::size() + emu::self->rank;
  }
  static size_t size() { return Group::num_blocks() * thread_block::size(); }
  static size_t num_threads() { return size(); }
};

struct cluster_group : many_blocks<cluster_group> {
  static void sync() { emu::cluster_arrive(), emu::cluster_wait(); }
  static unsigned block_rank() { return emu::cluster_rank(); }
  static unsigned num_blocks() { return emu::cluster_size(); }
  static dim3 dim_blocks() { return num_blocks(); }
  template <class T> static T* map_shared_rank(T* local, int rank) {
    return reinterpret_cast<T*>(
        emu::smem_pointer(emu::peer_address(emu::smem_address(local), rank)));
  }
};

struct grid_group : many_blocks<grid_group> {
  static void sync() { emu::grid_sync(); }
  static size_t block_rank() {
    return (size_t(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  }
  static size_t num_blocks() { return size_t(gridDim.x) * gridDim.y * gridDim.z; }
};

inline thread_block this_thread_block() { return {}; }
inline cluster_group this_cluster() { return {}; }
inline grid_group this_grid() { return {}; }
template <class Group> void sync(const Group& group) { group.sync(); }

template <unsigned kSize, class Parent>
thread_block_tile<kSize> tiled_partition(const Parent& parent) {
  return {parent.thread_rank(), parent.size()};
}

template <class T> struct plus {
  T operator()(T a, T b) const { return a + b; }
};
template <class T> struct less {
  T operator()(T a, T b) const { return emu::least(a, b); }
};
template <class T> struct greater {
  T operator()(T a, T b) const { return emu::greatest(a, b); }
};

template <class Tile, class T, class Combine>
T reduce(const Tile& tile, T value, Combine combine) {
  for (int by = Tile::size() / 2; by > 0; by /= 2) value = combine(value, tile.shfl_xor(value, by));
  return value;
}

}  // namespace cooperative_groups
