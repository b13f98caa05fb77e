// The blocked reduction from 1024 rows down to what one block takes, by clusters of 8 and 4.
#include "reduce_relay.cuh"

extern "C" int reduce_in_clusters(const float* scale, const float* norms, void* tiles, void* panels,
                                  float* vectors, void* reflectors, int batch, int n, int size) {
  Relay relay(scale, norms, tiles, panels, vectors, reflectors, batch, n,
              std::min(size, EightLayout::kSize));
  relay.reduce_to<EightLayout>(has_room(batch) ? EightLayout::kSizeLeft : FourLayout::kSize);
  relay.reduce_to<FourLayout>();
  return relay.status;
}
