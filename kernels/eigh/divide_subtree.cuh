// The bottom of the tree in one launch: a block solves up to kSubtreeRows rows, a thread a row,
// with all vectors in shared memory until the last merge writes them out.
//
// The warps of a node have a barrier of their own, so nodes do not wait for their neighbours. A
// warp generates its coefficients for a whole child at once, and keeps them in registers while that
// child's columns pass by. The new ends are summed in fp32 from the same coefficients.
// Deflated rows go through the same product: each has a faint, distant pole that only it can feel.
#pragma once
#include "../common/launch.cuh"
#include "../common/sync.cuh"
#include "divide_deflate.cuh"
#include "divide_leaf.cuh"

constexpr int kSubtreeRows = 256;

// A deflated row's recipe gives its own term a coefficient of 1. Every other coefficient in
// that row, and of that term, is far below the smallest fp16.
constexpr float kFaintWeight = 0x1p-60f, kKeptNorm = 0x1p70f;

__device__ __forceinline__ float faint_pole(int row) { return kFarPole + 16.0f * row; }

// The warps of one node, a thread a row.
struct NodeCrew {
  int first_of_warp;
  uint64_t* barrier;

  template <class Body>
  __device__ __forceinline__ void for_each(int count, Body body) const {
    if (first_of_warp < count) body(first_of_warp + threadIdx.x % 32);
  }

  __device__ __forceinline__ void sync() const { mbarrier_meet(barrier); }
  __device__ __forceinline__ void publish(float* place, float value) const { *place = value; }
};

// A row of shared memory holds a row of the subtree's children, then one of its grandchildren.
// Deeper levels alternate between the same two places.
template <bool kSplit>
struct SubtreeLayout {
  int rows, child_columns, plane_columns, stride;

  __host__ __device__ explicit SubtreeLayout(TreeLevel level) {
    rows = level.widest();
    child_columns = TreeLevel{level.rows, level.depth + 1}.widest();
    plane_columns = child_columns + TreeLevel{level.rows, level.depth + 2}.widest();
    // An odd number of 16 bytes keeps ldmatrix clear of conflicts. A leaf borrows its own rows.
    constexpr int kLeast = round_up(sizeof(LeafScratch) / sizeof(__half) / kLeafRows, 16);
    stride = VectorRows<kSplit>::kPlanes * plane_columns;
    stride = (stride < kLeast ? kLeast : stride) + 8;
  }

  __host__ __device__ size_t bytes() const {
    return rows * (stride * sizeof(__half) + sizeof(Eigenpair)) + MergeScratch::bytes(rows);
  }

  // The vectors of the nodes `height` levels below the subtree's top, from `row` on.
  __device__ VectorRows<kSplit> vectors(int height, int row) const {
    __half* high = dynamic_smem<__half>() + row * stride + (height & 1 ? 0 : child_columns);
    VectorRows<kSplit> rows{{high}, nullptr, stride};
    if constexpr (kSplit) rows.planes[1] = high + plane_columns;
    return rows;
  }

  __device__ Eigenpair* pairs() const {
    return reinterpret_cast<Eigenpair*>(dynamic_smem<__half>() + rows * stride);
  }
};

// Solves a node's secular equation, and lists a term for every row of the children. Returns the
// recipe of the thread's new row.
template <bool kSplit>
__device__ __forceinline__ RowRecipe plan_small_merge(NodeCrew crew, MergeScratch& s,
                                                      const Children& children, float& value) {
  const int i = crew.first_of_warp + threadIdx.x % 32;
  const SecularEquation& eq = s.eq;
  deflate(crew, s, children, kDeflationLimit<kSplit>);
  crew.sync();

  const bool coupled = i < eq.count;
  const int row = s.order[i];
  s.ends[i] = children.outer_end(i);
  SecularRoot root{};
  crew.for_each(eq.count, [&](int) { root = publish_root(crew, s, i, kRootTolerance<kSplit>); });
  crew.sync();
  if constexpr (kSplit) {
    match_weights(crew, eq);
    root.slope = coupled ? sum_all_poles(eq, root).slope : 0.0f;
  }

  const float norm = fast_sqrt(root.slope);
  RowRecipe recipe{root.origin, norm, -root.offset * norm};
  if (!coupled) recipe = {faint_pole(row), kKeptNorm, kFaintWeight};
  recipe.kept = coupled ? kNoRow : row;
  s.terms[row] = coupled ? coupled_term(s, children, i) : float2{faint_pole(row), kFaintWeight};
  value = s.values[i];
  recipe.target = merged_place(s, children.size, i);
  crew.sync();
  return recipe;
}

// Makes the part of the warp's rows that comes from the child with rows [begin, begin + width),
// and returns the outer end of that part of the lane's own row.
template <bool kSplit>
__device__ __forceinline__ float combine_child(const MergeScratch& s, RowRecipe mine, int begin,
                                               int width, VectorRows<kSplit> in,
                                               VectorRows<kSplit> out) {
  constexpr int kChunks = kSubtreeRows / 2 / 32;
  const int lane = threadIdx.x % 32;
  const auto take = [&](auto x, int row) { return __shfl_sync(kFullWarp, x, 8 * row + lane / 4); };
  RowRecipe recipes[4];
#pragma unroll
  for (int row = 0; row < 4; ++row)
    recipes[row] = {take(mine.origin, row), take(mine.norm, row), take(mine.shift, row)};

  // The warp skips any 32 rows of the child that none of its own rows needs.
  const bool is_root = mine.kept == kNoRow, own = unsigned(mine.kept - begin) < unsigned(width);
  const bool has_coupled = 32 * lane < width && s.tallies[begin / 32 + lane].x;
  const unsigned needed = __reduce_or_sync(kFullWarp, own ? 1u << (mine.kept - begin) / 32 : 0) |
                          __ballot_sync(kFullWarp, has_coupled & __any_sync(kFullWarp, is_root));

  Coefficients<kSplit> u[kChunks];
  float parts[4] = {}, end = 0.0f;
#pragma unroll
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    if (!(needed >> chunk & 1)) continue;
    const int first = begin + 32 * chunk;
    u[chunk].generate(recipes, s.terms + first, [&](int row, int term, float a, float b) {
      const float2 ends = *reinterpret_cast<const float2*>(s.ends + first + term);
      parts[row] = fmaf(b, ends.y, fmaf(a, ends.x, parts[row]));
    });
  }
  int places[4];
#pragma unroll
  for (int row = 0; row < 4; ++row) {
    const float whole = __shfl_sync(kFullWarp, warp_sum<4>(parts[row]), lane % 8 * 4);
    if (lane / 8 == row) end = whole;
    places[row] = take(mine.target * out.stride + begin, row);
  }

  const uint32_t source = smem_address(in.planes[0] + begin * in.stride);
  const int pitch = 2 * in.stride, to_low = 2 * (in.planes[in.kPlanes - 1] - in.planes[0]);
#pragma unroll 1
  for (int column = 0; column < width; column += 32) {
    ProductSums sums{};
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (!(needed >> chunk & 1)) continue;
      u[chunk].multiply(sums, source + 32 * chunk * pitch + 2 * column, pitch, to_low);
    }
#pragma unroll
    for (int row = 0; row < 4; ++row) sums.store(row, out, places[row] + column);
  }
  return end;
}

// A block for each node of `level`. `merged` is null if that is the whole matrix. Nothing needs the
// ends then, and a grid of height 2 may do everything twice to share out the last product by child.
template <bool kSplit>
__global__ void __launch_bounds__(kSubtreeRows, kSplit ? 1 : 2)
    solve_subtrees(TridiagonalBatch t, TreeLevel level, Eigenpair* merged, VectorRows<kSplit> out) {
  const int matrix = blockIdx.x >> level.depth, top_index = blockIdx.x - (matrix << level.depth);
  const TreeNode top = level.node(top_index);
  const int warp_row = warp_uniform(threadIdx.x), row = top.begin + warp_row;
  if (row >= top.end) return;
  const float *d = t.d + int64_t(matrix) * t.rows, *e = t.e + int64_t(matrix) * t.rows;
  const SubtreeLayout<kSplit> layout(level);
  Eigenpair* pairs = layout.pairs();

  // Down the tree to the warp's leaf. A node's barrier goes by the leaf at its middle.
  __shared__ uint64_t barriers[kSubtreeRows / kLeafRows];
  int height = 0, index = top_index;
  for (TreeNode node = top; node.end - node.begin > kLeafRows;) {
    if (row + threadIdx.x % 32 == node.middle)
      mbarrier_init(barriers + warp_row / kLeafRows, node.end - node.begin);
    index = 2 * index + (row >= node.middle);
    node = TreeLevel{t.rows, level.depth + ++height}.node(index);
  }
  __syncthreads();
  auto& leaf_scratch = *reinterpret_cast<LeafScratch*>(layout.vectors(1, warp_row).planes[0]);
  const float scale = solve_leaf(d, e, t.n, row + threadIdx.x % 32, leaf_scratch, pairs + warp_row,
                                 layout.vectors(height, warp_row), (level.depth + height) & 1);
  if (merged && row + threadIdx.x % 32 == 0) t.scales[matrix] = scale;

#pragma unroll 1
  while (height-- > 0) {
    const TreeNode node = TreeLevel{t.rows, level.depth + height}.node(index /= 2);
    const int begin = node.begin - top.begin, size = node.end - node.begin;
    const NodeCrew crew{warp_row - begin, barriers + (node.middle - top.begin) / kLeafRows};
    const Children children{pairs + begin, node.middle - node.begin, size,
                            e[node.middle - 1] * scale};
    MergeScratch s(pairs + layout.rows, layout.rows, begin);
    crew.sync();

    Eigenpair pair{};
    const RowRecipe recipe = plan_small_merge<kSplit>(crew, s, children, pair.value);
    const VectorRows<kSplit> to = height ? layout.vectors(height, begin)
                                         : out.from(int64_t(matrix) * t.rows + node.begin, 0);
#pragma unroll 1
    for (int child = 0; child < 2; ++child) {
      const int first = child ? children.split : 0;
      pair.first = pair.last;
      if (height == 0 && gridDim.y == 2 && child != int(blockIdx.y)) continue;
      pair.last = combine_child(s, recipe, first, child ? size - first : children.split,
                                layout.vectors(height + 1, begin), to);
    }
    if (height) pairs[begin + recipe.target] = pair;
    else if (blockIdx.y == 0)
      store_eigenpair(t, merged, matrix, node.begin + recipe.target, pair, scale);
  }
}
