// The leaves of divide and conquer: one warp solves 32 rows, itself by divide and conquer.
//
// A lane owns one eigenpair, with the vector in fp32 registers. Pairs of rows are solved by a
// rotation; then groups of 4, 8, 16 and 32 lanes merge their halves. A coupled lane takes the root
// just above its own pole and a deflated lane stays as it is, so nothing moves until the end.
#pragma once
#include "divide_secular.cuh"
#include "divide_vectors.cuh"

struct __align__(16) LeafScratch {
  float vectors[kLeafRows][kLeafRows + 4];
  float poles[kLeafRows], weights[kLeafRows], origins[kLeafRows], offsets[kLeafRows];  // Ascending.
  float2 terms[kLeafRows];                                                             // By lane.
  int keys[kLeafRows];
};

// How many of the kCount keys lie below `key`. No two differ by 2^31.
template <int kCount>
__device__ __forceinline__ int count_below(const int* keys, int key) {
  int count = 0;
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    const int4 four = *reinterpret_cast<const int4*>(keys + i);
    for (int other : {four.x, four.y, four.z, four.w}) count += unsigned(other - key) >> 31;
  }
  return count;
}

// Merges the two halves of every group of kSize lanes. `vector` holds the columns of the lane's
// half, and then those of its group. `joint` is the lane's entry of e.
template <int kSize>
__device__ __forceinline__ void merge_lanes(LeafScratch& scratch, float& value,
                                            float (&vector)[kLeafRows], float joint,
                                            float tolerance) {
  constexpr int kHalf = kSize / 2;
  const int lane = threadIdx.x % 32, begin = lane & -kSize;
  const float tear = __shfl_sync(kFullWarp, joint, begin + kHalf - 1), rho = fabsf(tear);
  const float z = lane & kHalf ? (tear < 0.0f ? -vector[0] : vector[0]) : vector[kHalf - 1];
  const bool coupled = is_coupled(rho, z, kDeflationLimit<true>);
  const unsigned group = kFullWarp >> (32 - kSize) << begin;
  const int count = __popc(__ballot_sync(kFullWarp, coupled) & group);
  const SecularEquation eq{scratch.poles + begin, scratch.weights + begin, scratch.origins + begin,
                           scratch.offsets + begin, count, kSize, rho};

  // Sort the coupled poles, with the deflated behind them. Adding the rank parts equal ones.
  const int rounded = __float2int_rn(value);
  const int key = (coupled ? rounded : 1 << 25) * 32 + lane;
  scratch.keys[lane] = key;
#pragma unroll
  for (int c = 0; c < kHalf; ++c) scratch.vectors[lane][(lane & -kHalf) + c] = vector[c];
  __syncwarp();
  const int rank = count_below<kSize>(scratch.keys + begin, key);
  const float pole = coupled ? float(rounded + rank - count / 2) : kFarPole;
  eq.poles[rank] = pole;
  eq.weights[rank] = coupled ? rho * z * z : 0.0f;
  __syncwarp();

  const SecularRoot root = find_root<kSize, false>(eq, rank, tolerance);
  eq.origins[rank] = coupled ? root.origin : kFarPole;
  eq.offsets[rank] = coupled ? root.offset : 0.0f;
  __syncwarp();
  const float weight = copysignf(fast_sqrt(matching_weight(eq, pole)), z);
  scratch.terms[lane] = {pole, coupled ? weight : 0.0f};
  __syncwarp();

  float squares = 0.0f;
#pragma unroll
  for (int half = 0; half < kSize; half += kHalf) {
#pragma unroll
    for (int c = 0; c < kHalf; ++c) vector[half + c] = 0.0f;
#pragma unroll 4
    for (int i = 0; i < kHalf; ++i) {
      const int row = begin + half + i;
      const float2 term = scratch.terms[row];
      const float share = coupled ? term.y * fast_rcp((term.x - root.origin) - root.offset)
                                  : float(row == lane);
      squares = fmaf(share, share, squares);
      const float* source = &scratch.vectors[row][begin + half];
      if constexpr (kHalf == 2) {
        const float2 x = *reinterpret_cast<const float2*>(source);
        vector[half] = fmaf(share, x.x, vector[half]);
        vector[half + 1] = fmaf(share, x.y, vector[half + 1]);
      } else {
#pragma unroll
        for (int c = 0; c < kHalf; c += 4) {
          float x[4];
          load_four(x, source + c);
#pragma unroll
          for (int k = 0; k < 4; ++k) vector[half + c + k] += share * x[k];
        }
      }
    }
  }
  const float scale = coupled ? fast_rsqrt(squares) : 1.0f;
#pragma unroll
  for (int c = 0; c < kSize; ++c) vector[c] *= scale;
  if (coupled) value = root.origin + root.offset;
  __syncwarp();
}

// Solves every pair of lanes by one Jacobi rotation. `value` comes in as the diagonal entry.
__device__ __forceinline__ void rotate_pairs(float& value, float (&vector)[kLeafRows],
                                             float joint) {
  const int lane = threadIdx.x % 32;
  const bool second = lane & 1;
  const float coupling = __shfl_sync(kFullWarp, joint, lane & ~1);
  const float other = __shfl_xor_sync(kFullWarp, value, 1);
  const float gap = 0.5f * (second ? value - other : other - value);
  const float radius = fast_sqrt(fmaf(gap, gap, coupling * coupling));
  const float tangent =
      radius > 0x1p-10f ? coupling * fast_rcp(gap + copysignf(radius, gap)) : 0.0f;
  const float cosine = fast_rsqrt(fmaf(tangent, tangent, 1.0f)), sine = tangent * cosine;
  value += second ? tangent * coupling : -tangent * coupling;
  vector[0] = second ? sine : cosine;
  vector[1] = second ? cosine : -sine;
}

// The largest absolute row sum of T, which bounds the eigenvalues of every torn part too.
__device__ __forceinline__ float gershgorin_bound(const float* d, const float* e, int n) {
  float bound = 0.0f;
#pragma unroll 4
  for (int i = threadIdx.x % 32 * 4; i < n; i += 128) {
    float diagonal[4], joints[4], before = i ? e[i - 1] : 0.0f;
    load_four(diagonal, d + i);
    load_four(joints, e + i);
#pragma unroll
    for (int c = 0; c < 4; before = joints[c++])
      bound = fmaxf(bound, fabsf(diagonal[c]) + fabsf(joints[c]) + fabsf(before));
  }
  return warp_max_abs(bound);
}

// Solves the leaf in which the lane has `row` of one matrix's d and e, and returns that matrix's
// scale. The results start at `pairs` and `out`; the vectors may overlap the scratch memory.
template <bool kSplit>
__device__ __forceinline__ float solve_leaf(const float* d, const float* e, int n, int row,
                                            LeafScratch& scratch, Eigenpair* pairs,
                                            VectorRows<kSplit> out, bool transpose_pairs) {
  const int lane = threadIdx.x % 32;
  const float diagonal = d[row], after = e[row], before = row ? e[row - 1] : 0.0f;
  const float scale = kScaledBound / fmaxf(gershgorin_bound(d, e, n), 0x1p-100f);
  const float joint = after * scale;
  float value = row < n ? (diagonal - fabsf(lane & 1 ? after : before)) * scale : kPaddingValue;

  // The weights are always recomputed here, so a root's error only adds to the residual.
  constexpr float kTolerance = (kSplit ? 1 : 4) * kRootTolerance<kSplit>;
  float vector[kLeafRows];
  rotate_pairs(value, vector, joint);
  if (row >= n) vector[0] = vector[1] = 0.0f;
  merge_lanes<4>(scratch, value, vector, joint, kTolerance);
  merge_lanes<8>(scratch, value, vector, joint, kTolerance);
  merge_lanes<16>(scratch, value, vector, joint, kTolerance);
  merge_lanes<32>(scratch, value, vector, joint, kTolerance);

  const int rounded = __float2int_rn(value), key = rounded * 32 + lane;
  scratch.keys[lane] = key;
  __syncwarp();
  const int target = count_below<kLeafRows>(scratch.keys, key);
  __syncwarp();
  pairs[target] = {float(rounded), vector[0], vector[kLeafRows - 1]};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    float x[8];
#pragma unroll
    for (int c = 0; c < 8; ++c)
      x[c] = transpose_pairs ? vector[c / 2 * 8 + 2 * i + c % 2] : vector[8 * i + c];
    out.store(target * out.stride + 8 * i, x);
  }
  return scale;
}
