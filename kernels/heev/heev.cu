// The small eigensolver for one scalar type, which the build defines as SCALAR.
#include "../eigh/small_solver.cuh"

using Scalar = SCALAR;

extern "C" int heev_solve(const Scalar* a, Scalar* q, Real<Scalar>* values, int* status,
                          int* iterations, int64_t batch, int n, bool upper, double tolerance,
                          int limit) {
  return small_eigh::solve<Scalar>(
      {a, q, values, batch, n, upper, Real<Scalar>(tolerance), limit, status, iterations});
}
