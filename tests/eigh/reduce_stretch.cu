// The first panels of a large reduction, as all would take racecheck too long.
#include "../../kernels/eigh/reduce_relay.cuh"
#include "../../kernels/eigh/spread_kernel.cuh"

// Spread over the card if there are `mails`, else by a cluster of 16 blocks.
extern "C" int reduce_stretch(const float* scale, void* tiles, void* panels, float* vectors,
                              void* reflectors, int batch, int n, void* mails) {
  Relay relay(scale, tiles, panels, vectors, reflectors, batch, n, WidestLayout::kSize);
  const int size_left = (relay.range.size - 1) / 4 * 4;
  if (mails) return spread::reduce_to(relay.range, relay.out, mails, size_left);
  if (relay.range.size > WideLayout::kSize) relay.reduce_to<WidestLayout>(size_left);
  else relay.reduce_to<WideLayout>(size_left);
  return relay.status;
}
