// How the threads and the shared memory of the small eigensolver are laid out.
#pragma once
#include "../common/scalar.cuh"
#include "../common/team.cuh"

namespace small_eigh {

// The tridiagonal matrix as multisection sees it, in a working precision W, and what it finds.
template <class W, int N>
struct Spectrum {
  alignas(16) W diagonal[N], coupling[N], coupling_squared[N], values[N], residuals[N];
};

// A matrix of order n <= kOrder belongs to kOrder * kProbes threads. During the reduction kParts
// neighbouring lanes share a row: part p holds the columns that are p modulo kParts. Where the
// threads fit no warp evenly, kPacked matrices share a block.
template <class T, int kOrder, int kProbes_, int kParts_, int kPacked = 1>
struct Plan {
  using Scalar = T;
  using R = Real<T>;
  static constexpr int N = kOrder, kProbes = kProbes_, kParts = kParts_;
  static constexpr int kThreads = N * kProbes, kRowThreads = N * kParts;
  static constexpr int kSlots = N / kParts;
  using Threads = Team<kThreads, kPacked>;
  static_assert(N % kParts == 0 && 4 * kProbes <= N && N < 128);

  // With more probes than parts the plan is for latency: the reduction is unrolled, and a second
  // warp follows it, multiplying the reflectors together. Loops drop kStage slots at a time.
  static constexpr bool kUnrolled = kProbes > kParts;
  static_assert(!kUnrolled || (N == 32 && kParts == 1 && !kIsComplex<T>));
  static constexpr int kStage = round_up(ceil_div(kSlots, 4), 4);

  // The rare pass in double precision may spill, rather than cost every matrix its occupancy.
  static constexpr int kRegisters =
      sizeof(T) > 4 || kUnrolled ? 256 : N >= 32 ? 168 : N > 18 ? 128 : 96;
  static constexpr int kMinBlocks = 65536 / kRegisters / round_up(Threads::kBlockThreads, 32);

  // Products of whole matrices go to the tensor cores, whose loads want padded rows.
  static constexpr bool kTensorCores = sizeof(R) == 4 && N % 32 == 0;
  template <class Entry>
  using Square = Entry[N][N + (kTensorCores ? 32 / sizeof(Entry) : 0)];

  // A vector that all rows read is stored part by part, with each part starting in another bank.
  static constexpr int kPartStride =
      round_up(kSlots, 4) + (kParts > 1 && kSlots % 8 == 0 ? 16 / sizeof(T) : 0);
  static constexpr int kVectorLength = kParts * kPartStride;
  static __device__ int place(int column) {  // Columns from -N to -1 wrap round to the end.
    const unsigned wrapped = N & (N - 1) ? column + (column < 0 ? N : 0) : column & (N - 1);
    return wrapped % kParts * kPartStride + wrapped / kParts;
  }

  // Step k of the reduction leaves row k of the tridiagonal matrix. Its coupling to row k - 1 is
  // zero for k = 0 and from n on.
  struct alignas(16) Step {
    T tau;
    R coupling, diagonal;
  };

  struct alignas(16) Workspace {
    union {  // In order of use.
      alignas(16) T reflectors[N][kVectorLength];
      Spectrum<double, N> in_double;
      R rotated[N][N + 1];
      alignas(16) Square<R> correction;
    };
    union {
      T input[N][N + 1];
      alignas(16) Square<T> basis;  // Row k is column k of the product of the reflectors.
    };
    alignas(16) Square<R> vectors;       // Eigenvectors of the tridiagonal matrix, in columns.
    alignas(16) T column[kVectorLength], image[kVectorLength];  // This step's x and A v.
    Step steps[N];
    uint64_t handovers[kUnrolled ? N / 4 + 1 : 1];  // mbarriers, for the following warp.
    Spectrum<R, N> spectrum;
    unsigned char counts[kThreads];  // Of the first round of multisection.
    unsigned scratch[Threads::kWarps];
  };
};

// Scaling brings the largest entry to [16, 32), so eigenvalues lie within 2^12 of zero.
constexpr int kScaledExponent = 4;

// A squared length below this is zero to a scaled matrix, and its reciprocal is still far from
// overflowing.
template <class R>
constexpr R kNegligibleSquare = sizeof(R) == 4 ? 1e-24 : 1e-100;

// Added to a squared length, this changes none that matters, and its root needs no guard.
template <class R>
constexpr R kVanishingSquare = kNegligibleSquare<R> * Format<R>::kEpsilon / 16;

}  // namespace small_eigh
