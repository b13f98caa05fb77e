// The Jacobi SVD for one scalar type, which the build defines as SCALAR.
#include "solver.cuh"

using Scalar = SCALAR;

extern "C" int svd_solve(const Scalar* a, Scalar* u, Real<Scalar>* values, Scalar* vh, int* status,
                         int* sweeps, int64_t batch, int rows, int columns, bool full,
                         double tolerance, int limit) {
  return jacobi_svd::solve(a, u, values, vh, status, sweeps, batch, rows, columns, full, tolerance,
                           limit);
}
