// The plans of small.cu, continued for orders 33 to 48.
#include "small_solver.cuh"

extern "C" int small_eigh_solve(const float* a, float* q, float* values, int64_t batch, int n) {
  using namespace small_eigh;
  const Problem<float> problem{a, q, values, batch, n};
  if (problem.batch <= sm_count())
    return n <= 36 ? start<36, 2, 2>(problem) : start<48, 2, 2>(problem);
  if (n <= 33) return start<33, 1, 1, 3>(problem);
  if (n <= 36) return start<36, 1, 1, 3>(problem);
  if (n <= 42) return start<42, 1, 1, 3>(problem);
  return start<48, 1, 1, 2>(problem);
}
