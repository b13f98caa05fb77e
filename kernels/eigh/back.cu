// The back-transform: from eigenvectors of the tridiagonal matrix to those of the original.
#include <algorithm>

#include "wy_apply.cuh"
#include "wy_factor.cuh"

namespace {

template <class Plan>
int apply_plan(void* rows, void* reflectors, void* scratch, int batch, int n, int m) {
  using Scalar = typename Plan::Scalar;
  constexpr int kFactorWarps = Plan::kPlanes * Plan::kSplit == 4 ? 8 : 4;
  auto* factors = static_cast<typename Plan::Factor*>(scratch);
  auto *strips = static_cast<Scalar*>(rows), *panels = static_cast<Scalar*>(reflectors);
  if (int status = launch(panel_factor_kernel<Scalar, Plan::kPanel, kFactorWarps>,
                          {batch * (round_up(m, Plan::kChunk) / Plan::kPanel), 32 * kFactorWarps},
                          panels, factors, n, m))
    return status;

  BoxMap row_map, panel_map;
  if (int status = describe_boxes(row_map, strips, batch, m, 16 * Plan::kGroups)) return status;
  if (int status = describe_boxes(panel_map, panels, batch, m, Plan::kPanel)) return status;
  LaunchConfig config{1, Plan::kThreads, Plan::kSmemBytes};
  static const int resident = resident_blocks(apply_panels_kernel<Plan>, config);
  config.grid = std::min(resident, batch * ceil_div(m, 16 * Plan::kGroups));
  return launch(apply_panels_kernel<Plan>, config, row_map, panel_map, factors, batch, m);
}

}  // namespace

// rows, reflectors: (batch, m, m), in fp32 if `precise`. m is from 96 to 256 then, else to 1024.
// The rows are transformed in place, and the reflectors are overwritten.
// scratch: 128 (m + 32) bytes for each matrix.
extern "C" int apply_panels(void* rows, void* reflectors, void* scratch, int batch, int n, int m,
                            bool precise) {
  auto* apply = precise ? (m <= 128 ? apply_plan<StripPlan<float, 32, 128, 4, 1>>
                                    : apply_plan<StripPlan<float, 32, 256, 4, 2>>)
                        : (m <= 512 ? apply_plan<StripPlan<__half, 64, 512, 8, 1>>
                                    : apply_plan<StripPlan<__half, 32, 1024, 4, 2>>);
  return apply(rows, reflectors, scratch, batch, n, m);
}

// grams, factors: (blocks, batch, 256, 256), for blocks of 256 reflectors of which the last may be
// short.
extern "C" int factor_wide_blocks(const float* grams, __half* factors, int batch, int m) {
  const dim3 grid(batch, ceil_div(m, kWideBlock), kWideBlock / (kWideWarps * kWideColumns));
  return launch(wide_factor_kernel, {grid, 32 * kWideWarps}, grams, factors, m);
}
