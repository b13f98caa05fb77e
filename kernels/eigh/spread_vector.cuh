// The rest of a step of the spread reduction: one warp's work on vectors, with a row to a lane.
//
// Lane (g, t) has the block's row g + 8t. The step's mathematics is in reduce_step.cuh.
#pragma once
#include "reduce_step.cuh"
#include "spread_layout.cuh"

namespace spread {

// By any one warp, once the vector warp has published x.
__device__ __forceinline__ void post_sums(Mail& mail, const Shared& shared, const Share& share,
                                          int step, int lane) {
  const int pair = lane % kTile, first = lane / kTile * kTile;
  const bool is_last = pair == kTile - 1;
  float2 sum = {};
#pragma unroll
  for (int row = first; row < first + kTile; ++row) {
    const float2 u = unpack_half2(shared.panel[row][pair]);
    const float x = shared.x[row];
    sum = {fmaf(is_last ? x : u.x, x, sum.x), fmaf(u.y, x, sum.y)};
  }
  sum.x += __shfl_xor_sync(kFullWarp, sum.x, kTile);
  sum.y += __shfl_xor_sync(kFullWarp, sum.y, kTile);
  if (lane < kTile)
    post(mail.sums[share.rank][pair], {sum.x, is_last ? shared.alpha : sum.y}, step);
}

// Likewise.
__device__ __forceinline__ void post_head_pairs(Mail& mail, const Shared& shared,
                                                const Share& share, int step, int lane) {
  if (share.rank != share.head_rank() || lane >= kTile) return;
  const int row = (share.size - 1) % 2 * kTile + step;
  post(mail.head_pairs[lane], unpack_half2(shared.panel[row][lane]), step);
}

struct VectorPart {
  Shared& shared;
  const Share& share;
  Reduction<__half> out;
  int lane;
  float next = 0;  // The next step's x from its head down, not yet rounded.

  const int g = lane / 4, t = lane % 4, own_row = g + 8 * t;
  const int row = first_row_of(2 * share.rank + t / 2, share.all_tiles) + own_row % kTile;

  __device__ __forceinline__ int head_of(int step) const {
    return first_row_of(share.size - 1, share.all_tiles) + step;
  }

  __device__ __forceinline__ void load() {
    if (head_of(0) > 0 && row >= head_of(0)) next = out.x(row);
  }
  __device__ __forceinline__ void store() const {
    if (row >= head_of(0)) out.hand_over(head_of(0), row, next);
  }

  // Rounds the tail of x and posts it. An entry that bears a letter's stamp gives up its last bit.
  __device__ __forceinline__ void publish(Mail& mail, int step) const {
    const int head = head_of(step), place = 2 * t + g % 2;
    const uint32_t word = pack_half2(row > head ? next : 0.0f, 0.0f) & ~uint32_t(place == 0);
    shared.x_letters[g / 2][place] = __low2half(as_half2(word));
    __syncwarp();
    if (lane < 4)
      post(mail.x[share.rank][lane], *reinterpret_cast<uint4*>(shared.x_letters[lane]), step);
    shared.x[own_row] = unpack_half2(word).x;
    if (row == head || (lane == 0 && share.rank != share.head_rank()))
      shared.alpha = row == head ? next : 0.0f;
  }

  // Adds what U takes off scale A x and off the head's column. Lanes 0 to 15 give a pair of
  // scale U^T x, the others one of the head's row of U.
  __device__ __forceinline__ float2 corrections(const Tile (&left)[2][2], float2 pair,
                                                int step) const {
    const uint32_t word = lane % kTile < step ? pack_half2(pair.x, pair.y) : 0;
    uint32_t b[4];
#pragma unroll
    for (int k = 0; k < 4; ++k) b[k] = __shfl_sync(kFullWarp, word, g % 2 * kTile + 4 * t + k);
    float sums[2][4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i)
      mma_m16n8k16(sums[i % 2], left[i % 2][i / 2].words, b[i / 2 * 2], b[i / 2 * 2 + 1]);
    float2 own = {};
#pragma unroll
    for (int i = 0; i < 4; ++i)
      if (i == t) own = {sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]};
    return own;
  }

  // From the results of all warps' passes to the next x.
  __device__ __forceinline__ void finish_step(Mail& mail, int step) {
    const int head = head_of(step), pair = lane % kTile;
    float product = 0;
    float2 sum = {};
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      product += shared.products[warp][lane];
      sum.x += shared.sums[warp][pair].x, sum.y += shared.sums[warp][pair].y;
    }
    Tile left[2][2];
    load_left(left, shared, lane);
    const Reflector h = make_reflector<__half>(__shfl_sync(kFullWarp, sum.y, kTile - 1),
                                               __shfl_sync(kFullWarp, sum.x, kTile - 1));
    const float2 taken = corrections(
        left, lane < kTile ? float2{h.scale * sum.x, h.scale * sum.y} : shared.head_pairs[pair],
        step);
    const float v = row == head ? h.head : h.scale * shared.x[own_row];
    const float column = __half2float(shared.heads[own_row][step]) + taken.y;
    const float y = row < head ? 0.0f : fmaf(h.head, column, fmaf(h.scale, product, taken.x));

    const float dot = warp_sum(v * y), y_head = warp_sum(row == head ? y : 0.0f);
    if (lane == 0) post(mail.dots[share.rank][0], {dot, y_head}, step);
    if (head > 0 && row >= head) out.reflector(head, row) = __float2half_rn(v);
    Awaited<float2, kMostBlocks / 32, 32 * kTile> dots(
        mail.dots[lane], ceil_div(share.live_blocks() - lane, 32), step);
    dots.wait();
    const float2 part = dots.sum();
    const Closing closing = close_step(h, warp_sum(part.x), warp_sum(part.y));
    const float w = closing.w(v, y);
    next = closing.next(v, w, column);
    __syncwarp();
    shared.panel[own_row][step] = pack_half2(v, w);
    if (row == head) out.set_row(head, h.beta, next);
  }

  __device__ __forceinline__ void share_panel(PanelRow* panel) const {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; ++i)
      panel[share.rank * kOwnRows + 8 * i + g].quads[t] =
          *reinterpret_cast<const uint4*>(&shared.panel[8 * i + g][4 * t]);
  }
};

}  // namespace spread
