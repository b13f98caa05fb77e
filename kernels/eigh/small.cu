// The small eigensolver for real symmetric matrices in single precision.
#include "small_solver.cuh"

extern "C" int small_eigh_solve(const float* a, float* q, float* values, int64_t batch, int n) {
  return small_eigh::solve<float>({a, q, values, batch, n});
}
