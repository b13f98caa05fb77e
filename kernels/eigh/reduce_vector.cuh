// The vector warps of the blocked reduction: everything in a step but the pass over the matrix.
//
// While the pass runs they form U^T x, the reflector, and what the panel U takes off the pass's
// results. What remains after it is short: y, the sum v.y, then w and the next x. A lone warp on a
// scheduler pays for every instruction, so addresses are worked out once a panel.
//
// Lane (g, t) has rows g and g + 8 of its warp's tiles t and t + 4.
// Only the last of these that is in use can have dead rows or the head.
#pragma once
#include "reduce_link.cuh"
#include "reduce_step.cuh"

template <class Layout>
struct VectorWarp {
  static constexpr int kBlocks = Layout::kBlocks;
  static constexpr bool kClustered = kBlocks > 1;
  static constexpr int kRows = Layout::kRows, kOwn = round_up(kRows, 2);
  static constexpr int kTileStride = 2 * kMatrixWarps;  // Between a lane's own tiles.
  static constexpr int kAhead = Layout::kResident == 1 ? 4 : 2;
  static constexpr uint16_t kHalfOne = 0x3c00;
  static_assert(!kClustered || kOwn == 2);

  BlockedShared<Layout>& shared;
  BlockShare<Layout> share;
  Reduction<__half> out;
  uint4* cluster_panel;
  int warp, lane;
  float dot_scale;       // v.y is summed in fixed point, which takes one instruction a warp.
  float (&x)[kOwn];      // The tail, rounded to fp16; zero from the head up.
  float (&diagonal)[2];  // Of the rows in the last tile in use.

  // Fixed for a launch. A lane with no row of its own stands in for the lane two below it.
  const int g = lane / 4, t = lane % (kRows == 1 ? 2 : 4);
  const bool has_rows = t == lane % 4;
  const int own_tile = vector_warp_tile(warp, t),
            first_row = share.first_row_of(share.tile_of(own_tile)) + g;
  const int x_offset =
      pinned(shared.offset_of(&shared.operands[share.tile_of(own_tile)].at(false, g)));
  const int pair_offset = pinned(shared.offset_of(shared.panel[own_tile][0][g]));
  const int operand_offset = pinned(shared.offset_of(shared.operands + share.tile_of(2 * warp)));

  // Fixed for a panel.
  int head_tile, head_rank;  // The head is in this own tile of that block.
  int foreign_bytes;         // Of x, from other blocks.
  int unit_offset;           // Of the unit vector's entry for the head of step `lane`.

  // Kept up by the steps.
  int below;           // How far the first row of the last tile in use lies below the head.
  __half* v_out;       // Where this lane's first row of the step's reflector goes.
  float off_diagonal;  // Of the step with this lane's number.

  __device__ __forceinline__ ClusterLink<Layout> link() const {
    return {shared, share, warp, lane};
  }
  static __device__ __forceinline__ int row_step(int i) {
    return i % 2 * 8 - i / 2 * kTileStride * kTile;
  }
  __device__ __forceinline__ int operand_step(int pair) const {
    return pair * kMatrixWarps * kBlocks * sizeof(Operand);
  }
  __device__ __forceinline__ uint32_t panel_address(int q, int half) const {
    return smem_address(shared.panel[vector_warp_tile(warp, q)][2 * half]);
  }
  __device__ __forceinline__ void meet() const { mbarrier_meet(&shared.signals[kVectorWarpsMeet]); }

  // Positive below the head, zero at it.
  template <int kCount>
  __device__ __forceinline__ int depth(int i) const {
    return i < kCount - 2 ? kTile : below + i % 2 * 8;
  }

  // Hands the tail of the next x to the matrix warps of every block, and its head to this block.
  template <int kLive, int kCount>
  __device__ __forceinline__ void publish(const float (&next)[kCount], bool pass_follows) {
    // After a panel's last step the head may have moved on to the lane's other tile.
    const auto depth_of = [&](int i) {
      return i == kCount - 4 ? below + kTileStride * kTile : depth<kCount>(i);
    };
    uint32_t words[kCount / 2];
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      words[i / 2] =
          pack_half2(depth_of(i) > 0 ? next[i] : 0.0f, depth_of(i + 1) > 0 ? next[i + 1] : 0.0f);
      uint16_t* entries = &at_offset<uint16_t>(shared, x_offset + operand_step(i));
      if (has_rows) entries[0] = words[i / 2], entries[2] = words[i / 2] >> 16;
    }
    if constexpr (kClustered) {
      __syncwarp();
#pragma unroll
      for (int pair = 0; pair < kLive; ++pair)
        link().send_x(operand_offset + operand_step(pair),
                      share.tile_of(vector_warp_tile(warp, 2 * pair)) < share.size);
      link().finish_x(foreign_bytes);
    } else if (pass_follows) {
      meet_block(kOperandReady);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      x[i] = i % 2 ? unpack_half2(words[i / 2]).y : unpack_half2(words[i / 2]).x;
      if (depth_of(i) == 0) shared.alpha[0] = next[i];
    }
  }

  // Leaves this warp's RowSums in shared memory.
  template <int kLive, int kHalves>
  __device__ __forceinline__ void sum_over_own_rows() const {
    float products[kHalves][2][4] = {}, squares[2][4] = {};
    __syncwarp();
    uint2 b[2 * kLive];
#pragma unroll
    for (int q = 0; q < 2 * kLive; ++q)
      b[q] = at_offset<uint2>(
          shared, operand_offset + operand_step(q / 2) + q % 2 * sizeof(Operand) + lane % 4 * 8);
    const auto load = [&](int i) {
      Tile u;
      ldmatrix_trans(u.words, panel_address(i / kHalves, i % kHalves) + crosswise_offset(lane));
      return u;
    };
    Prefetched<2 * kLive * kHalves, kAhead> tiles;
    tiles.start(load);
#pragma unroll
    for (int i = 0; i < 2 * kLive * kHalves; ++i) {
      const int q = i / kHalves;
      mma_m16n8k16(products[i % kHalves][q % 2], tiles.take(i, load).words, b[q].x, b[q].y);
      if (i % kHalves) continue;
      // With x as both operands, rows g and g + 8 give the squares of its two halves.
      const uint32_t halves[] = {b[q].x, b[q].y};
      mma_m16n8k8(squares[0], halves, b[q].x), mma_m16n8k8(squares[1], halves, b[q].y);
    }
    const int entry = lane % 4 * 8 + g;
    // Every lane of a quad has the same four sums.
    float own = products[0][0][0] + products[0][1][0];
#pragma unroll
    for (int i = 1; i < 2 * kHalves; ++i) {
      const float sum = products[i / 2][0][i % 2 * 2] + products[i / 2][1][i % 2 * 2];
      own = lane % 4 == i ? sum : own;
    }
    reinterpret_cast<float*>(shared.warp_sums[warp].pairs)[entry] =
        entry == 2 * (kTile - 1) ? squares[0][0] + squares[1][2] : own;
  }

  // Gives the reflector, and what U takes off A x and the head's column, in the layout of results.
  template <int kLive, int kHalves, int kCount>
  __device__ __forceinline__ Reflector prepare_step(int step,
                                                    float (&corrections)[2 * kCount]) const {
    sum_over_own_rows<kLive, kHalves>();
    meet();
    if constexpr (kClustered) link().exchange_sums(step, head_tile, head_rank);

    // A lane works out the operand's word for one pair, and the quad's lanes then fetch theirs.
    const int pair = lane % kTile;
    const uint32_t head_pair =
        kClustered ? shared.head_pairs[pair] : shared.panel[head_tile][pair / 4][step][pair % 4];
    const float alpha = kClustered ? shared.head_alpha[0] : shared.alpha[0];
    // With many parts to add, each half of the warp takes half.
    constexpr int kParts = kBlocks > 4 ? kBlocks / 2 : 4;
    const RowSums* senders = kClustered
                                 ? shared.block_sums + (kBlocks > 4 ? lane / kTile * kParts : 0)
                                 : shared.warp_sums;
    float2 parts[kParts];
#pragma unroll
    for (int i = 0; i < kParts; ++i) parts[i] = senders[i].pairs[pair];
#pragma unroll
    for (int count = kParts / 2; count > 0; count /= 2)
#pragma unroll
      for (int i = 0; i < count; ++i)
        parts[i].x += parts[i + count].x, parts[i].y += parts[i + count].y;
    float tail_squared = __shfl_sync(kFullWarp, parts[0].x, kTile - 1);
    if constexpr (kBlocks > 4) {
      tail_squared += __shfl_sync(kFullWarp, parts[0].x, 2 * kTile - 1);
      parts[0].x += __shfl_xor_sync(kFullWarp, parts[0].x, kTile);
      parts[0].y += __shfl_xor_sync(kFullWarp, parts[0].y, kTile);
    }
    const auto load = [&](int i) {
      Tile u;
      ldmatrix(u.words, panel_address(i / (2 * kHalves) * 2 + i % 2, i / 2 % kHalves) + lane * 16);
      return u;
    };
    Prefetched<2 * kLive * kHalves, kAhead> tiles;
    tiles.start(load);
    const Reflector h = make_reflector<__half>(alpha, tail_squared);
    uint32_t word = pack_half2(h.scale * parts[0].y, h.scale * parts[0].x);
    word = lane < kTile ? word : __byte_perm(head_pair, 0, 0x1032);
    uint32_t b[2 * kHalves];
#pragma unroll
    for (int i = 0; i < 2 * kHalves; ++i)
      b[i] = __shfl_sync(kFullWarp, pair < step ? word : 0u, g % 2 * kTile + 4 * i + lane % 4);

    // Lanes pick their own tiles' results a little later, so as not to wait for each.
    float results[2 * kLive][4] = {};
    const auto pick = [&](int q) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        if (q % 4 == 0 || q % 4 == t) corrections[q / 4 * 4 + i] = results[q][i];
    };
#pragma unroll
    for (int q = 0; q < 2 * kLive; q += 2) {
#pragma unroll
      for (int i = 0; i < 2 * kHalves; ++i)
        mma_m16n8k16(results[q + i % 2], tiles.take(q * kHalves + i, load).words, b[i / 2 * 2],
                     b[i / 2 * 2 + 1]);
      if (q > 0) pick(q - 2), pick(q - 1);
    }
    pick(2 * kLive - 2), pick(2 * kLive - 1);
    return h;
  }

  // Sums the fixed-point parts of v.y, and spreads y_head from the lane that has it.
  __device__ __forceinline__ int exchange_dot(int step, int part, float& y_head) const {
    part = __reduce_add_sync(kFullWarp, part);
    if (lane == 0) shared.warp_dots[warp] = part;
    if (below == 0 || below == -8) shared.y_head = y_head;
    meet();
    const uint4 parts = *reinterpret_cast<uint4*>(shared.warp_dots);
    y_head = shared.y_head;
    const int sum = parts.x + parts.y + parts.z + parts.w;
    if constexpr (kClustered) return link().exchange_dot(step, sum, y_head, head_rank);
    return sum;
  }

  // A step for the first kLive of every warp's rows of tiles, with U in its first kHalves halves.
  template <int kLive, int kHalves>
  __device__ __forceinline__ void run_step(int step, bool has_reflector) {
    constexpr int kCount = round_up(kLive, 2);
    float corrections[2 * kCount], v[kCount], y[kCount], next[kCount];
    const Reflector h = prepare_step<kLive, kHalves, kCount>(step, corrections);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      v[i] = depth<kCount>(i) == 0 ? h.head : h.scale * x[i];
      if (has_reflector && depth<kCount>(i) >= 0) v_out[row_step(i)] = __float2half_rn(v[i]);
    }
    v_out += out.m;
    if (lane == step) off_diagonal = h.beta;
    const float shift_unit = 0.5f * h.tau * h.tau * fast_rcp(dot_scale), head_tau = h.head * h.tau;

    meet_block(kPassDone);
    float dot = (lane - 15.5f) / 32;  // Dither, or lanes with equal parts would all round one way.
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float4 both = shared.results[i / 2][warp][g][lane % 4];
      next[i] = (i % 2 ? both.w : both.y) - corrections[2 * i + 1];
      y[i] = fmaf(h.head, next[i], fmaf(h.scale, i % 2 ? both.z : both.x, -corrections[2 * i]));
      dot = fmaf(dot_scale * v[i], y[i], dot);
      next[i] = fmaf(-head_tau, y[i], next[i]);
    }
    if (unit_offset) at_offset<uint16_t>(shared, unit_offset) = lane == step + 1 ? kHalfOne : 0;
    float y_head = step < 8 ? y[kCount - 2] : y[kCount - 1];
    const float shift = shift_unit * float(exchange_dot(step, __float2int_rn(dot), y_head));

    const float v_weight = fmaf(2.0f * h.head, shift, -h.tau * y_head);
#pragma unroll
    for (int i = 0; i < kCount; ++i) next[i] = fmaf(v_weight, v[i], next[i]);
    --below;
    publish<kLive>(next, kHalves == 1 || step < kTile - 1);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float w = depth<kCount>(i) < -1 ? 0.0f : fmaf(-shift, v[i], h.tau * y[i]);
      const int offset =
          i / 2 * kTileStride * sizeof(PanelTile) + i % 2 * 128 + step / 4 * 256 + step % 4 * 4;
      if (has_rows) at_offset<uint32_t>(shared, pair_offset + offset) = pack_half2(v[i], w);
      if (depth<kCount>(i) == -1) diagonal[i % 2] = next[i];
    }
  }

  // Prepares for the steps whose heads are in the last tile, with `count` rows in use.
  __device__ __forceinline__ void begin_panel(int count) {
    const int last = share.size - 1, head = share.first_row_of(last);
    head_rank = last / 2 % kBlocks, head_tile = last / 2 / kBlocks * 2 + last % 2;
    foreign_bytes = link().count_foreign_bytes();
    below = has_rows ? first_row + row_step(count - 2) - head : -kTile;
    const int tile = last - lane / kTile;
    unit_offset = pinned(warp == 0 && lane <= kTile && tile >= 0
                             ? shared.offset_of(&shared.operands[tile].at(true, lane % kTile))
                             : 0);
    v_out = out.reflectors + int64_t(head - 1) * out.m + first_row;
  }

  template <int kLive>
  __device__ __forceinline__ void run_panel() {
    constexpr int kCount = round_up(kLive, 2);
    const int head = share.first_row_of(share.size - 1);
    begin_panel(kCount);
    if (!kClustered) meet_block(kMatrixReady), meet_block(kOperandReady);
#pragma unroll 1
    for (int step = 0; step <= kTile / 2; ++step) run_step<kLive, 1>(step, head + step > 0);
#pragma unroll 1
    for (int step = kTile / 2 + 1; step < kTile; ++step) run_step<kLive, 2>(step, true);
    if (has_rows && below == g - kTile)
      out.d(head + g) = diagonal[0], out.d(head + g + 8) = diagonal[1];
    if (share.rank == 0 && warp == 0 && lane < kTile && head + lane > 0)
      out.e(head + lane - 1) = off_diagonal;
  }

  __device__ __forceinline__ int live_rows() const {
    return (share.size - 1) / (kBlocks * kMatrixWarps) + 1;
  }

  __device__ __forceinline__ void run() {
    const int first_head = share.first_row_of(share.size - 1);
    with_constant<1, kOwn / 2>(ceil_div(live_rows(), 2), [&](auto tiles) {
      constexpr int kCount = 2 * decltype(tiles)::value;
      begin_panel(kCount);
      float next[kCount];
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        next[i] = first_head > 0 && depth<kCount>(i) >= 0 ? out.x(first_row + row_step(i)) : 0.0f;
      if (unit_offset && lane == 0) at_offset<uint16_t>(shared, unit_offset) = kHalfOne;
      publish<kRows>(next, false);
    });
    for (int parity = 0; share.size > share.size_left; parity ^= 1) {
      with_constant<1, kRows>(live_rows(), [&](auto rows) { run_panel<decltype(rows)::value>(); });
      --share.size;
      if constexpr (kClustered) {
        link().gather_panel(cluster_panel, parity);
        link().show_panel(cluster_panel);
      } else {
        meet_block(kPanelReady);
      }
    }
    if (kClustered)
      meet();
    else
      meet_block(kMatrixReady);
    const int head = share.first_row_of(share.size - 1);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const int row = first_row + row_step(i);
      if (has_rows && row >= head) out.x(row) = row == head ? shared.alpha[0] : x[i];
    }
  }
};
