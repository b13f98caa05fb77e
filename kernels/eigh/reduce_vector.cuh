// The vector warps of the blocked reduction: everything in a step but the pass over the matrix.
//
// While the pass runs they form U^T x, the reflector, and what the panel U takes off the pass's
// results. What remains after it is short: y, the sum v.y, then w and the next x.
//
// A warp looks after two of every eight own tiles. Lane (g, t) has rows g and g + 8 of the warp's
// tiles t, t + 4, ...: tile q is multiplied by an operand that is zero but for the two columns whose
// results land in the lanes with t = q % 4, so that four tiles share one accumulator.
#pragma once
#include "reduce_layout.cuh"
#include "reduce_step.cuh"

template <class Layout>
struct VectorWarp {
  static constexpr bool kClustered = Layout::kClustered;
  static constexpr int kRows = Layout::kRows, kOwn = ceil_div(kRows, 2) * 2;

  BlockedShared<Layout>& shared;
  BlockShare share;
  Reduction<__half> out;
  int warp, lane;
  float dot_scale;  // v.y is summed in fixed point, which takes one instruction a warp.
  float x[kOwn];    // The tail rounded to fp16, and the head.
  int head, head_tile, head_rank;  // The head's row, and the own tile and block that it is in.

  __device__ __forceinline__ int own_tile(int q) const { return q / 2 * kMatrixWarps + 2 * warp + q % 2; }
  __device__ __forceinline__ int own_tile_of(int i) const { return own_tile(i / 2 * 4 + lane % 4); }
  __device__ __forceinline__ int row_in_tile(int i) const { return lane / 4 + i % 2 * 8; }
  __device__ __forceinline__ bool has_row(int i) const { return i / 2 * 2 + lane % 4 / 2 < kRows; }
  // Negative for a lane with no such row.
  __device__ __forceinline__ int row_of(int i) const {
    return has_row(i) ? share.first_row_of(share.tile_of(own_tile_of(i))) + row_in_tile(i) : -1;
  }
  __device__ __forceinline__ void meet() const { barrier_sync(kVectorWarpsMeet, kVectorThreads); }

  template <class Value>
  __device__ __forceinline__ void post(int peer, void* place, Value value, Signal signal) const {
    st_async(peer_address(place, peer), value, peer_address(&shared.signals[signal], peer));
  }
  __device__ __forceinline__ void expect(Signal signal, int bytes) const {
    if (warp == kVectorWarps - 1 && lane == 0) mbarrier_arrive_expect_tx(&shared.signals[signal], bytes);
  }

  // This warp's two tiles of x in one of every eight, as the right operand of a product.
  __device__ __forceinline__ uint4& own_operand(int pair) const {
    return reinterpret_cast<uint4*>(shared.operands() + share.tile_of(own_tile(2 * pair)) / 2)[lane % 4];
  }

  // Hands the tail of x and the head's unit vector to the matrix warps of every block.
  template <int kLive>
  __device__ __forceinline__ void publish(int foreign_bytes) {
#pragma unroll
    for (int i = 0; i < round_up(kLive, 2); ++i) {
      const int tile = share.tile_of(own_tile_of(i));
      const __half entry = __float2half_rn(row_of(i) > head ? x[i] : 0.0f);
      if (has_row(i)) shared.operands()[tile / 2].at(false, tile, row_in_tile(i)) = entry;
      if (row_of(i) != head) x[i] = __half2float(entry);
    }
    const int unit_row = head - lane, unit_tile = share.all_tiles - 1 - (unit_row >> 4);
    if (warp == 0 && lane < 2 && unit_tile >= 0 && unit_tile < share.size)
      shared.operands()[unit_tile >> 1].at(true, unit_tile & 1, unit_row & 15) =
          __float2half_rn(lane ? 0.0f : 1.0f);
    if constexpr (kClustered) {
      __syncwarp();
#pragma unroll
      for (int pair = 0; pair < kLive; ++pair) {
        uint4& piece = own_operand(pair);
        const bool live = share.tile_of(own_tile(2 * pair)) < share.size;
#pragma unroll
        for (int first = 0; first < kMaxCluster; first += 8) {
          const int peer = first + lane / 4;
          if (live && peer < share.cluster && peer != share.rank) post(peer, &piece, piece, kOperandSignal);
        }
      }
      if (lane == 0) mbarrier_arrive_expect_tx(&shared.signals[kOperandSignal], warp ? 0 : foreign_bytes);
    } else {
      barrier_arrive(kOperandReady, kThreads);
    }
  }

  // The lane and the place in it of the head's row, if this warp has it.
  __device__ __forceinline__ int head_lane(int step) const {
    return step % 8 * 4 + head_tile / kMatrixWarps % 2 * 2 + head_tile % 2;
  }
  __device__ __forceinline__ bool has_head() const {
    return share.rank == head_rank && warp == head_tile % kMatrixWarps / 2;
  }

  template <int kLive, int kHalves>
  __device__ __forceinline__ void sum_over_own_rows(int step) const {
    float tail_squared = 0.0f, alpha = 0.0f, products[kHalves][2][4] = {};
#pragma unroll
    for (int i = 0; i < round_up(kLive, 2); ++i) {
      if (row_of(i) == head) alpha = x[i];
      else tail_squared = fmaf(x[i], x[i], tail_squared);
    }
    __syncwarp();
#pragma unroll
    for (int pair = 0; pair < kLive; ++pair) {
      const uint4 b = own_operand(pair);
#pragma unroll
      for (int i = 0; i < 2 * kHalves; ++i) {
        const int odd = i % 2, k = i / 2;
        Tile u;
        ldmatrix_trans(u.words, smem_address(shared.panel[own_tile(2 * pair + odd)][2 * k]) + crosswise_offset(lane));
        mma_m16n8k16(products[k][odd], u.words, odd ? b.z : b.x, odd ? b.w : b.y);
      }
    }
    tail_squared = warp_sum(tail_squared), alpha = __shfl_sync(kFullWarp, alpha, head_lane(step));
    const auto total = [&](int k) {
      return lane % 2 ? products[k][0][2] + products[k][1][2] : products[k][0][0] + products[k][1][0];
    };
    RowSums& sums = shared.warp_sums[warp];
    reinterpret_cast<float*>(sums.products)[lane % 4 * 8 + lane / 4] = lane % 4 < 2 ? total(0) : total(kHalves - 1);
    if (lane == 0) sums.tail_squared = tail_squared, sums.alpha = alpha;
  }

  // Sends this block's sums to every block, and the head's row of U if it is here.
  __device__ __forceinline__ void relay_sums(int step) const {
    constexpr int kPieces = sizeof(RowSums) / 16;
    const int piece = lane % 16;
    float4 sum = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
#pragma unroll
    for (const RowSums& part : shared.warp_sums) {
      const float4 four = reinterpret_cast<const float4*>(&part)[min(piece, kPieces - 1)];
      sum.x += four.x, sum.y += four.y, sum.z += four.z, sum.w += four.w;
    }
    const float4 pairs = *reinterpret_cast<float4*>(shared.panel[head_tile][piece % 4][step]);
    const bool is_sum = piece < kPieces, sends = is_sum || (piece >= 12 && share.rank == head_rank);
    void* place = is_sum ? (void*)(reinterpret_cast<float4*>(&shared.block_sums[share.rank]) + piece)
                         : shared.head_pairs + piece % 4 * 4;
#pragma unroll
    for (int first = 0; first < kMaxCluster; first += 8) {
      const int peer = first + lane / 16 * kVectorWarps + warp;
      if (sends && peer < share.cluster) post(peer, place, is_sum ? sum : pairs, kSumsSignal);
    }
  }

  // Gives the reflector, and what U takes off A v and the head's column, in the layout of results.
  template <int kLive, int kHalves>
  __device__ __forceinline__ Reflector prepare_step(int step, float (&corrections)[kOwn / 2][4]) const {
    sum_over_own_rows<kLive, kHalves>(step);
    meet();
    if constexpr (kClustered) {
      relay_sums(step);
      expect(kSumsSignal, share.cluster * sizeof(RowSums) + sizeof(shared.head_pairs));
      expect(kDotsSignal, (share.cluster * kVectorWarps + 1) * 4);
      mbarrier_wait(&shared.signals[kSumsSignal], step % 2);
    }

    // A lane works out the operand's word for one pair, and the quad's lanes then fetch theirs.
    const int pair = lane % kTile;
    float2 product = make_float2(0.0f, 0.0f), column = product;
    const auto add_four = [&](const RowSums* parts) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 own = parts[i].products[pair];
        const float2 all = *reinterpret_cast<const float2*>(&parts[i].tail_squared);
        product.x += own.x, product.y += own.y, column.x += all.x, column.y += all.y;
      }
    };
    add_four(kClustered ? shared.block_sums : shared.warp_sums);
    if constexpr (kClustered) {
#pragma unroll 1
      for (int first = 4; first < share.cluster; first += 4) add_four(shared.block_sums + first);
    }
    const float2 head_pair =
        unpack_half2(kClustered ? shared.head_pairs[pair] : shared.panel[head_tile][pair / 4][step][pair % 4]);
    const Reflector h = make_reflector<__half>(column.y, column.x);
    const float tail_weight = lane < kTile ? -h.scale : 0.0f, head_weight = lane < kTile ? -h.head : -1.0f;
    const uint32_t word = pack_half2(fmaf(tail_weight, product.y, head_weight * head_pair.y),
                                     fmaf(tail_weight, product.x, head_weight * head_pair.x));
    uint32_t b[2 * kHalves];
#pragma unroll
    for (int i = 0; i < 2 * kHalves; ++i)
      b[i] = __shfl_sync(kFullWarp, pair < step ? word : 0u, lane / 4 % 2 * kTile + 4 * i + lane % 4);

    float parts[kOwn / 2][kHalves][4] = {};
#pragma unroll
    for (int t = 0; t < 4; ++t)
#pragma unroll
      for (int k = 0; k < kHalves; ++k)
#pragma unroll
        for (int q = t; q < 2 * kLive; q += 4) {
          Tile u;
          ldmatrix(u.words, smem_address(shared.panel[own_tile(q)][2 * k]) + lane * 16);
          const bool routed = lane / 8 == t;
          mma_m16n8k16(parts[q / 4][k], u.words, routed ? b[2 * k] : 0u, routed ? b[2 * k + 1] : 0u);
        }
#pragma unroll
    for (int i = 0; i < 2 * kOwn; ++i)
      corrections[i / 4][i % 4] = kHalves == 1 ? parts[i / 4][0][i % 4] : parts[i / 4][0][i % 4] + parts[i / 4][kHalves - 1][i % 4];
    return h;
  }

  // Sums the fixed-point parts of v.y over the cluster, and leaves y_head in shared memory.
  __device__ __forceinline__ int exchange_dot(int step, int part, float y_head) const {
    part = __reduce_add_sync(kFullWarp, part);
    if constexpr (kClustered) {
      y_head = __shfl_sync(kFullWarp, y_head, head_lane(step));
      const int peer = lane % kMaxCluster;
      const bool is_dot = lane < kMaxCluster;
      if (peer < share.cluster && (is_dot || has_head()))
        post(peer, is_dot ? (void*)&shared.dots[share.rank * kVectorWarps + warp] : &shared.y_head,
             is_dot ? part : __float_as_int(y_head), kDotsSignal);
      mbarrier_wait(&shared.signals[kDotsSignal], step % 2);
      const uint2 parts = reinterpret_cast<uint2*>(shared.dots)[lane];
      return __reduce_add_sync(kFullWarp, parts.x + parts.y);
    } else {
      if (lane == 0) shared.dots[warp] = part;
      if (has_head() && lane == head_lane(step)) shared.y_head = y_head;
      meet();
      const uint4 parts = *reinterpret_cast<uint4*>(shared.dots);
      return parts.x + parts.y + parts.z + parts.w;
    }
  }

  // A step for the first kLive of every warp's rows of tiles, with U in its first kHalves halves.
  template <int kLive, int kHalves>
  __device__ __forceinline__ void run_step(int step, int foreign_bytes) {
    constexpr int kCount = round_up(kLive, 2);
    float corrections[kOwn / 2][4], v[kCount], y[kCount], column[kCount];
    const Reflector h = prepare_step<kLive, kHalves>(step, corrections);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      v[i] = row_of(i) == head ? h.head : h.scale * x[i];
      if (row_of(i) >= head) out.store_v(head, row_of(i), v[i]);
    }
    const float shift_unit = 0.5f * h.tau * h.tau * fast_rcp(dot_scale);

    barrier_sync(kPassDone, kThreads);
    float dot = 0.0f, y_head = 0.0f;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float4 both = shared.results[i / 2][warp][lane / 4][lane % 4];
      const float product = i % 2 ? both.z : both.x, stale = i % 2 ? both.w : both.y;
      y[i] = fmaf(h.head, stale, fmaf(h.scale, product, corrections[i / 2][i % 2 * 2]));
      column[i] = stale + corrections[i / 2][i % 2 * 2 + 1];
      dot = fmaf(dot_scale * v[i], y[i], dot);
      if (row_of(i) == head) y_head = y[i];
    }
    const float shift = shift_unit * float(exchange_dot(step, __float2int_rn(dot), y_head));

    const float w_head = fmaf(-shift, h.head, h.tau * shared.y_head);
    float w[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      w[i] = fmaf(-shift, v[i], h.tau * y[i]);
      x[i] = column[i] = fmaf(-h.head, w[i], fmaf(-w_head, v[i], column[i]));
    }
    ++head;
    publish<kLive>(foreign_bytes);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (has_row(i))
        shared.panel[own_tile_of(i)][step / 4][row_in_tile(i)][step % 4] =
            row_of(i) < head - 1 ? 0u : pack_half2(v[i], w[i]);
      if (row_of(i) == head - 1) out.store_scalars(head - 1, column[i], h);
    }
  }

  // Gives the matrix warps the finished panel; in a cluster, every block's, a window at a time.
  __device__ __forceinline__ void hand_over_panel(int parity) const {
    if constexpr (kClustered) {
      meet();
      expect(kPanelSignal, share.cluster * 4);
      if (warp == 0 && lane < share.cluster) post(lane, &shared.token, 0u, kPanelSignal);
      mbarrier_wait_cluster(&shared.signals[kPanelSignal], parity);
      const int thread = warp * 32 + lane;
      int peer = 0, pair = 0, column = 0;
      do {
        uint4 pieces[kWindow / 2];
#pragma unroll
        for (uint4& piece : pieces) {
          const int held_pair = min(pair, kRows * kMatrixWarps / 2 - 1);
          piece = *peer_smem(reinterpret_cast<uint4*>(shared.panel[2 * held_pair]) + thread, peer);
          if (++peer == share.cluster) peer = 0, ++pair;
        }
#pragma unroll
        for (int i = 0; i < kWindow / 2; ++i)
          shared.windows[column / kWindow % 2][i * kVectorThreads + thread] = pieces[i];
        barrier_sync(kPanelReady, kThreads);
      } while ((column += kWindow) < share.size);
    } else {
      barrier_arrive(kPanelReady, kThreads);
    }
  }

  __device__ __forceinline__ int count_foreign_bytes() const {
    const int pairs = ceil_div(share.size, 2);
    return (pairs - (pairs - share.rank + share.cluster - 1) / share.cluster) * sizeof(Operand) / 2;
  }

  __device__ __forceinline__ void run() {
    head = share.first_row_of(share.size - 1);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) x[i] = head > 0 && row_of(i) >= head ? out.x(row_of(i)) : 0.0f;
    publish<kRows>(count_foreign_bytes());

    for (int parity = 0; share.size > share.size_left; parity ^= 1) {
      const int last = share.size - 1, foreign_bytes = count_foreign_bytes();
      head_rank = last / 2 % share.cluster, head_tile = last / 2 / share.cluster * 2 + last % 2;
      with_constant<1, kRows>(head_tile / kMatrixWarps + 1, [&](auto rows) {
        constexpr int kLive = decltype(rows)::value;
#pragma unroll 1
        for (int step = 0; step <= kTile / 2; ++step) run_step<kLive, 1>(step, foreign_bytes);
#pragma unroll 1
        for (int step = kTile / 2 + 1; step < kTile; ++step) run_step<kLive, 2>(step, foreign_bytes);
      });
      --share.size;
      hand_over_panel(parity);
    }
#pragma unroll
    for (int i = 0; i < kOwn; ++i)
      if (row_of(i) >= head) out.x(row_of(i)) = x[i];
  }
};
