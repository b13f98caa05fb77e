// The small eigensolver for one scalar type, which the build defines as SCALAR.
#include "../eigh/small_solver.cuh"

using Scalar = SCALAR;

// Lanes to a row, by order: as few as keep a row and two vectors in registers.
extern "C" int heev_solve(const Scalar* a, Scalar* q, Real<Scalar>* values, int* status,
                          int* iterations, int64_t batch, int n, bool upper, double tolerance,
                          int limit) {
  using namespace small_eigh;
  const Problem<Scalar> problem{
      a, q, values, batch, n, upper, Real<Scalar>(tolerance), limit, status, iterations};
  constexpr int kLanes = sizeof(Scalar) == 16 ? 2 : 1;
  if (n <= 4) return start<4, 1, 1>(problem);
  if (n <= 8) return start<8, 1, 1>(problem);
  if (n <= 16) return start<16, 1, 1>(problem);
  if (n <= 32 && leaves_card_idle(problem))
    return start<32, 4, kIsComplex<Scalar> ? 4 : 1>(problem);
  if (n <= 32) return start<32, kLanes, kLanes>(problem);
  if (n <= 64) return start<64, 2 * kLanes, 2 * kLanes>(problem);
  return cudaErrorInvalidValue;
}
