// What every warp of the spread reduction does with its tiles: a pass a step, an update a panel.
#pragma once
#include "../common/scatter.cuh"
#include "spread_layout.cuh"

namespace spread {

struct MatrixPart {
  Shared& shared;
  const Share& share;
  int warp, lane;
  TilePair (&held)[kHeldPairs];  // As a member, the array would keep the others out of registers.

  __device__ __forceinline__ int pair_at(int j) const { return j * kWarps + warp; }
  __device__ __forceinline__ int live_pairs() const {
    return ceil_div(share.live_blocks() - warp, kWarps);
  }
  __device__ __forceinline__ Tile& tile(int j, int column, int row) const {
    if (j < kHeldPairs) return held[j][column][row];
    return shared.near[j - kHeldPairs][column][row][warp][lane];
  }

  // Calls move(on chip, in global memory) for each live tile. `tiles` is the matrix's.
  template <class Move>
  __device__ __forceinline__ void for_tiles(Tile* tiles, int side, Move move) const {
    tiles += (2 * share.rank * side + 2 * warp) * 32 + lane;
    const int live = live_pairs();
#pragma unroll
    for (int j = 0; j < kPairs; ++j)
#pragma unroll
      for (int i = 0; i < 4; ++i)
        if (j < live)
          move(tile(j, i % 2, i / 2), tiles[(i / 2 * side + 2 * kWarps * j + i % 2) * 32]);
  }

  // Leaves the column of tiles that the next panel reduces in shared.heads.
  __device__ __forceinline__ void show_heads() const {
#pragma unroll
    for (int j = 0; j < kPairs; ++j) {
      if (pair_at(j) != share.head_rank()) continue;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const uint32_t first = tile(j, 0, i / 4).words[i % 4],
                       second = tile(j, 1, i / 4).words[i % 4];
        const int row = i / 4 * kTile + i % 2 * 8 + lane / 4, column = (i & 2) * 4 + lane % 4 * 2;
        *reinterpret_cast<__half2*>(&shared.heads[row][column]) =
            as_half2(share.size % 2 ? first : second);
      }
    }
  }

  // Collects x and the sums from the other blocks, and fills this warp's products and sums.
  //
  // Lanes 4g to 4g + 3 fetch x for the warp's pairs g and g + 8. All pairs share the accumulators,
  // so the lanes of each stand aside with zeros for the others.
  __device__ __forceinline__ void run_pass(const Mail& mail, int step) const {
    const int live = live_pairs(), g = lane / 4, pair = lane % kTile, half = lane / kTile;
    Awaited<uint4, 2, kHeldPairs * kWarps * 4> x(&mail.x[pair_at(g)][lane % 4],
                                                 ceil_div(live - g, kHeldPairs), step);
    x.wait();
    Awaited<float2, kPairs / 2, 2 * kWarps * kTile> sums(&mail.sums[pair_at(half)][pair],
                                                         ceil_div(live - half, 2), step);
    const bool fetches_head = warp == kWarps - 1 && half == 0;
    Awaited<float2, 1, 0> head_pair(&mail.head_pairs[pair], fetches_head, step);

    float results[2][2][4] = {};
#pragma unroll
    for (int j = 0; j < kPairs; ++j) {
      if (j % 2 == 0 && j >= live)
        break;  // A dead pair that goes along is finite, and meets zeros.
      const uint4 b = g == j % kHeldPairs ? x[j / kHeldPairs] : uint4{};
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const Tile first = tile(j, 0, row), second = tile(j, 1, row);
        mma_m16n8k16(results[row][0], first.words, b.x, b.y);
        mma_m16n8k16(results[row][1], second.words, b.z, b.w);
      }
    }
    float products[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto& own = results[i / 2];
      const int k = i % 2 * 2;
      products[i] = (own[0][k] + own[0][k + 1]) + (own[1][k] + own[1][k + 1]);
    }
    scatter_sums<4, 4>(products, lane);
    shared.products[warp][lane] = products[0];

    sums.wait(), head_pair.wait();
    float2 total = sums.sum();
    total.x += __shfl_xor_sync(kFullWarp, total.x, kTile);
    total.y += __shfl_xor_sync(kFullWarp, total.y, kTile);
    if (half == 0) shared.sums[warp][pair] = total;
    if (fetches_head) shared.head_pairs[pair] = head_pair[0];
  }

  // Subtracts V W^T + W V^T. `panel` has the rows of every block.
  __device__ __forceinline__ void update(const PanelRow* panel) const {
    Tile left[2][2];
    load_left(left, shared, lane);
    const int live = live_pairs();
    const uint4* const first = panel[warp * kOwnRows].quads + lane;
    // Strip s is eight columns of the warp's pair s / 4.
    const auto fetch = [&](int s) {
      const uint4* const quad = first + (s / 4 * kWarps * kOwnRows + s % 4 * 8) * 4;
      return s / 4 < live ? load_from_l2(*reinterpret_cast<const Tile*>(quad)) : Tile{};
    };
    Prefetched<4 * kPairs, 12> rights;
    rights.start(fetch);
#pragma unroll
    for (int j = 0; j < kPairs; ++j) {
      if (j >= live) break;
#pragma unroll
      for (int column = 0; column < 2; ++column) {
        Tile tiles[] = {tile(j, column, 0), tile(j, column, 1)};
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const Tile right = rights.take(4 * j + 2 * column + half, fetch);
          Strip<2>{{right.words[0], right.words[1], right.words[2], right.words[3]}}.update(
              tiles, half, left);
        }
        tile(j, column, 0) = tiles[0], tile(j, column, 1) = tiles[1];
      }
    }
  }
};

}  // namespace spread
