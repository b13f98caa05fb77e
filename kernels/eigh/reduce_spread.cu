// The first stretches of the blocked reduction, where it pays to give a matrix the whole card:
// in global memory until it fits on chip, then spread over the SMs.
#include <initializer_list>

#include "far_kernel.cuh"
#include "reduce_relay.cuh"
#include "spread_kernel.cuh"

// The size, in tiles, from which a matrix is spread. It may be the matrices' own.
extern "C" int far_size_left(int64_t* size_left, int n) {
  *size_left = std::min(ceil_div(n, kTile), std::max(spread::largest_size(), WideLayout::kSize));
  return 0;
}

// The size at which clusters should take over from there. It may be the same.
//
// A spread step takes 2.5 to 4 µs. A cluster's takes 2 µs with the matrix on chip and 6 µs at
// WideLayout's largest size, but seven clusters run at once.
extern "C" int spread_size_left(int64_t* size_left, int batch, int size) {
  const int wide = std::min(size, WideLayout::kSize);
  if (spread::resident_matrices(wide) < batch) *size_left = wide;
  else *size_left = std::min(size, WideLayout::kColumns + 4);
  return 0;
}

extern "C" int spread_scratch_bytes(int64_t* bytes, int batch, int n) {
  *bytes = std::max<int64_t>(batch * sizeof(spread::Mail), far::scratch_bytes(n));
  return 0;
}

extern "C" int reduce_spread(const float* scale, const float* norms, void* tiles, void* panels,
                             float* vectors, void* reflectors, int batch, int n, int far_left,
                             int size_left, void* scratch) {
  Relay relay(scale, norms, tiles, panels, vectors, reflectors, batch, n, ceil_div(n, kTile));
  if (int status = far::reduce_to(relay.range, relay.out, scratch, far_left)) return status;
  // At half the largest size, twice as many matrices fit.
  for (int stop : {std::max(size_left, spread::kMostBlocks), size_left})
    if (int status = spread::reduce_to(relay.range, relay.out, scratch, stop)) return status;
  return 0;
}
