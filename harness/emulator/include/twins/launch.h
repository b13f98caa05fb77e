// CPU twin of kernels/common/launch.cuh.
#pragma once

template <class... Params, class... Args>
int launch(void (*kernel)(Params...), const LaunchConfig& c, Args... args) {
  return [&](Params... params) {
    return emu::run({c.grid, c.block, c.smem_bytes, c.cluster, c.cooperative},
                    [&] { kernel(params...); });
  }(args...);
}

inline int sm_count() { return emu::sm_count(); }
inline int max_smem_bytes() { return emu::kMaxSmemBytes; }

template <class... Params>
int resident_clusters(void (*)(Params...), LaunchConfig c) {
  const int threads = c.block.x * c.block.y * c.block.z;
  return emu::reported_blocks_per_sm(threads, c.smem_bytes) * (sm_count() / c.cluster);
}

template <class T>
T* dynamic_smem() {
  return reinterpret_cast<T*>(emu::dynamic_smem());
}
