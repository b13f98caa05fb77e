// Entry points that run one stage of divide and conquer on one matrix, in the scaled units.
#include "../../kernels/eigh/divide.cu"

extern "C" int run_leaves(const float* d, const float* e, float* scale, void* pairs, void* high,
                          void* low, int rows) {
  return launch(solve_leaves<true>, {unsigned(rows / kLeafRows), 32 * kLeafWarps},
                TridiagonalBatch{d, e, scale, 1, rows, rows}, static_cast<Eigenpair*>(pairs),
                VectorBlocks{static_cast<__half*>(high), static_cast<__half*>(low), kLeafRows},
                false, kSplitTolerances);
}

__global__ void deflate_node(const Eigenpair* pairs, int split, int size, float tear, float limit,
                             float* poles, float* weights, int* kept_rows, int2* coupled) {
  MergeScratch s(dynamic_smem<float>(), size);
  const int2 counts = deflate(s, pairs, split, size, tear, {limit, 0.0f}, nullptr);
  __syncthreads();
  for (int i = threadIdx.x; i < size; i += blockDim.x) {
    if (i < s.eq.count) poles[i] = s.eq.poles[i], weights[i] = s.eq.weights[i];
    else kept_rows[i - s.eq.count] = s.kept_rows[i - s.eq.count];
  }
  if (threadIdx.x == 0) *coupled = counts;
}

extern "C" int run_deflation(const void* pairs, int split, int size, float tear, float limit,
                             float* poles, float* weights, int* kept_rows, void* coupled) {
  return launch(deflate_node, {1, 64, size_t(MergeScratch::bytes(size))},
                static_cast<const Eigenpair*>(pairs), split, size, tear, limit, poles, weights,
                kept_rows, static_cast<int2*>(coupled));
}

__global__ void solve_equation(SecularEquation eq, float tolerance, float* matched) {
  const int i = threadIdx.x;
  if (i >= eq.count) eq.pad(i);
  __syncthreads();
  const SecularRoot root = find_root<true>(eq, i, tolerance);
  if (i < eq.count) eq.origins[i] = root.origin, eq.offsets[i] = root.offset;
  __syncthreads();
  if (i < eq.count) matched[i] = matching_weight(eq, eq.poles[i]);
}

// Each array has 256 entries.
extern "C" int run_secular(float* poles, float* weights, float* origins, float* offsets,
                           float* matched, int count, float rho, float tolerance) {
  return launch(solve_equation, {1, 256},
                SecularEquation{poles, weights, origins, offsets, count, round_up(count, 4), rho},
                tolerance, matched);
}

extern "C" int run_product(void* recipes, void* terms, int* sources, void* coupled, void* children,
                           void* merged, int rows) {
  const MergePlan plan{static_cast<RowRecipe*>(recipes), static_cast<float2*>(terms), sources,
                       static_cast<int2*>(coupled)};
  const VectorBlocks in{static_cast<__half*>(children), nullptr, TreeLevel{rows, 1}.widest()};
  return launch_product<128, false>(1, {rows, 0}, plan, in,
                                    {static_cast<__half*>(merged), nullptr, rows}, nullptr);
}
