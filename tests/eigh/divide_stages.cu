// Entry points that run one stage of divide and conquer on one matrix, in the scaled units.
#include "../../kernels/eigh/divide.cu"

__global__ void solve_leaves(const float* d, const float* e, float* scale, Eigenpair* pairs,
                             VectorRows<true> out) {
  __shared__ LeafScratch scratch;
  const int row = blockIdx.x * kLeafRows;
  *scale = solve_leaf(d, e, gridDim.x * kLeafRows, row + threadIdx.x, scratch, pairs + row,
                      out.from(row, 0), false);
}

extern "C" int run_leaves(const float* d, const float* e, float* scale, Eigenpair* pairs,
                          __half* high, __half* low, unsigned leaves) {
  return launch(solve_leaves, {leaves, 32}, d, e, scale, pairs,
                VectorRows<true>{{high, low}, nullptr, kLeafRows});
}

__global__ void deflate_node(Children children, float limit, float* poles, float* weights,
                             int* order, int* counts) {
  const ClusterCrew block{0, 1};
  MergeScratch s(dynamic_smem<float>(), children.size, 0);
  deflate(block, s, children, limit);
  block.sync();
  block.for_each(children.size, [&](int i) {
    if (i < s.eq.count) poles[i] = s.eq.poles[i], weights[i] = s.eq.weights[i];
    order[i] = s.order[i];
    counts[i] = s.coupled_before(i);
  });
}

extern "C" int run_deflation(const Eigenpair* pairs, int split, int size, float tear, float limit,
                             float* poles, float* weights, int* order, int* counts) {
  return launch(deflate_node, {1, 64, size_t(MergeScratch::bytes(size))},
                Children{pairs, split, size, tear}, limit, poles, weights, order, counts);
}

__global__ void solve_equation(SecularEquation eq, float tolerance, float* matched,
                               float* slopes) {
  const int i = threadIdx.x;
  if (i >= eq.count) eq.pad(i);
  __syncthreads();
  const SecularRoot root = find_root<kWindowPoles, true>(eq, i, tolerance);
  if (i < eq.count) eq.origins[i] = root.origin, eq.offsets[i] = root.offset;
  __syncthreads();
  if (i < eq.count) matched[i] = matching_weight(eq, eq.poles[i]), slopes[i] = root.slope;
}

// Each array has 256 entries.
extern "C" int run_secular(float* poles, float* weights, float* origins, float* offsets,
                           float* matched, float* slopes, int count, float rho, float tolerance) {
  const int padded = std::max(round_up(count, 8), kWindowPoles);
  return launch(solve_equation, {1, 256},
                SecularEquation{poles, weights, origins, offsets, count, padded, rho},
                tolerance, matched, slopes);
}

extern "C" int run_product(RowRecipe* recipes, float2* terms, int* sources, int2* coupled,
                           __half* children, __half* merged, int rows) {
  return launch_product<false>(1, {rows, 0}, {recipes, terms, sources, coupled},
                               {{children}, nullptr, TreeLevel{rows, 1}.widest()},
                               {{merged}, nullptr, rows});
}
