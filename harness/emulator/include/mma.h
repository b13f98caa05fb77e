// The wmma interface. As on the card, which lane holds which element is not promised.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <initializer_list>

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
namespace precision {
struct tf32;
}
enum layout_t { mem_row_major, mem_col_major };

template <class Use, int M, int N, int K, class T, class Layout = void>
struct fragment {
  static constexpr bool kTf32 = std::is_same_v<T, precision::tf32>;
  using element_type = std::conditional_t<kTf32, float, T>;
  static constexpr int kRows = std::is_same_v<Use, matrix_b> ? K : M;
  static constexpr int kColumns = std::is_same_v<Use, matrix_a> ? K : N;
  static constexpr int num_elements = kRows * kColumns / 32, num_storage_elements = num_elements;
  static constexpr layout_t kLayout =
      std::is_same_v<Layout, col_major> ? mem_col_major : mem_row_major;
  element_type x[num_elements];

  // Where x[i] lies in memory. Element i of lane l is number 32 i + l, row after row.
  static size_t offset(const void* tile, int i, size_t stride, layout_t layout) {
    emu::require_aligned(tile, 16, "a wmma tile");
    if (stride * sizeof(element_type) % 16) emu::fail("a wmma stride is no multiple of 16 bytes");
    const int number = 32 * i + emu::self->lane;
    const int row = number / kColumns, column = number % kColumns;
    return layout == mem_row_major ? row * stride + column : column * stride + row;
  }

  // Collects the whole tile, given each lane's address of its part in two registers.
  static void gather(double (&tile)[kRows][kColumns], const uint32_t* low, const uint32_t* high) {
    for (int number = 0; number < kRows * kColumns; ++number) {
      element_type value = of(low, high, number % 32).x[number / 32];
      if constexpr (kTf32) value = __uint_as_float(__float_as_uint(value) & 0xffffe000);
      tile[number / kColumns][number % kColumns] = value;
    }
  }

  static fragment& of(const uint32_t* low, const uint32_t* high, int lane) {
    return *reinterpret_cast<fragment*>(uint64_t(high[lane]) << 32 | low[lane]);
  }
};

template <class F>
void fill_fragment(F& f, typename F::element_type value) {
  for (auto& element : f.x) element = value;
}

template <class F>
void load_matrix_sync(F& f, const typename F::element_type* from, unsigned stride,
                      layout_t layout = F::kLayout) {
  __syncwarp();
  for (int i = 0; i < F::num_elements; ++i) f.x[i] = from[F::offset(from, i, stride, layout)];
  __syncwarp();
}

template <class F>
void store_matrix_sync(typename F::element_type* to, const F& f, unsigned stride, layout_t layout) {
  __syncwarp();
  for (int i = 0; i < F::num_elements; ++i) to[F::offset(to, i, stride, layout)] = f.x[i];
  __syncwarp();
}

template <class D, class A, class B, class C>
void mma_sync(D& d, const A& a, const B& b, const C& c, bool saturate = false) {
  int next = 0;
  for (uint64_t address : {uint64_t(&d), uint64_t(&a), uint64_t(&b), uint64_t(&c)})
    emu::reg(next++) = address, emu::reg(next++) = address >> 32;
  const auto product = [](emu::Registers& r, unsigned lanes) {
    if (lanes != emu::kAllLanes) emu::fail("mma_sync needs all 32 lanes, not %#x", lanes);
    double left[A::kRows][A::kColumns], right[B::kRows][B::kColumns], sum[C::kRows][C::kColumns];
    A::gather(left, r[2], r[3]), B::gather(right, r[4], r[5]), C::gather(sum, r[6], r[7]);
    for (int number = 0; number < D::kRows * D::kColumns; ++number) {
      const int i = number / D::kColumns, j = number % D::kColumns;
      for (int k = 0; k < A::kColumns; ++k) sum[i][j] += left[i][k] * right[k][j];
      D::of(r[0], r[1], number % 32).x[number / 32] = sum[i][j];
    }
  };
  emu::collective(product, emu::kAllLanes);
}

inline float __float_to_tf32(float x) { return emu::round_to_tf32(x); }

}  // namespace nvcuda::wmma
