// Warp-wide tensor-core products, c += a b, and the moves that feed them. All 32 lanes take part.
//
// With g = lane / 4 and t = lane % 4, a lane's registers hold:
//   fp16 a (16 x k)  a[0]: row g, columns 2t, 2t+1; a[1]: row g+8; a[2], a[3]: the same, columns +8
//   fp16 b (k x 8)   b[0]: column g, rows 2t, 2t+1; b[1]: rows +8
//   tf32 a (16 x 8)  a[0]: row g, column t; a[1]: row g+8; a[2], a[3]: the same, column t+4
//   tf32 b (8 x 8)   b[0]: column g, row t; b[1]: row t+4
//   fp32 c (16 x 8)  c[0], c[1]: row g, columns 2t, 2t+1; c[2], c[3]: row g+8
//   fp16 c (16 x 8)  c[0]: row g, columns 2t, 2t+1; c[1]: row g+8
//
// ldmatrix and stmatrix move 1, 2 or 4 tiles of 8 x 8 fp16, by the length of the register array.
// Lane 8i + r names row r of tile i: 16 aligned bytes. Register i holds row g, columns 2t, 2t+1 of
// tile i, or of its transpose.
#pragma once
#include "smem.cuh"

#ifdef __CUDACC__
__device__ __forceinline__ void mma_m16n8k16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0,
                                             uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

__device__ __forceinline__ void mma_m16n8k16(uint32_t (&c)[2], const uint32_t (&a)[4], uint32_t b0,
                                             uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0,%1}, {%2,%3,%4,%5}, {%6,%7}, {%0,%1};"
      : "+r"(c[0]), "+r"(c[1])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

__device__ __forceinline__ void mma_m16n8k8(float (&c)[4], const uint32_t (&a)[2], uint32_t b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
      "{%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(b));
}

// The low 13 bits of each operand are ignored; round_to_tf32 rounds to nearest instead.
__device__ __forceinline__ void mma_m16n8k8_tf32(float (&c)[4], const float (&a)[4],
                                                 const float (&b)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
}

__device__ __forceinline__ float round_to_tf32(float x) {
  uint32_t bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return __uint_as_float(bits);
}

__device__ __forceinline__ void ldmatrix(uint32_t (&r)[1], Smem row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
               : "=r"(r[0]) : "r"(row.address) : "memory");
}

__device__ __forceinline__ void ldmatrix(uint32_t (&r)[2], Smem row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0,%1}, [%2];"
               : "=r"(r[0]), "=r"(r[1]) : "r"(row.address) : "memory");
}

__device__ __forceinline__ void ldmatrix(uint32_t (&r)[4], Smem row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(row.address) : "memory");
}

__device__ __forceinline__ void ldmatrix_trans(uint32_t (&r)[1], Smem row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%0}, [%1];"
               : "=r"(r[0]) : "r"(row.address) : "memory");
}

__device__ __forceinline__ void ldmatrix_trans(uint32_t (&r)[2], Smem row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1}, [%2];"
               : "=r"(r[0]), "=r"(r[1]) : "r"(row.address) : "memory");
}

__device__ __forceinline__ void ldmatrix_trans(uint32_t (&r)[4], Smem row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(row.address) : "memory");
}

__device__ __forceinline__ void stmatrix(Smem row, const uint32_t (&r)[1]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x1.shared.b16 [%0], {%1};"
               :: "r"(row.address), "r"(r[0]) : "memory");
}

__device__ __forceinline__ void stmatrix(Smem row, const uint32_t (&r)[2]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1,%2};"
               :: "r"(row.address), "r"(r[0]), "r"(r[1]) : "memory");
}

__device__ __forceinline__ void stmatrix(Smem row, const uint32_t (&r)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};"
               :: "r"(row.address), "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]) : "memory");
}

__device__ __forceinline__ void stmatrix_trans(Smem row, const uint32_t (&r)[1]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%0], {%1};"
               :: "r"(row.address), "r"(r[0]) : "memory");
}

__device__ __forceinline__ void stmatrix_trans(Smem row, const uint32_t (&r)[2]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1,%2};"
               :: "r"(row.address), "r"(r[0]), "r"(r[1]) : "memory");
}

__device__ __forceinline__ void stmatrix_trans(Smem row, const uint32_t (&r)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1,%2,%3,%4};"
               :: "r"(row.address), "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]) : "memory");
}

// Transposes an 8 x 8 fp16 tile that is held in one register a lane.
__device__ __forceinline__ uint32_t movmatrix(uint32_t tile) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(tile));
  return tile;
}
#else
#include <twins/mma.h>
#endif

template <class Accumulator>
__device__ __forceinline__ void mma_m16n8k16(Accumulator& c, const uint32_t (&a)[4],
                                             const uint32_t (&b)[2]) {
  mma_m16n8k16(c, a, b[0], b[1]);
}
