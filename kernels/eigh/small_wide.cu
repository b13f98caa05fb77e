// The plans of small.cu, continued from order 49.
#include "small_solver.cuh"

extern "C" int small_eigh_solve(const float* a, float* q, float* values, int64_t batch, int n) {
  using namespace small_eigh;
  const Problem<float> problem{a, q, values, batch, n};
  if (n <= 56 && batch > 6 * sm_count()) return start<56, 1, 1, 4>(problem);
  return start<64, 2, 2>(problem);
}
