// Deflation: splits the eigenpairs of a node's two children into those that the rank-one term
// couples and those that stay as they are, and sorts each kind. One block works in shared memory.
//
// Both children are ascending, so a pair's place among its kind is its count of such pairs in its
// own child plus the count below it in the other: one prefix sum and one binary search. No step is
// serial.
#pragma once
#include <climits>

#include "divide_secular.cuh"

// Lane 0's value. Loops bounded by it are known not to diverge, which makes their votes cheaper.
__device__ __forceinline__ int warp_uniform(int value) { return __shfl_sync(kFullWarp, value, 0); }

// The first index in [begin, end) at which `is_below` fails.
template <class Predicate>
__device__ __forceinline__ int partition_point(int begin, int end, Predicate is_below) {
  while (begin < end) {
    const int middle = (begin + end) / 2;
    if (is_below(middle)) begin = middle + 1;
    else end = middle;
  }
  return begin;
}

// The shared memory of a merge. Rows are counted from the start of the node.
struct MergeScratch {
  SecularEquation eq;
  float2* terms;       // By slot: a coupled row's place among those of its child, from that child's
  float* ends;         // first row. `ends` has the component at the child's outer end.
  float* values;       // By row.
  float* kept_values;  // The deflated pairs, ascending.
  int* keys;           // By pole: its rounded value less its index.
  short *slots, *kept_rows;
  int2* tallies;       // By 32 rows: the mask of the coupled ones, and the count before.

  __host__ __device__ static constexpr int bytes(int rows) { return 44 * rows + rows / 4 + 8; }

  __device__ MergeScratch(float* memory, int rows) {
    const auto take = [&](int words) { return (memory += words) - words; };
    eq.poles = take(rows), eq.weights = take(rows), eq.origins = take(rows), eq.offsets = take(rows);
    terms = reinterpret_cast<float2*>(take(2 * rows));
    ends = take(rows), values = take(rows), kept_values = take(rows);
    keys = reinterpret_cast<int*>(take(rows));
    slots = reinterpret_cast<short*>(take(rows)), kept_rows = slots + rows;
    tallies = reinterpret_cast<int2*>(memory);
  }

  __device__ __forceinline__ int coupled_before(int row) const {
    const int2 tally = tallies[row / 32];
    return tally.y + __popc(tally.x & ((1u << row % 32) - 1));
  }
};

// Makes the sorted poles strictly ascending, each moving up as little as it can.
__device__ __forceinline__ void separate_poles(const MergeScratch& s) {
  const int lane = threadIdx.x % 32;
  int earlier = INT_MIN, seen = 0;
#pragma unroll 1
  for (int first = warp_uniform(threadIdx.x); first < s.eq.padded; first += blockDim.x) {
    const int i = first + lane;
#pragma unroll 2
    for (; seen < first; seen += 32) earlier = max(earlier, s.keys[seen + lane]);
    int key = max(i < s.eq.count ? s.keys[i] : INT_MIN, __reduce_max_sync(kFullWarp, earlier));
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2)
      key = max(key, __shfl_up_sync(kFullWarp, key, distance));
    if (i < s.eq.count) s.eq.poles[i] = float(key + i);
    else if (i < s.eq.padded) s.eq.pad(i);
  }
}

// Fills all of `s` but the roots, and returns each child's number of coupled rows. A term's weight
// is z so far. `pairs` has `size` rows, `split` of them the first child's; `sources` may be null.
__device__ __forceinline__ int2 deflate(MergeScratch& s, const Eigenpair* pairs, int split, int size,
                                        float tear, Tolerances tolerances, int* sources) {
  const float rho = fabsf(tear);
  const auto z_of = [&](int row, const Eigenpair& pair) {
    return row < split ? pair.last : tear < 0.0f ? -pair.first : pair.first;
  };

#pragma unroll 1
  for (int first = warp_uniform(threadIdx.x); first < size; first += blockDim.x) {
    const int row = first + threadIdx.x % 32;
    const Eigenpair pair = pairs[row];
    s.values[row] = pair.value;
    s.terms[row] = {kFarPole, 0.0f};
    s.ends[row] = 0.0f;
    const unsigned mask = __ballot_sync(kFullWarp, is_coupled(rho, z_of(row, pair), tolerances));
    if (row % 32 == 0) s.tallies[row / 32].x = mask;
  }
  __syncthreads();
#pragma unroll 1
  for (int chunk = threadIdx.x; chunk <= size / 32; chunk += blockDim.x) {
    int count = 0;
#pragma unroll 4
    for (int i = 0; i < chunk; ++i) count += __popc(s.tallies[i].x);
    s.tallies[chunk].y = count;
  }
  __syncthreads();

  const int in_first = warp_uniform(s.tallies[split / 32].y);
  const int count = warp_uniform(s.tallies[size / 32].y);
  s.eq.count = count, s.eq.padded = (count + 3) & -4, s.eq.rho = rho;
#pragma unroll 1
  for (int row = threadIdx.x; row < size; row += blockDim.x) {
    const Eigenpair pair = pairs[row];
    const bool second = row >= split;
    const int across = partition_point(second ? 0 : split, second ? split : size, [&](int i) {
      return second ? s.values[i] <= pair.value : s.values[i] < pair.value;
    });
    const int before = s.coupled_before(row);
    const int index = before + s.coupled_before(across) - in_first;
    const float z = z_of(row, pair);
    if (is_coupled(rho, z, tolerances)) {
      const int slot = second ? split + before - in_first : before;
      s.keys[index] = __float2int_rn(pair.value) - index;
      s.eq.weights[index] = rho * z * z;
      s.slots[index] = slot;
      s.terms[slot].y = z;
      s.ends[slot] = second ? pair.last : pair.first;
      if (sources) sources[slot] = row;
    } else {
      const int place = row + across - split - index;
      s.kept_values[place] = pair.value;
      s.kept_rows[place] = row;
    }
  }
  __syncthreads();
  separate_poles(s);
  return {in_first, count - in_first};
}
