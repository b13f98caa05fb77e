// The vector warps of the blocked reduction: everything in a step but the pass over the matrix.
//
// While the pass runs they form U^T x, the reflector, and what the panel U takes off the pass's
// results. What remains after it is short: y, the sum v.y, then w and the next x. A lone warp on a
// scheduler pays for every instruction, so addresses are worked out once a panel.
//
// A warp looks after two of every eight own tiles. Lane (g, t) has rows g and g + 8 of the warp's
// tiles t and t + 4. Only the last of these that is in use can have dead rows or the head.
#pragma once
#include "../common/poll.cuh"
#include "reduce_layout.cuh"
#include "reduce_step.cuh"

template <class Layout>
struct VectorWarp {
  static constexpr int kBlocks = Layout::kBlocks;
  static constexpr bool kClustered = kBlocks > 1;
  static constexpr int kRows = Layout::kRows, kOwn = round_up(kRows, 2);
  static constexpr int kTileStride = 2 * kMatrixWarps;  // Between a lane's own tiles.
  static constexpr int kAhead = Layout::kResident == 1 ? 4 : 2;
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
  const int own_tile = warp_tile(t), first_row = share.first_row_of(share.tile_of(own_tile)) + g;
  const int x_offset = pinned(offset_of(&shared.operands[share.tile_of(own_tile)].at(false, g)));
  const int pair_offset = pinned(offset_of(shared.panel[own_tile][0][g]));
  const int operand_offset = pinned(offset_of(shared.operands + share.tile_of(2 * warp)));

  // Fixed for a panel.
  int head_tile, head_rank;  // The head is in this own tile of that block.
  int foreign_bytes;         // Of x, from other blocks.
  int unit_offset;           // Of the unit vector's entry for the head of step `lane`.

  // Kept up by the steps.
  int below;           // How far the first row of the last tile in use lies below the head.
  __half* v_out;       // Where this lane's first row of the step's reflector goes.
  float off_diagonal;  // Of the step with this lane's number.

  __device__ __forceinline__ int warp_tile(int q) const {
    return q / 2 * kMatrixWarps + 2 * warp + q % 2;
  }
  __device__ __forceinline__ int offset_of(const void* place) const {
    return static_cast<const char*>(place) - reinterpret_cast<char*>(&shared);
  }
  template <class T>
  __device__ __forceinline__ T& at(int offset) const {
    return *reinterpret_cast<T*>(reinterpret_cast<char*>(&shared) + offset);
  }
  static __device__ __forceinline__ int row_step(int i) {
    return i % 2 * 8 - i / 2 * kTileStride * kTile;
  }
  __device__ __forceinline__ int operand_step(int pair) const {
    return pair * kMatrixWarps * kBlocks * sizeof(Operand);
  }
  __device__ __forceinline__ uint32_t panel_address(int q, int half) const {
    return smem_address(shared.panel[warp_tile(q)][2 * half]);
  }
  __device__ __forceinline__ void meet() const { barrier_sync(kVectorWarpsMeet, kVectorThreads); }

  // Positive below the head, zero at it.
  template <int kCount>
  __device__ __forceinline__ int depth(int i) const {
    return i < kCount - 2 ? kTile : below + i % 2 * 8;
  }

  // Stores at `offset` in the block `rank`, if there is one, and in every kStride-th after it.
  template <int kStride, class Value>
  __device__ __forceinline__ void post(int rank, int offset, Value value, Signal signal, bool sends,
                                       bool to_self = true) const {
#pragma unroll
    for (int first = 0; first < kBlocks; first += kStride) {
      const uint32_t peer = peer_address(&shared, (first + rank) % kBlocks);
      if (sends && rank < kBlocks && (to_self || first + rank != share.rank))
        st_async(peer + offset, value, peer + offset_of(&shared.signals[signal]));
    }
  }
  __device__ __forceinline__ void expect(Signal signal, int bytes) const {
    if (warp == kVectorWarps - 1 && lane == 0)
      mbarrier_arrive_expect_tx(&shared.signals[signal], bytes);
  }

  // Hands the tail of the next x to the matrix warps of every block, and its head to this block.
  template <int kLive, int kCount>
  __device__ __forceinline__ void publish(const float (&next)[kCount]) {
    // After a panel's last step the head may have moved on to the lane's other tile.
    const auto depth_of = [&](int i) {
      return i == kCount - 4 ? below + kTileStride * kTile : depth<kCount>(i);
    };
    uint32_t words[kCount / 2];
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      words[i / 2] =
          pack_half2(depth_of(i) > 0 ? next[i] : 0.0f, depth_of(i + 1) > 0 ? next[i + 1] : 0.0f);
      if (has_rows)
        at<uint16_t>(x_offset + operand_step(i)) = words[i / 2],
                                at<uint16_t>(x_offset + operand_step(i) + 4) = words[i / 2] >> 16;
    }
    if constexpr (kClustered) {
      __syncwarp();
#pragma unroll
      for (int pair = 0; pair < kLive; ++pair) {
        const int offset =
            operand_offset + operand_step(pair) + lane % 4 / 2 * sizeof(Operand) + lane % 2 * 16;
        post<8>(g, offset, at<uint4>(offset), kOperandSignal,
                share.tile_of(warp_tile(2 * pair)) < share.size, false);
      }
      if (lane == 0)
        mbarrier_arrive_expect_tx(&shared.signals[kOperandSignal], warp ? 0 : foreign_bytes);
    } else {
      barrier_arrive(kOperandReady, kThreads);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      x[i] = i % 2 ? unpack_half2(words[i / 2]).y : unpack_half2(words[i / 2]).x;
      if (depth_of(i) == 0) shared.alpha[0] = next[i];
    }
  }

  template <int kLive, int kHalves>
  __device__ __forceinline__ void sum_over_own_rows() const {
    float products[kHalves][2][4] = {}, squares[2][4] = {};
    __syncwarp();
    uint2 b[2 * kLive];
#pragma unroll
    for (int q = 0; q < 2 * kLive; ++q)
      b[q] =
          at<uint2>(operand_offset + operand_step(q / 2) + q % 2 * sizeof(Operand) + lane % 4 * 8);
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

  // Sends this block's sums to every block, and the head's row of U and x if they are here.
  __device__ __forceinline__ void relay_sums(int step) const {
    constexpr int kPieces = sizeof(RowSums) / 16;
    const int piece = lane % 16, of_head = piece - kPieces;
    const bool is_sum = piece < kPieces;
    const void* own = is_sum        ? reinterpret_cast<float4*>(shared.warp_sums) + piece
                      : of_head < 4 ? (void*)shared.panel[head_tile][of_head][step]
                                    : shared.alpha;
    const int first = offset_of(own), stride = is_sum ? sizeof(RowSums) : 0;
    const float4 a = at<float4>(first), b = at<float4>(first + stride),
                 c = at<float4>(first + 2 * stride), d = at<float4>(first + 3 * stride);
    const auto total = [&](float a, float b, float c, float d) {
      return is_sum ? (a + b) + (c + d) : a;
    };
    const float4 sum = make_float4(total(a.x, b.x, c.x, d.x), total(a.y, b.y, c.y, d.y),
                                   total(a.z, b.z, c.z, d.z), total(a.w, b.w, c.w, d.w));
    const int offset = is_sum ? offset_of(&shared.block_sums[share.rank]) + piece * 16
                              : offset_of(shared.head_pairs) + of_head * 16;
    post<8>(lane / 16 * kVectorWarps + warp, offset, sum, kSumsSignal,
            is_sum || (of_head <= 4 && share.rank == head_rank));
  }

  // Gives the reflector, and what U takes off A x and the head's column, in the layout of results.
  template <int kLive, int kHalves, int kCount>
  __device__ __forceinline__ Reflector prepare_step(int step,
                                                    float (&corrections)[2 * kCount]) const {
    sum_over_own_rows<kLive, kHalves>();
    meet();
    if constexpr (kClustered) {
      relay_sums(step);
      expect(kSumsSignal,
             kBlocks * sizeof(RowSums) + sizeof(shared.head_pairs) + sizeof(shared.head_alpha));
      expect(kDotsSignal, kBlocks * sizeof(int2));
      mbarrier_wait(&shared.signals[kSumsSignal], step % 2);
    }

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

  // Sums the fixed-point parts of v.y over the cluster, and spreads y_head from the lane that has
  // it.
  __device__ __forceinline__ int exchange_dot(int step, int part, float& y_head) const {
    part = __reduce_add_sync(kFullWarp, part);
    if (lane == 0) shared.warp_dots[warp] = part;
    if (below == 0 || below == -8) shared.y_head = y_head;
    meet();
    const uint4 parts = *reinterpret_cast<uint4*>(shared.warp_dots);
    y_head = shared.y_head;
    const int sum = parts.x + parts.y + parts.z + parts.w;
    if constexpr (!kClustered) return sum;
    post<32>(lane, offset_of(&shared.block_dots[share.rank]),
             make_int2(sum, __float_as_int(y_head)), kDotsSignal, warp == 0);
    mbarrier_wait(&shared.signals[kDotsSignal], step % 2);
    y_head = __int_as_float(shared.block_dots[head_rank].y);
    return __reduce_add_sync(kFullWarp, lane < kBlocks ? shared.block_dots[lane].x : 0);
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

    barrier_sync(kPassDone, kThreads);
    float dot = (lane - 15.5f) / 32;  // Dither, or lanes with equal parts would all round one way.
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float4 both = shared.results[i / 2][warp][g][lane % 4];
      next[i] = (i % 2 ? both.w : both.y) - corrections[2 * i + 1];
      y[i] = fmaf(h.head, next[i], fmaf(h.scale, i % 2 ? both.z : both.x, -corrections[2 * i]));
      dot = fmaf(dot_scale * v[i], y[i], dot);
      next[i] = fmaf(-head_tau, y[i], next[i]);
    }
    if (unit_offset) at<uint16_t>(unit_offset) = lane == step + 1 ? 0x3c00 : 0;
    float y_head = step < 8 ? y[kCount - 2] : y[kCount - 1];
    const float shift = shift_unit * float(exchange_dot(step, __float2int_rn(dot), y_head));

    const float v_weight = fmaf(2.0f * h.head, shift, -h.tau * y_head);
#pragma unroll
    for (int i = 0; i < kCount; ++i) next[i] = fmaf(v_weight, v[i], next[i]);
    --below;
    publish<kLive>(next);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float w = depth<kCount>(i) < -1 ? 0.0f : fmaf(-shift, v[i], h.tau * y[i]);
      const int offset =
          i / 2 * kTileStride * sizeof(PanelTile) + i % 2 * 128 + step / 4 * 256 + step % 4 * 4;
      if (has_rows) at<uint32_t>(pair_offset + offset) = pack_half2(v[i], w);
      if (depth<kCount>(i) == -1) diagonal[i % 2] = next[i];
    }
  }

  // Prepares for the steps whose heads are in the last tile, with kCount rows in use.
  __device__ __forceinline__ void begin_panel(int count) {
    const int last = share.size - 1, head = share.first_row_of(last), pairs = last / 2 + 1;
    head_rank = last / 2 % kBlocks, head_tile = last / 2 / kBlocks * 2 + last % 2;
    foreign_bytes = (pairs - (pairs - share.rank + kBlocks - 1) / kBlocks) * sizeof(Operand);
    below = has_rows ? first_row + row_step(count - 2) - head : -kTile;
    const int tile = last - lane / kTile;
    unit_offset = pinned(warp == 0 && lane <= kTile && tile >= 0
                             ? offset_of(&shared.operands[tile].at(true, lane % kTile))
                             : 0);
    v_out = out.reflectors + (head - 1) * out.m + first_row;
  }

  template <int kLive>
  __device__ __forceinline__ void run_panel() {
    constexpr int kCount = round_up(kLive, 2);
    const int head = share.first_row_of(share.size - 1);
    begin_panel(kCount);
#pragma unroll 1
    for (int step = 0; step <= kTile / 2; ++step) run_step<kLive, 1>(step, head + step > 0);
#pragma unroll 1
    for (int step = kTile / 2 + 1; step < kTile; ++step) run_step<kLive, 2>(step, true);
    if (has_rows && below == g - kTile)
      out.d(head + g) = diagonal[0], out.d(head + g + 8) = diagonal[1];
    if (share.rank == 0 && warp == 0 && lane < kTile && head + lane > 0)
      out.e(head + lane - 1) = off_diagonal;
  }

  // Gives the matrix warps the finished panel. A cluster gathers it through L2, which carries more
  // than the links between its blocks, and hands it over a window at a time.
  __device__ __forceinline__ void hand_over_panel(int parity) const {
    if constexpr (kClustered) {
      __syncwarp();
#pragma unroll
      for (int q = 0; q < 2 * kRows; ++q) {
        const int tile = share.tile_of(warp_tile(q));
        if (tile >= round_up(share.size, 4)) continue;
#pragma unroll
        for (int piece = lane; piece < kPanelPieces; piece += 32)
          cluster_panel[tile * kPanelPieces + piece] =
              reinterpret_cast<uint4*>(shared.panel[warp_tile(q)])[piece];
      }
      fence_acq_rel();
      __syncwarp();
      expect(kPanelSignal, kBlocks * kVectorWarps * 4);
      post<32>(lane, offset_of(&shared.tokens[share.rank * kVectorWarps + warp]), 0u, kPanelSignal,
               true);
      mbarrier_wait_cluster(&shared.signals[kPanelSignal], parity);

      // Two windows are on their way at a time.
      constexpr int kAhead = Layout::kWindow, kPerWindow = Layout::kWindow / 2;
      const int thread = warp * 32 + lane, last = max(round_up(share.size, 4) / 2 - 1, 0);
      const auto fetch = [&](int pair) {
        return __ldcg(cluster_panel + min(pair, last) * kVectorThreads + thread);
      };
      uint4 ahead[kAhead];
#pragma unroll
      for (int i = 0; i < kAhead; ++i) ahead[i] = fetch(i);
      for (int first = 0; first <= last; first += kAhead) {
#pragma unroll
        for (int i = 0; i < kAhead; ++i) {
          if (i % kPerWindow == 0 && first + i > last) break;
          shared.windows[i / kPerWindow % 2][i % kPerWindow * kVectorThreads + thread] = ahead[i];
          ahead[i] = fetch(first + i + kAhead);
          if ((i + 1) % kPerWindow == 0) barrier_sync(kPanelReady, kThreads);
        }
      }
    } else {
      barrier_arrive(kPanelReady, kThreads);
    }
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
      if (unit_offset && lane == 0) at<uint16_t>(unit_offset) = 0x3c00;
      publish<kRows>(next);
    });
    for (int parity = 0; share.size > share.size_left; parity ^= 1) {
      with_constant<1, kRows>(live_rows(), [&](auto rows) { run_panel<decltype(rows)::value>(); });
      --share.size;
      hand_over_panel(parity);
    }
    meet();
    const int head = share.first_row_of(share.size - 1);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const int row = first_row + row_step(i);
      if (has_rows && row >= head) out.x(row) = row == head ? shared.alpha[0] : x[i];
    }
  }
};
