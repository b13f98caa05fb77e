// Bulk copies of boxes between a batch of square matrices and shared memory, issued by one thread.
//
// A box is some rows of 128 bytes. In shared memory it starts at a multiple of 1024 bytes, and is
// swizzled: the 16-byte piece p of row r lies at piece p ^ (r % 8). Whatever lies outside the matrix
// is loaded as zeros, and not stored.
#pragma once
#include "smem.cuh"

constexpr int kBoxRowBytes = 128, kBoxAlignment = 1024;

// The offset of a byte in a box.
__host__ __device__ constexpr uint32_t box_offset(uint32_t row, uint32_t byte) {
  return row * kBoxRowBytes + (byte ^ row % 8 * 16);
}

#ifdef __CUDACC__
#include <cuda.h>

// Goes to a kernel as a `const __grid_constant__` parameter.
using BoxMap = CUtensorMap;

// Describes (batch, m, m) entries of 2 or 4 bytes, in rows that are multiples of 16 bytes.
// Returns a CUDA status.
template <class T>
int describe_boxes(BoxMap& map, const T* matrices, int batch, int m, int box_rows) {
  static void* const encode = [] {
    void* function = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
    return function;
  }();
  if (!encode) return cudaErrorInsufficientDriver;
  const cuuint64_t sizes[] = {cuuint64_t(m), cuuint64_t(m), cuuint64_t(batch)};
  const cuuint64_t strides[] = {m * sizeof(T), m * sizeof(T) * m};
  const cuuint32_t box[] = {kBoxRowBytes / sizeof(T), cuuint32_t(box_rows), 1};
  const cuuint32_t steps[] = {1, 1, 1};
  const CUresult status = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(encode)(
      &map, sizeof(T) == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT32, 3,
      const_cast<T*>(matrices), sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
      CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return status == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

// Counts the bytes of the whole box on the mbarrier.
__device__ __forceinline__ void box_load(Smem to, const BoxMap& map, int matrix, int row,
                                         int column, Smem barrier) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
               "[%0], [%1, {%2, %3, %4}], [%5];"
               :: "r"(to.address), "l"(&map), "r"(column), "r"(row), "r"(matrix),
                  "r"(barrier.address) : "memory");
}

// Completes by bulk_commit and bulk_wait. The corner may not be negative.
__device__ __forceinline__ void box_store(const BoxMap& map, int matrix, int row, int column,
                                          Smem from) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
               :: "l"(&map), "r"(column), "r"(row), "r"(matrix), "r"(from.address) : "memory");
}

__device__ __forceinline__ void box_prefetch_l2(const BoxMap& map, int matrix, int row,
                                                int column) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];"
               :: "l"(&map), "r"(column), "r"(row), "r"(matrix));
}
#else
#include <twins/tensor_copy.h>
#endif
