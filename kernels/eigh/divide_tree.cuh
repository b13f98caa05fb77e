// What the stages of tridiagonal divide and conquer share: units, the tree, and the data between.
//
// T is torn into leaves of 32 rows. Tearing at an entry e subtracts |e| from the two diagonal
// entries beside it, and a merge puts back the rank-one term |e| v v^T, v = (.. 1, sign e ..).
// Eigenvectors are rows, and every node of the tree keeps its own in ascending order.
//
// Each matrix is scaled so that its Gershgorin bound is just under 2^24. Poles are rounded to
// integers there, and equal ones are pushed apart by single units. Differences of close poles are
// then exact and never zero, which is all that orthogonality needs, so no rotations deflate them.
// That moves an eigenvalue of a node of k rows by k 2^-24 of the bound at worst.
#pragma once
#include <cstdint>

#include "../common/warp.cuh"

constexpr int kLeafRows = 32;
constexpr float kScaledBound = 0.99f * 0x1p24f;  // The rest is room for pushing poles apart.
constexpr float kPaddingValue = 0x1p25f;         // Sorts the rows past the matrix last.
constexpr float kFarPole = 0x1p27f;              // Fills lists of poles, with no weight.

// The residual, in scaled units, below which a merge keeps an eigenvector as it is. fp16 vectors
// round by 2^-11 at each level; split ones are meant to be good to 1e-5.
template <bool kSplit>
constexpr float kDeflationLimit = (kSplit ? 0x1p-18f : 0x1p-14f) * 0x1p24f;

// The bound on the relative error of a root's distance from its nearer pole.
template <bool kSplit>
constexpr float kRootTolerance = kSplit ? 0x1p-14f : 0x1p-12f;

struct TridiagonalBatch {
  const float *d, *e;  // `rows` entries a matrix, zero past the first n.
  float* values;       // The result, n a matrix.
  float* scales;       // The factor from each matrix to the scaled units.
  int batch, n, rows;
};

// Rows [begin, middle) and [middle, end) are the children. The first is empty at a lone leaf.
struct TreeNode {
  int begin, middle, end;
};

// One level of the tree: 2^depth nodes a matrix, which share the leaves as evenly as they can.
struct TreeLevel {
  int rows, depth;

  __host__ __device__ int widest() const {
    return (((rows / kLeafRows - 1) >> depth) + 1) * kLeafRows;
  }

  __device__ TreeNode node(int index) const {
    const auto cut = [&](int i) { return (i * (rows / kLeafRows) >> (depth + 1)) * kLeafRows; };
    return {cut(2 * index), cut(2 * index + 1), cut(2 * index + 2)};
  }
};

// All that the next merge must know of an eigenpair: the value, and the vector's two ends.
struct __align__(16) Eigenpair {
  float value, first, last, unused;
};

// Where the eigenpairs of one level go: to `pairs`, or from the top to the result.
__device__ __forceinline__ void store_eigenpair(const TridiagonalBatch& t, Eigenpair* pairs,
                                                int matrix, int row, Eigenpair pair, float scale) {
  if (pairs) pairs[int64_t(matrix) * t.rows + row] = pair;
  else if (row < t.n) t.values[int64_t(matrix) * t.n + row] = pair.value / scale;
}

constexpr uint16_t kNoRow = 0xffff;

// How one row of a merged node is made from the children's rows.
struct __align__(16) RowRecipe {
  // It takes weight / ((pole - origin) * norm + shift) of the row of each term (pole, weight).
  float origin, norm, shift;
  uint16_t kept;    // Or it is this row of a child, deflated.
  uint16_t target;  // Its place in ascending order.
};

// What merging the spectra tells the product. Each array has an entry for every row of the batch,
// and rows are counted from the start of their node.
struct MergePlan {
  RowRecipe* recipes;  // A node's roots, then its deflated rows.
  float2* terms;       // For each child, the terms of its coupled rows, then padding.
  int* sources;        // The row of each term.
  int2* coupled;       // Terms of the two children; one entry a node.
};

// Four neighbouring floats in one access.
__device__ __forceinline__ void load_four(float (&x)[4], const void* from) {
  const float4 v = *static_cast<const float4*>(from);
  x[0] = v.x, x[1] = v.y, x[2] = v.z, x[3] = v.w;
}
