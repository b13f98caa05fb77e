// What the vector warps of a cluster send each other: stores to peers, counted on mbarriers.
//
// A step has three exchanges: of x, of the sums over rows, and of v.y. Each separates the readers
// of another's buffers from their next writers, so none needs a second buffer. Every store to a
// peer costs the receiver a few cycles, so a block adds up its own parts before it sends them.
#pragma once
#include "../common/poll.cuh"
#include "reduce_layout.cuh"

template <class Layout>
struct ClusterLink {
  static constexpr int kBlocks = Layout::kBlocks;

  BlockedShared<Layout>& shared;
  const BlockShare<Layout>& share;
  int warp, lane;

  // Stores at `offset` in the block `rank`, if there is one, and in every kStride-th after it.
  template <int kStride, class Value>
  __device__ __forceinline__ void post(int rank, int offset, Value value, Signal signal, bool sends,
                                       bool to_self = true) const {
#pragma unroll
    for (int first = 0; first < kBlocks; first += kStride) {
      const uint32_t peer = peer_address(&shared, (first + rank) % kBlocks);
      if (sends && rank < kBlocks && (to_self || first + rank != share.rank))
        st_async(peer + offset, value, peer + shared.offset_of(&shared.signals[signal]));
    }
  }

  __device__ __forceinline__ void expect(Signal signal, int bytes) const {
    if (warp == kVectorWarps - 1 && lane == 0)
      mbarrier_arrive_expect_tx(&shared.signals[signal], bytes);
  }

  // Copies x of the two tiles whose operands start at `offset` to the other blocks.
  __device__ __forceinline__ void send_x(int offset, bool is_live) const {
    offset += lane % 4 / 2 * sizeof(Operand) + lane % 2 * sizeof(uint4);
    post<8>(lane / 4, offset, at_offset<uint4>(shared, offset), kOperandSignal, is_live, false);
  }

  // The operand is ready when each thread has said this and the other blocks' bytes have landed.
  __device__ __forceinline__ void finish_x(int foreign_bytes) const {
    if (warp == 0 && lane == 0) mbarrier_expect_tx(&shared.signals[kOperandSignal], foreign_bytes);
    mbarrier_arrive(&shared.signals[kOperandSignal]);
  }

  __device__ __forceinline__ int count_foreign_bytes() const {
    const int pairs = ceil_div(share.size, 2), own = ceil_div(pairs - share.rank, kBlocks);
    return (pairs - own) * sizeof(Operand);  // Half of each of two operands is x.
  }

  // Fills block_sums, head_pairs and head_alpha in every block. Half a warp serves a peer: eight
  // lanes send the sums, and five more the head's row of U and x.
  __device__ __forceinline__ void exchange_sums(int step, int head_tile, int head_rank) const {
    constexpr int kPieces = sizeof(RowSums) / sizeof(float4);
    const int piece = lane % 16, of_head = piece - kPieces;
    const bool is_sum = piece < kPieces;
    const void* own = is_sum        ? reinterpret_cast<float4*>(shared.warp_sums) + piece
                      : of_head < 4 ? static_cast<void*>(shared.panel[head_tile][of_head][step])
                                    : shared.alpha;
    const int first = shared.offset_of(own), stride = is_sum ? sizeof(RowSums) : 0;
    const auto part = [&](int from) { return at_offset<float4>(shared, first + from * stride); };
    const float4 a = part(0), b = part(1), c = part(2), d = part(3);
    const auto total = [&](float a, float b, float c, float d) {
      return is_sum ? (a + b) + (c + d) : a;
    };
    const float4 value = make_float4(total(a.x, b.x, c.x, d.x), total(a.y, b.y, c.y, d.y),
                                     total(a.z, b.z, c.z, d.z), total(a.w, b.w, c.w, d.w));
    const int offset = is_sum ? shared.offset_of(&shared.block_sums[share.rank]) + piece * 16
                              : shared.offset_of(shared.head_pairs) + of_head * 16;
    post<8>(lane / 16 * kVectorWarps + warp, offset, value, kSumsSignal,
            is_sum || (of_head <= 4 && share.rank == head_rank));
    expect(kSumsSignal,
           sizeof(shared.block_sums) + sizeof(shared.head_pairs) + sizeof(shared.head_alpha));
    expect(kDotsSignal, sizeof(shared.block_dots));  // Here it delays nothing.
    mbarrier_wait(&shared.signals[kSumsSignal], step % 2);
  }

  // Sums the blocks' parts of v.y, and takes y_head from the block that has it.
  __device__ __forceinline__ int exchange_dot(int step, int part, float& y_head,
                                              int head_rank) const {
    post<32>(lane, shared.offset_of(&shared.block_dots[share.rank]),
             make_int2(part, __float_as_int(y_head)), kDotsSignal, warp == 0);
    mbarrier_wait(&shared.signals[kDotsSignal], step % 2);
    y_head = __int_as_float(shared.block_dots[head_rank].y);
    return __reduce_add_sync(kFullWarp, lane < kBlocks ? shared.block_dots[lane].x : 0);
  }

  // Gathers the finished panel in global memory, as L2 carries more than the links between blocks.
  __device__ __forceinline__ void gather_panel(uint4* whole, int parity) const {
    __syncwarp();
#pragma unroll
    for (int q = 0; q < 2 * Layout::kRows; ++q) {
      const int own = vector_warp_tile(warp, q), tile = share.tile_of(own);
      if (tile >= round_up(share.size, 4)) continue;
#pragma unroll
      for (int piece = lane; piece < kPanelPieces; piece += 32)
        whole[tile * kPanelPieces + piece] = reinterpret_cast<uint4*>(shared.panel[own])[piece];
    }
    fence_acq_rel();
    __syncwarp();
    expect(kPanelSignal, sizeof(shared.tokens));
    const int token = shared.offset_of(&shared.tokens[share.rank * kVectorWarps + warp]);
    post<32>(lane, token, 0u, kPanelSignal, true);
    mbarrier_wait_cluster(&shared.signals[kPanelSignal], parity);
  }

  // Hands it to the matrix warps a window at a time, with two more windows on their way.
  __device__ __forceinline__ void show_panel(const uint4* whole) const {
    constexpr int kPerWindow = Layout::kWindow / 2, kAhead = 2 * kPerWindow;  // Pairs of tiles.
    const int thread = warp * 32 + lane, last = max(round_up(share.size, 4) / 2 - 1, 0);
    const auto fetch = [&](int pair) {
      return __ldcg(whole + min(pair, last) * kVectorThreads + thread);
    };
    uint4 ahead[kAhead];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) ahead[i] = fetch(i);
    for (int first = 0; first <= last; first += kAhead) {
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        if (i % kPerWindow == 0 && first + i > last) break;
        shared.windows[i / kPerWindow][i % kPerWindow * kVectorThreads + thread] = ahead[i];
        ahead[i] = fetch(first + i + kAhead);
        if ((i + 1) % kPerWindow == 0) meet_block(kPanelReady);
      }
    }
  }
};
