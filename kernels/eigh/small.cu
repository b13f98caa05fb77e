// The small eigensolver for real symmetric matrices in single precision, up to order 32.
//
// A large batch takes time in proportion to its lanes and to the padded order, so the orders here
// and in the other two units lie close enough that one more row never doubles it. Each plan packs
// as many matrices as nearly fill its block's warps.
#include "small_solver.cuh"

extern "C" int small_eigh_solve(const float* a, float* q, float* values, int64_t batch, int n) {
  using namespace small_eigh;
  const Problem<float> problem{a, q, values, batch, n};
  if (n <= 4) return start<4, 1, 1>(problem);
  if (n <= 5) return start<5, 1, 1, 6>(problem);
  if (n <= 8) return start<8, 1, 1>(problem);
  if (n <= 9) return start<9, 1, 1, 7>(problem);
  if (n <= 12) return start<12, 1, 1, 8>(problem);
  if (n <= 16) return start<16, 1, 1>(problem);
  if (leaves_card_idle(problem)) return start<32, 4, 1>(problem);
  if (n <= 18) return start<18, 1, 1, 7>(problem);
  if (n <= 24) return start<24, 1, 1, 5>(problem);
  return start<32, 1, 1>(problem);
}
