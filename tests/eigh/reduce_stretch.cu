// The first panels of a large reduction, as all would take racecheck too long.
#include "../../kernels/eigh/far_kernel.cuh"
#include "../../kernels/eigh/reduce_relay.cuh"
#include "../../kernels/eigh/spread_kernel.cuh"

enum Kernel { kWide, kSpread, kFar };

// Goes on to the next multiple of 4 tiles.
extern "C" int reduce_stretch(const float* scale, const float* norms, void* tiles, void* panels,
                              float* vectors, void* reflectors, int batch, int n, void* scratch,
                              int kernel) {
  Relay relay(scale, norms, tiles, panels, vectors, reflectors, batch, n, ceil_div(n, kTile));
  const int size_left = (relay.range.size - 1) / 4 * 4;
  if (kernel == kFar) return far::reduce_to(relay.range, relay.out, scratch, size_left);
  if (kernel == kSpread) return spread::reduce_to(relay.range, relay.out, scratch, size_left);
  relay.reduce_to<WideLayout>(size_left);
  return relay.status;
}
