// The plans of small.cu, continued from order 49.
#include "small_solver.cuh"

extern "C" int small_eigh_solve(const float* a, float* q, float* values, int64_t batch, int n) {
  using namespace small_eigh;
  const Problem<float> problem{a, q, values, batch, n};
  if (n <= 56 && !leaves_card_idle(problem)) return start<56, 1, 1, 2>(problem);
  if (n <= 64) return start<64, 2, 2>(problem);
  if (n > 68) return cudaErrorInvalidValue;
  return leaves_card_idle(problem) ? start<68, 2, 2>(problem) : start<68, 1, 1, 3>(problem);
}
