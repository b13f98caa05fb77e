// How the threads and the shared memory of the small eigensolver are laid out.
#pragma once
#include "../common/scalar.cuh"
#include "../common/team.cuh"

namespace small_eigh {

// A matrix of order n <= kOrder belongs to kOrder * kProbes threads. During the reduction kParts
// neighbouring lanes share a row: part p holds the columns that are p modulo kParts.
template <class T, int kOrder, int kProbes_, int kParts_>
struct Plan {
  using Scalar = T;
  using R = Real<T>;
  static constexpr int N = kOrder, kProbes = kProbes_, kParts = kParts_;
  static constexpr int kThreads = N * kProbes, kRowThreads = N * kParts;
  static constexpr int kSlots = N / kParts;
  using Threads = Team<kThreads>;
  static_assert(kSlots % 4 == 0 && 4 * kProbes <= N && N <= 64);
  static_assert(kParts == kProbes || kRowThreads == 32, "the rows take the team, or one warp");

  // A vector that all rows read is stored part by part, with each part starting in another bank.
  static constexpr int kPartStride = kSlots + (kParts > 1 ? 16 / sizeof(T) : 0);
  static constexpr int kVectorLength = kParts * kPartStride;
  static __device__ int place(unsigned column) {
    return column % kParts * kPartStride + column % N / kParts;
  }

  struct alignas(16) Workspace {
    alignas(16) T reflectors[N][kVectorLength];
    alignas(16) T image[kVectorLength];  // A v, for the current reflector v.
    T tau[N];
    union {
      T input[N][N + 1];
      alignas(16) T basis[N][N];  // Row k is column k of the product of the reflectors.
    };
    alignas(16) R vectors[N][N];  // Eigenvectors of the tridiagonal matrix, in columns.
    union {
      R rotated[N][N + 1];
      alignas(16) R correction[N][N];
    };
    // The tridiagonal matrix: coupling[k] joins rows k - 1 and k, and coupling[0] is zero.
    alignas(16) R diagonal[N], coupling[N], coupling_squared[N];
    R values[N], residuals[N];
    unsigned scratch[Threads::kWarps];
  };
};

// Scaling brings the largest entry to [16, 32), so eigenvalues lie within 2^12 of zero.
constexpr int kScaledExponent = 4;

// The diagonal of the rows from n to kOrder - 1. They are uncoupled, and above the whole spectrum.
constexpr float kPadding = 0x1p14f;

// A squared length below this is zero to a scaled matrix, and its reciprocal is still far from
// overflowing.
template <class R>
constexpr R kNegligibleSquare = sizeof(R) == 4 ? 1e-24 : 1e-100;

}  // namespace small_eigh
