// Deflation: splits the eigenpairs of a node's two children into those that the rank-one term
// couples and those that stay as they are, and sorts each kind.
//
// Both children are ascending, so a pair's place among its kind is its count of such pairs in its
// own child plus the count below it in the other: one prefix sum and one binary search. No step is
// serial.
#pragma once
#include <climits>

#include "divide_secular.cuh"

// The first index in [begin, end) whose value is above `value`, or equal to it unless `past_equal`.
// The values ascend, and `span`, the same in every lane, is at least end - begin and at least 1.
template <class ValueAt>
__device__ __forceinline__ int place_among(ValueAt value_at, int begin, int end, int span,
                                           float value, bool past_equal) {
#pragma unroll 1
  for (int step = 0x80000000u >> __clz(span); step; step /= 2) {
    const float other = value_at(max(min(begin + step, end) - 1, 0));
    const bool is_before = (other < value) | (past_equal & (other == value));
    begin = is_before ? min(begin + step, end) : begin;
  }
  return begin;
}

// Two children side by side, `split` of the `size` rows being the first's, torn at `tear`.
struct Children {
  const Eigenpair* pairs;
  int split, size;
  float tear;

  __device__ __forceinline__ float z(int row) const {
    return row < split ? pairs[row].last : tear < 0.0f ? -pairs[row].first : pairs[row].first;
  }

  // The end of a row that is also an end of the merged node.
  __device__ __forceinline__ float outer_end(int row) const {
    return row < split ? pairs[row].first : pairs[row].last;
  }
};

// A block's lists for a merge. Rows are counted from the start of the node.
struct MergeScratch {
  SecularEquation eq;
  float2* terms;  // (pole, weight) and the outer end of each row that the new ones are made from.
  float* ends;
  uint16_t* order;  // The coupled rows in ascending order, then the deflated ones likewise.
  float* values;    // The new eigenvalues, in that order.
  int2* tallies;    // For every 32 rows: the mask of the coupled ones, and the count before.

  __host__ __device__ static constexpr int bytes(int rows) { return 34 * rows + rows / 2; }

  // The part that starts at row `begin` of memory for `rows` rows.
  __device__ MergeScratch(void* memory, int rows, int begin) {
    float* next = static_cast<float*>(memory);
    const auto take = [&](int words) { return (next += words * rows) - words * (rows - begin); };
    eq.poles = take(1), eq.weights = take(1), eq.origins = take(1), eq.offsets = take(1);
    terms = reinterpret_cast<float2*>(take(2));
    ends = take(1), values = take(1);
    order = reinterpret_cast<uint16_t*>(next) + begin;
    tallies = reinterpret_cast<int2*>(next + rows / 2) + begin / 16;
  }

  __device__ __forceinline__ int coupled_before(int row) const {
    const int2 tally = tallies[row / 32];
    return tally.y + __popc(tally.x & ((1u << row % 32) - 1));
  }
};

// Turns `keys`, the sorted values less their indices, into strictly ascending poles. Each moves up
// as little as it can.
template <class Crew>
__device__ __forceinline__ void separate_poles(Crew crew, const SecularEquation& eq,
                                               const float* keys) {
  const int lane = threadIdx.x % 32;
  int earlier = INT_MIN, seen = 0;
  crew.for_each(eq.padded, [&](int i) {
#pragma unroll 2
    for (; seen < i - lane; seen += 32) earlier = max(earlier, __float_as_int(keys[seen + lane]));
    int key = __reduce_max_sync(kFullWarp, earlier);
    if (i < eq.count) key = max(key, __float_as_int(keys[i]));
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2)
      key = max(key, __shfl_up_sync(kFullWarp, key, distance));
    if (i < eq.count) eq.poles[i] = float(key + i);
    else if (i < eq.padded) eq.pad(i);
  });
}

// Sets up the secular equation, the order and the tallies; a barrier must follow. A crew has
// `sync()`, and `for_each(count, body)`, which covers the indices below count with whole warps.
template <class Crew>
__device__ __forceinline__ void deflate(Crew crew, MergeScratch& s, const Children& children,
                                        float limit) {
  const int split = children.split, size = children.size;
  const float rho = fabsf(children.tear);
  float* keys = s.ends;

  crew.for_each(size, [&](int row) {
    const unsigned mask = __ballot_sync(kFullWarp, is_coupled(rho, children.z(row), limit));
    if (row % 32 == 0) s.tallies[row / 32].x = mask;
  });
  crew.sync();
  crew.for_each(size, [&](int row) {
    int count = 0;
#pragma unroll 1
    for (int i = row % 32; i <= row / 32; i += 32) count += __popc(s.tallies[i].x);
    count = __reduce_add_sync(kFullWarp, count);
    if (row % 32 == 0) s.tallies[row / 32 + 1].y = count;
    if (row == 0) s.tallies[0].y = 0;
  });
  crew.sync();

  const int in_first = s.tallies[split / 32].y, count = warp_uniform(s.tallies[size / 32].y);
  s.eq.count = count, s.eq.padded = max((count + 7) & -8, kWindowPoles), s.eq.rho = rho;
  crew.for_each(size, [&](int row) {
    const float value = children.pairs[row].value, z = children.z(row);
    const bool second = row >= split;
    const int across = place_among([&](int i) { return children.pairs[i].value; },
                                   second ? 0 : split, second ? split : size,
                                   max(split, size - split), value, second);
    const int index = s.coupled_before(row) + s.coupled_before(across) - in_first;
    if (is_coupled(rho, z, limit)) {
      keys[index] = __int_as_float(__float2int_rn(value) - index);
      s.eq.weights[index] = rho * z * z;
      s.order[index] = row;
    } else {
      const int position = count + row + across - split - index;
      s.order[position] = row, s.values[position] = value;
    }
  });
  crew.sync();
  separate_poles(crew, s.eq, keys);
}

// Finds and publishes root i, if there is one. The whole warp calls.
template <class Crew>
__device__ __forceinline__ SecularRoot publish_root(Crew crew, const MergeScratch& s, int i,
                                                    float tolerance) {
  const SecularRoot root = find_root<kWindowPoles, true>(s.eq, i, tolerance);
  if (i < s.eq.count) {
    crew.publish(s.eq.origins + i, root.origin);
    crew.publish(s.eq.offsets + i, root.offset);
    crew.publish(s.values + i, root.origin + root.offset);
  }
  return root;
}

// Replaces the weights by those for which the roots are exact, between two barriers of the crew.
template <class Crew>
__device__ __forceinline__ void match_weights(Crew crew, const SecularEquation& eq) {
  crew.for_each(eq.count, [&](int i) {
    if (i < eq.count) crew.publish(eq.weights + i, matching_weight(eq, eq.poles[i]));
  });
  crew.sync();
}

// The term of the coupled row at position i of the order: its pole, and z sqrt(rho).
__device__ __forceinline__ float2 coupled_term(const MergeScratch& s, const Children& children,
                                               int i) {
  return {s.eq.poles[i], copysignf(fast_sqrt(s.eq.weights[i]), children.z(s.order[i]))};
}

// The place among all new eigenvalues of the one at position i of the order. Roots and deflated
// values are each ascending, so it searches the others.
__device__ __forceinline__ int merged_place(const MergeScratch& s, int size, int i) {
  const int count = s.eq.count;
  const bool kept = i >= count;
  const int span = (i | 31) < count ? max(size - count, 1) : size;
  return i - count + place_among([&](int k) { return s.values[k]; }, kept ? 0 : count,
                                 kept ? count : size, span, s.values[i], kept);
}
