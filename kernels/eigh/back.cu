// The back-transform: from eigenvectors of the tridiagonal matrix to those of the original.
#include <algorithm>

#include "wy_apply.cuh"
#include "wy_factor.cuh"

namespace {

template <class Plan>
int apply_plan(void* rows, void* reflectors, void* scratch, int batch, int n, int m) {
  using Scalar = typename Plan::Scalar;
  constexpr int kFactorWarps = 128 / Plan::kPanel;
  auto* factors = static_cast<typename Plan::Factor*>(scratch);
  if (int status = launch(panel_factor_kernel<Scalar, Plan::kPanel, Plan::kChunk, kFactorWarps>,
                          {dim3(batch, ceil_div(m, Plan::kPanel)), 32 * kFactorWarps},
                          static_cast<Scalar*>(reflectors), factors, n, m))
    return status;

  LaunchConfig config{1, 32 * Plan::kWarps, sizeof(typename Plan::Shared)};
  static const int resident = resident_blocks(apply_panels_kernel<Plan>, config);
  config.grid = std::min(resident, batch * ceil_div(m, Plan::kRows));
  return launch(apply_panels_kernel<Plan>, config, static_cast<Scalar*>(rows),
                static_cast<const Scalar*>(reflectors), factors, batch, m);
}

}  // namespace

// rows, reflectors: (batch, m, m), fp32 if `precise` (m <= 320) and fp16 otherwise (m <= 1024).
// The rows are transformed in place, and the reflectors are overwritten.
// scratch: 192 (m + 32) bytes for each matrix.
extern "C" int apply_panels(void* rows, void* reflectors, void* scratch, int batch, int n, int m,
                            bool precise) {
  auto* apply = precise ? (m <= 128   ? apply_plan<StripPlan<float, 32, 32, 128, 4>>
                                      : apply_plan<StripPlan<float, 32, 32, 320, 4>>)
                        : (m <= 512 ? apply_plan<StripPlan<__half, 64, 64, 512, 8>>
                                    : apply_plan<StripPlan<__half, 32, 64, 1024, 8, 2>>);
  return apply(rows, reflectors, scratch, batch, n, m);
}

// grams, factors: (blocks, batch, 256, 256), for blocks of 256 reflectors of which the last may be
// short.
extern "C" int factor_wide_blocks(const float* grams, __half* factors, int batch, int m) {
  const dim3 grid(batch, ceil_div(m, kWideBlock), kWideBlock / (kWideWarps * kWideColumns));
  return launch(wide_factor_kernel, {grid, 32 * kWideWarps}, grams, factors, m);
}
