// The plans of small.cu, continued from order 49.
#include "small_solver.cuh"

constexpr int kMaxOrder = 68;

// For a few orders above 64 the pipeline would double the time, up to a batch that gives each
// multiprocessor two waves of three matrices.
extern "C" int small_eigh_largest_batch(int64_t* batch, int n) {
  *batch = n <= kMaxOrder ? 6 * sm_count() : 0;
  return 0;
}

extern "C" int small_eigh_solve(const float* a, float* q, float* values, int64_t batch, int n) {
  using namespace small_eigh;
  const Problem<float> problem{a, q, values, batch, n};
  // Matrices that share a block fill its warps better, but then fewer fit on a multiprocessor.
  const int64_t per_sm = ceil_div(batch, sm_count());
  if (n <= 56 && per_sm > 5) return start<56, 1, 1, 2>(problem);
  if (n <= 56 && per_sm > 2) return start<56, 1, 1>(problem);
  if (n <= 64) return start<64, 2, 2>(problem);
  if (n > kMaxOrder) return cudaErrorInvalidValue;
  // Here two fit, or three slower ones, which pays where that saves a wave.
  if (ceil_div(per_sm, 2) == ceil_div(per_sm, 3)) return start<kMaxOrder, 2, 2>(problem);
  return start<kMaxOrder, 1, 1, 3>(problem);
}
