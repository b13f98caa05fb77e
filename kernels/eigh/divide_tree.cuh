// What the stages of tridiagonal divide and conquer share: units, the tree, and the data between.
//
// T is torn into leaves of 32 rows. Tearing at an entry e subtracts |e| from the two diagonal
// entries beside it, and a merge puts back the rank-one term |e| v v^T, v = (.. 1, sign e ..).
// Eigenvectors are rows, and every node of the tree keeps its own in ascending order.
//
// Each matrix is scaled so that its Gershgorin bound is just under 2^24. Poles are rounded to
// integers there, and equal ones are pushed apart by single units. Their differences are then exact
// and never zero, which is all that orthogonality needs: no rotation deflates close poles.
#pragma once
#include "../common/fp16.cuh"

constexpr int kLeafRows = 32;
constexpr float kScaledBound = 0.99f * 0x1p24f;  // The rest is room for pushing poles apart.
constexpr float kPaddingValue = 0x1p25f;         // Sorts the rows past the matrix last.
constexpr float kFarPole = 0x1p27f;              // Fills lists of poles, with no weight.

// Each is a fraction of the rounding error of the vectors' storage.
struct Tolerances {
  float deflation;  // Residual, in scaled units, below which an eigenvector is kept as it is.
  float root;       // Bound on the relative error of a root's distance from its nearer pole.
};

// Rows [begin, middle) and [middle, end) are the children. The second is empty at a lone leaf.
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
    const int begin = cut(2 * index), middle = cut(2 * index + 1), end = cut(2 * index + 2);
    return {begin, middle == begin ? end : middle, end};
  }
};

// All that the next merge must know of an eigenpair: the value, and the vector's two ends.
struct __align__(16) Eigenpair {
  float value, first, last, unused;
};

// How one row of a merged node is made from the children's rows.
struct __align__(16) RowRecipe {
  // It takes weight / ((pole - origin) * norm + shift) of the row of each coupled pole.
  float origin, norm, shift;
  short kept;    // Or it is this row of a child, deflated; -1 otherwise.
  short target;  // Its place in ascending order.
};

// What merging the spectra tells the product. Each array has an entry for every row of the batch,
// and rows are counted from the start of their node.
struct MergePlan {
  RowRecipe* recipes;  // A node's roots, then its deflated rows.
  float2* terms;       // For each child, the (pole, weight) of its coupled rows, then padding.
  int* sources;        // The row of each term.
  int2* coupled;       // Terms of the two children; one entry a node.
};

// The diagonal blocks of one level's eigenvectors, each moved to column 0. A number is one fp16, or
// the sum of two in separate planes.
//
// A product leaves each lane with four pairs of columns that lie 8 apart. It stores them side by
// side, which transposes the 4 x 4 pairs of every 32 columns. The next level undoes that in the
// same way, so the leaves start in whichever order makes the last level's the natural one.
struct VectorBlocks {
  __half *high, *low;
  int stride;

  template <bool kSplit>
  __device__ __forceinline__ void store(int64_t row, int column, const float (&x)[8]) const {
    SplitHalf2 pairs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) pairs[i] = split_half2(x[2 * i], x[2 * i + 1], 1.0f);
    const int64_t at = row * stride + column;
    *reinterpret_cast<uint4*>(high + at) = {pairs[0].high, pairs[1].high, pairs[2].high,
                                            pairs[3].high};
    if constexpr (kSplit)
      *reinterpret_cast<uint4*>(low + at) = {pairs[0].low, pairs[1].low, pairs[2].low,
                                             pairs[3].low};
  }

  template <bool kSplit>
  __device__ __forceinline__ float2 load_pair(int64_t row, int column) const {
    const int64_t at = row * stride + column;
    const float2 x = unpack_half2(*reinterpret_cast<const uint32_t*>(high + at));
    if constexpr (!kSplit) return x;
    const float2 rest = unpack_half2(*reinterpret_cast<const uint32_t*>(low + at));
    return {x.x + rest.x, x.y + rest.y};
  }
};

// Four neighbouring floats in one access.
__device__ __forceinline__ void load_four(float (&x)[4], const void* from) {
  const float4 v = *static_cast<const float4*>(from);
  x[0] = v.x, x[1] = v.y, x[2] = v.z, x[3] = v.w;
}
