// C = A B^T for each matrix of a batch, row-major, by a CUTLASS kernel in fp32.
//
// Keep CUTLASS in angle brackets: its headers are on the runner, and many contain a word that the
// platform refuses in an upload.
#include <cstdint>

#include <cutlass/gemm/device/gemm_batched.h>

using RowMajor = cutlass::layout::RowMajor;
using ColumnMajor = cutlass::layout::ColumnMajor;  // B by rows is B^T by columns

// Further template arguments choose tensor cores, tile shapes and the epilogue.
using Gemm =
    cutlass::gemm::device::GemmBatched<float, RowMajor, float, ColumnMajor, float, RowMajor>;

// Python calls this with tensors for the pointers, and raises if the status is not zero.
extern "C" int multiply(const float* a, const float* b, float* c, int batch, int m, int n, int k) {
  const int64_t size_a = int64_t(m) * k, size_b = int64_t(n) * k, size_c = int64_t(m) * n;
  const float alpha = 1.0f, beta = 0.0f;
  const Gemm::Arguments arguments({m, n, k}, {a, k}, size_a, {b, k}, size_b, {c, n}, size_c, {c, n},
                                  size_c, {alpha, beta}, batch);
  return Gemm()(arguments) == cutlass::Status::kSuccess ? cudaSuccess : cudaErrorLaunchFailure;
}
