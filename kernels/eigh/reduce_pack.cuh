// Turns the lower triangle of A into the fp16 tiles of scale * (A - shift I), the whole square.
// A block reads one row of tiles, and writes that row and its mirror image, but for the tiles that
// a lone block will read as mirror images anyway.
#pragma once
#include "reduce_layout.cuh"

constexpr int kPackWarps = 4;

template <bool kAlignedPairs>
__global__ void __launch_bounds__(32 * kPackWarps)
    pack_tiles_kernel(const float* source, const float* scales, const float* shifts, Tile* tiles,
                      int n, bool lone_block) {
  constexpr int kBatch = 4;
  const int all_tiles = ceil_div(n, kTile), side = round_up(all_tiles, 4);
  const int64_t matrix = blockIdx.x / side;
  const int row = blockIdx.x % side, top = first_row_of(row, all_tiles);
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
  const float scale = scales[matrix], shift = shifts[matrix];
  if (scale == 0.0f) return;
  source += matrix * n * n, tiles += matrix * side * side * 32 + lane;

  for (int first = row + warp * kBatch; first < side; first += kPackWarps * kBatch) {
    float2 pairs[kBatch][4] = {};
#pragma unroll
    for (int q = 0; q < kBatch; ++q)
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int r = top + g + i % 2 * 8,
                  c = first_row_of(first + q, all_tiles) + 2 * t + i / 2 * 8;
        if (r >= n || c < 0 || c > r) continue;
        const float* entry = source + int64_t(r) * n + c;
        pairs[q][i] = kAlignedPairs ? *reinterpret_cast<const float2*>(entry)
                                    : make_float2(entry[0], entry[c < r]);
      }
#pragma unroll
    for (int q = 0; q < kBatch; ++q) {
      const int column = first + q;
      if (column >= side) break;
      Tile lower;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float2 pair = pairs[q][i];
        if (q == 0 && column == row && i % 3 == 0 && top >= 0 && top + g + i % 2 * 8 < n)
          pair.x -= g == 2 * t ? shift : 0.0f, pair.y -= g == 2 * t + 1 ? shift : 0.0f;
        lower.words[i] = pack_half2(scale * pair.x, scale * pair.y);
      }
      Tile upper = transposed(lower);
      if (column == row) {
        const uint32_t keep = g > 2 * t ? ~0u : g == 2 * t ? 0xffffu : 0u;
        upper.words[0] = (lower.words[0] & keep) | (upper.words[0] & ~keep);
        upper.words[1] = lower.words[1];
        upper.words[3] = (lower.words[3] & keep) | (upper.words[3] & ~keep);
      } else if (!lone_block ||
                 BlockLayout::place(row / kMatrixWarps, column).kind != Place::kMirrored) {
        tiles[(row * side + column) * 32] = lower;
      }
      tiles[(column * side + row) * 32] = upper;
    }
  }
}
