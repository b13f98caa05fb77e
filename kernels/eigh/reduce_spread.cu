// The first stretch of the blocked reduction, where it pays to give a matrix the whole card.
#include <initializer_list>

#include "reduce_relay.cuh"
#include "spread_kernel.cuh"

// The size, in tiles, at which clusters should take over. It may be the matrices' own.
//
// A spread step takes 2.5 to 4 µs. A cluster's takes 2 µs with the matrix on chip, 6 µs at
// WideLayout's largest size and 14 to 80 µs beyond, but seven clusters run at once.
extern "C" int spread_size_left(int64_t* size_left, int batch, int n) {
  const int size = ceil_div(n, kTile), wide = std::min(size, WideLayout::kSize);
  if (spread::resident_matrices(size) == 0) *size_left = size;
  else if (spread::resident_matrices(wide) < batch) *size_left = wide;
  else *size_left = std::min(size, WideLayout::kColumns + 4);
  return 0;
}

extern "C" int spread_mail_bytes(int64_t* bytes) {
  *bytes = sizeof(spread::Mail);
  return 0;
}

// `mails` has spread_mail_bytes for each matrix.
extern "C" int reduce_spread(const float* scale, void* tiles, void* panels, float* vectors,
                             void* reflectors, int batch, int n, int size_left, void* mails) {
  Relay relay(scale, tiles, panels, vectors, reflectors, batch, n, 2 * spread::kMostBlocks);
  // At half the largest size, twice as many matrices fit.
  for (int stop : {std::max(size_left, spread::kMostBlocks), size_left})
    if (int status = spread::reduce_to(relay.range, relay.out, mails, stop)) return status;
  return 0;
}
