// The first panels of the reduction by clusters of 16 blocks, as all would take racecheck too long.
#include "../../kernels/eigh/reduce_relay.cuh"

extern "C" int reduce_stretch(const float* scale, void* tiles, void* panels, float* vectors,
                              void* reflectors, int batch, int n) {
  Relay relay(scale, tiles, panels, vectors, reflectors, batch, n, WidestLayout::kSize);
  const int size_left = (relay.range.size - 1) / 4 * 4;
  if (relay.range.size > WideLayout::kSize) relay.reduce_to<WidestLayout>(size_left);
  else relay.reduce_to<WideLayout>(size_left);
  return relay.status;
}
