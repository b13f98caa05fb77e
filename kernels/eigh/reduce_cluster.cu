// The blocked reduction from `size` tiles down to what one block takes, by clusters of 16, 8 and 4.
#include "reduce_relay.cuh"

extern "C" int reduce_in_clusters(const float* scale, const float* norms, void* tiles, void* panels,
                                  float* vectors, void* reflectors, int batch, int n, int size) {
  if (size > WideLayout::kSize) return cudaErrorInvalidValue;
  Relay relay(scale, norms, tiles, panels, vectors, reflectors, batch, n, size);
  relay.reduce_to<WideLayout>();
  relay.reduce_to<EightLayout>(has_room(batch) ? EightLayout::kSizeLeft : FourLayout::kSize);
  relay.reduce_to<FourLayout>();
  return relay.status;
}
