// What warp-wide instructions compute, for all lanes at once.
#include <cuda_fp16.h>

#include "machine.h"

namespace emu {
namespace {

using Floats8 = float __attribute__((vector_size(32)));
using Halves8 = short __attribute__((vector_size(16)));
using Doubles4 = double __attribute__((vector_size(32)));
using Floats4 = float __attribute__((vector_size(16)));
using Longs4 = uint64_t __attribute__((vector_size(32)));

void require_whole_warp(unsigned lanes) {
  if (lanes != kAllLanes) fail("a tensor-core instruction needs all 32 lanes, not %#x", lanes);
}

// One register of the warp is an 8 x 8 tile of fp16, row after row.
void widen_tile(float (&tile)[8][8], const uint32_t* words) {
#ifdef __x86_64__
  for (int row = 0; row < 8; ++row) {
    Halves8 halves;
    memcpy(&halves, words + 4 * row, sizeof halves);
    const Floats8 floats = __builtin_ia32_vcvtph2ps256(halves);
    memcpy(tile[row], &floats, sizeof floats);
  }
#else
  for (int i = 0; i < 64; ++i)
    tile[i / 8][i % 8] = emu_float::Binary16::widen(words[i / 2] >> i % 2 * 16);
#endif
}

void transpose_tile(uint32_t* words) {
  uint16_t in[8][8], out[8][8];
  memcpy(in, words, sizeof in);
  for (int i = 0; i < 8; ++i)
    for (int j = 0; j < 8; ++j) out[i][j] = in[j][i];
  memcpy(words, out, sizeof out);
}

// Tensor cores add the products almost exactly, then round an fp32 sum towards zero. Operand a is
// tiles of 8 rows and kWidth columns, column of tiles after column; b is tiles of the transpose.
template <int kTiles, int kWidth, bool kHalfSum>
void accumulate(Registers& r, const float (&a)[2 * kTiles][8][kWidth],
                const float (&b)[kTiles][8][kWidth]) {
  // Columns 2t + parity of one row are in lanes 4g + t of one register, so they make a vector.
  Doubles4 columns[kTiles * kWidth][2];
  for (int k = 0; k < kTiles * kWidth; ++k)
    for (int n = 0; n < 8; ++n) columns[k][n % 2][n / 2] = b[k / kWidth][n][k % kWidth];
  for (int half = 0; half < 2; ++half)
    for (int g = 0; g < 8; ++g) {
      Doubles4 sums[2] = {};
#pragma GCC unroll 16
      for (int k = 0; k < kTiles * kWidth; ++k) {
        const double factor = a[k / kWidth * 2 + half][g][k % kWidth];
        sums[0] += factor * columns[k][0], sums[1] += factor * columns[k][1];
      }
      if constexpr (kHalfSum) {
        for (int t = 0; t < 4; ++t) {
          const auto c = bits_as<__half2>(r[half][4 * g + t]);
          r[half][4 * g + t] =
              bits_as<uint32_t>(__half2(float(c.x) + sums[0][t], float(c.y) + sums[1][t]));
        }
      } else {
        for (int parity = 0; parity < 2; ++parity) {
          Floats4 c;
          memcpy(&c, &r[2 * half + parity][4 * g], sizeof c);
          const Doubles4 sum = sums[parity] + __builtin_convertvector(c, Doubles4);
          c = __builtin_convertvector(Doubles4(Longs4(sum) >> 29 << 29), Floats4);
          memcpy(&r[2 * half + parity][4 * g], &c, sizeof c);
        }
      }
    }
}

}  // namespace

void converge(Registers&, unsigned) {}

// From registers 0 and 1 of the lane named in 2, into 3 and 4. An absent lane yields poison.
void shuffle(Registers& r, unsigned lanes) {
  for (unsigned rest = lanes; rest; rest &= rest - 1) {
    const unsigned lane = __builtin_ctz(rest), source = r[2][lane];
    const uint32_t poison = (lanes >> source & 1) - 1;
    r[3][lane] = r[0][source] | poison, r[4][lane] = r[1][source] | poison;
  }
}

void ballot(Registers& r, unsigned lanes) {
  unsigned votes = 0;
  for (int l = 0; l < 32; ++l) votes |= (r[0][l] & 1) << l;
  for (int l = 0; l < 32; ++l)
    if (lanes >> l & 1) r[0][l] = votes & lanes;
}

void match(Registers& r, unsigned lanes) {
  for (int l = 0; l < 32; ++l) {
    unsigned equal = 0;
    for (int m = 0; m < 32; ++m) equal |= unsigned(r[0][l] == r[0][m] && r[1][l] == r[1][m]) << m;
    if (lanes >> l & 1) r[2][l] = equal & lanes;
  }
}

void movmatrix(Registers& r, unsigned lanes) {
  require_whole_warp(lanes);
  transpose_tile(r[0]);
}

template <int kDepth, bool kHalfSum>
void mma_f16(Registers& r, unsigned lanes) {
  require_whole_warp(lanes);
  float a[kDepth / 4][8][8], b[kDepth / 8][8][8];
  for (int i = 0; i < kDepth / 4; ++i) widen_tile(a[i], r[4 + i]);
  for (int i = 0; i < kDepth / 8; ++i) widen_tile(b[i], r[8 + i]);
  accumulate<kDepth / 8, 8, kHalfSum>(r, a, b);
}
template void mma_f16<16, false>(Registers&, unsigned);
template void mma_f16<16, true>(Registers&, unsigned);
template void mma_f16<8, false>(Registers&, unsigned);

void mma_tf32(Registers& r, unsigned lanes) {
  require_whole_warp(lanes);
  for (int i = 4; i < 10; ++i)
    for (uint32_t& word : r[i]) word &= 0xffffe000;
  float a[4][8][4], b[2][8][4];
  memcpy(a, r + 4, sizeof a), memcpy(b, r + 8, sizeof b);
  accumulate<2, 4, false>(r, a, b);
}

template <int kTiles, bool kTranspose, bool kStore>
void move_tiles(Registers& r, unsigned lanes) {
  require_whole_warp(lanes);
  for (int tile = 0; tile < kTiles; ++tile) {
    if (kTranspose && kStore) transpose_tile(r[tile]);
    for (int row = 0; row < 8; ++row) {
      char* memory =
          checked_smem(r[4][8 * tile + row], 16, 16, false, kStore ? "stmatrix" : "ldmatrix");
      kStore ? memcpy(memory, &r[tile][4 * row], 16) : memcpy(&r[tile][4 * row], memory, 16);
    }
    if (kTranspose && !kStore) transpose_tile(r[tile]);
  }
}
#define EMU_MOVES(tiles)                                               \
  template void move_tiles<tiles, false, false>(Registers&, unsigned); \
  template void move_tiles<tiles, false, true>(Registers&, unsigned);  \
  template void move_tiles<tiles, true, false>(Registers&, unsigned);  \
  template void move_tiles<tiles, true, true>(Registers&, unsigned);
EMU_MOVES(1)
EMU_MOVES(2)
EMU_MOVES(4)

}  // namespace emu
