// The blocked reduction from `size` tiles down to 1024 rows, by clusters of 16 blocks.
#include "reduce_relay.cuh"

extern "C" int reduce_in_wide_clusters(const float* scale, const float* norms, void* tiles,
                                       void* panels, float* vectors, void* reflectors, int batch,
                                       int n, int size) {
  if (size > WideLayout::kSize) return cudaErrorInvalidValue;
  Relay relay(scale, norms, tiles, panels, vectors, reflectors, batch, n, size);
  relay.reduce_to<WideLayout>();
  return relay.status;
}
