// The rest of a step of the far reduction: the work on vectors, with a row to a thread.
//
// In sums over rows, lane 2j has the panel's j-th v times x, and lane 2j + 1 its w times x. No step
// needs the last pair, so that has |x's tail|^2, and x's head.
#pragma once
#include "../common/scatter.cuh"
#include "far_layout.cuh"

namespace far {

struct Rows {
  const Work& work;
  const Progress& now;
  const Reduction<__half>& out;
  int lane;

  // Calls visit(place, row) for every live row, in whole warps, the first warp of each block first.
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll 1
    for (int first = 32 * (uniform_warp() * gridDim.x + blockIdx.x); first < now.size * kTile;
         first += kThreads * gridDim.x)
      visit(first + lane, work.row_at(first + lane));
  }

  __device__ __forceinline__ uint32_t* pairs_at(int place) const {
    return reinterpret_cast<uint32_t*>(work.panel + place);
  }
  // The pairs (v, w) of the panel's finished steps; then zeros.
  __device__ __forceinline__ void load_pairs(float2 (&pairs)[kTile], int place) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint4 quad = work.panel[place].quads[i];
      const uint32_t words[] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
      for (int k = 0; k < 4; ++k)
        pairs[4 * i + k] = unpack_half2(4 * i + k < now.step ? words[k] : 0);
    }
  }

  __device__ __forceinline__ void start() const {
    for_each([&](int place, int) {
      work.states[place] = {}, work.diagonal[place] = work.entry(place, place);
    });
  }

  // This warp's part of the sums over rows.
  __device__ __forceinline__ float sum() const {
    float total = 0;
    for_each([&](int place, int) {
      float2 pairs[kTile];
      load_pairs(pairs, place);
      const float x = now.x(work, place);
      float terms[2 * kTile];
#pragma unroll
      for (int j = 0; j < kTile; ++j)
        terms[2 * j] = pairs[j].x * x, terms[2 * j + 1] = pairs[j].y * x;
      terms[30] = x * x;
      terms[31] = place == now.head_place() ? now.next(work.states[place]) : 0.0f;
      scatter_sums<32, 32>(terms, lane);
      total += terms[0];
    });
    return total;
  }

  __device__ __forceinline__ float product(int place) const {
    constexpr int kAtOnce = 32;
    const int parts = ceil_div(now.size, kSquare);
    float sum = 0;
    for (int first = 0; first < parts; first += kAtOnce)
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        sum += first + i < parts ? work.products[(first + i) * work.places() + place] : 0.0f;
    return sum;
  }

  // From the pass and the sums to each row's state. Returns this warp's part of v.y, but of y at
  // the head in lane 1.
  __device__ __forceinline__ float reflect(const Reflector& h, float sums) const {
    const int head = now.head(work);
    const uint32_t head_pair = lane < now.step ? pairs_at(now.head_place())[lane] : 0;
    float dots[2] = {};
    for_each([&](int place, int row) {
      float2 pairs[kTile];
      load_pairs(pairs, place);
      const float v = row == head ? h.head : h.scale * now.x(work, place);
      float column = work.entry(now.head_place(), place), image = product(place);
#pragma unroll
      for (int j = 0; j < kTile - 1; ++j) {
        const float2 at_head = unpack_half2(__shfl_sync(kFullWarp, head_pair, j));
        column -= pairs[j].x * at_head.y + pairs[j].y * at_head.x;
        image -= pairs[j].x * __shfl_sync(kFullWarp, sums, 2 * j + 1) +
                 pairs[j].y * __shfl_sync(kFullWarp, sums, 2 * j);
      }
      const float y = fmaf(h.head, column, h.scale * image);
      work.states[place] = row < head ? RowState{} : RowState{v, y, column};
      if (row < head) return;
      if (head > 0) out.reflector(head, row) = __float2half_rn(v);
      dots[0] += v * y, dots[1] += row == head ? y : 0.0f;
    });
    scatter_sums<32, 2>(dots, lane);
    return dots[0];
  }

  // Once the step has its closing: extends the panel, and the tridiagonal matrix.
  __device__ __forceinline__ void record(float beta) const {
    for_each([&](int place, int row) {
      const RowState state = work.states[place];
      const float w = now.closing.w(state.v, state.y);
      pairs_at(place)[now.step] = pack_half2(state.v, w);
      work.diagonal[place] -= 2 * state.v * w;
      if (place == now.head_place()) out.set_row(row, beta, now.next(state));
    });
  }

  __device__ __forceinline__ void hand_over() const {
    const int head = now.head(work);
    for_each([&](int place, int row) {
      if (row >= head) out.hand_over(head, row, now.next(work.states[place]));
    });
  }
};

}  // namespace far
