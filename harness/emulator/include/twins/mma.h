// CPU twin of kernels/common/mma.cuh.
#pragma once

namespace emu {

// Registers 0-3 carry c, 4-7 a, and 8-9 b. Not inlined: unrolled kernels would be slow to build.
template <class C, int kC, class A, int kA>
__attribute__((noinline, no_sanitize("alignment"))) void multiply(Collective product, C (&c)[kC],
                                                                  const A (&a)[kA], A b0, A b1) {
  uint32_t* mine = &reg(0);
#pragma GCC unroll 4
  for (int i = 0; i < kC; ++i) memcpy(mine + 32 * i, c + i, 4);
#pragma GCC unroll 4
  for (int i = 0; i < kA; ++i) memcpy(mine + 32 * (4 + i), a + i, 4);
  memcpy(mine + 32 * 8, &b0, 4), memcpy(mine + 32 * 9, &b1, 4);
  collective(product, kAllLanes);
#pragma GCC unroll 4
  for (int i = 0; i < kC; ++i) memcpy(c + i, mine + 32 * i, 4);
}

// Registers 0-3 carry the tiles, and 4 the row's address.
template <bool kTranspose, int kTiles>
void load_tiles(uint32_t (&tiles)[kTiles], Smem row) {
  reg(4) = row.address;
  collective(move_tiles<kTiles, kTranspose, false>, kAllLanes);
  for (int i = 0; i < kTiles; ++i) tiles[i] = reg(i);
}

template <bool kTranspose, int kTiles>
void store_tiles(Smem row, const uint32_t (&tiles)[kTiles]) {
  for (int i = 0; i < kTiles; ++i) reg(i) = tiles[i];
  reg(4) = row.address;
  collective(move_tiles<kTiles, kTranspose, true>, kAllLanes);
}

}  // namespace emu

inline void mma_m16n8k16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emu::multiply(emu::mma_f16<16, false>, c, a, b0, b1);
}
inline void mma_m16n8k16(uint32_t (&c)[2], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emu::multiply(emu::mma_f16<16, true>, c, a, b0, b1);
}
inline void mma_m16n8k8(float (&c)[4], const uint32_t (&a)[2], uint32_t b) {
  emu::multiply(emu::mma_f16<8, false>, c, a, b, b);
}
inline void mma_m16n8k8_tf32(float (&c)[4], const float (&a)[4], const float (&b)[2]) {
  emu::multiply(emu::mma_tf32, c, a, b[0], b[1]);
}

using emu::round_to_tf32;

template <int N> void ldmatrix(uint32_t (&r)[N], Smem row) { emu::load_tiles<false>(r, row); }
template <int N> void ldmatrix_trans(uint32_t (&r)[N], Smem row) { emu::load_tiles<true>(r, row); }
template <int N> void stmatrix(Smem row, const uint32_t (&r)[N]) {
  emu::store_tiles<false>(row, r);
}
template <int N> void stmatrix_trans(Smem row, const uint32_t (&r)[N]) {
  emu::store_tiles<true>(row, r);
}

inline uint32_t movmatrix(uint32_t tile) {
  emu::reg(0) = tile;
  emu::collective(emu::movmatrix, emu::kAllLanes);
  return emu::reg(0);
}
