// Where the spread reduction keeps its matrix, and what its blocks send each other.
//
// Tiles are as reduce_layout.cuh has them. Block b owns pair b of the rows of tiles. Its warp w has
// those rows in the pairs of columns w, w + 8, ..., and reads the letters of the blocks with the
// same numbers.
#pragma once
#include "../common/poll.cuh"
#include "reduce_strip.cuh"

namespace spread {

constexpr int kWarps = 8, kThreads = 32 * kWarps, kOwnRows = 2 * kTile;
// A warp's pairs of columns: so many in registers, and as many more in shared memory.
constexpr int kHeldPairs = 8, kPairs = 2 * kHeldPairs, kMostBlocks = kWarps * kPairs;

// One matrix's letters, in global memory. A step has two exchanges, of the first three and of the
// last. Each separates the other's readers from its next writers, so one copy is enough.
struct Mail {
  uint4 x[kMostBlocks][4];  // As lanes 0 to 3 of a quad hold it in a right operand.
  // A block's part of U^T x. No step needs the last pair, so it has |x's tail|^2, and x's head.
  float2 sums[kMostBlocks][kTile];
  float2 head_pairs[kTile];  // The head's row of U.
  // First in each row: a block's part of v.y, and y at the head. Sharing cache lines is slower.
  float2 dots[kMostBlocks][kTile];
};

// A letter is its own flag: its lowest bit is the parity of its step, and is read as zero. A thread
// reads its boxes in every step, needed or not, so it never meets a letter from two steps ago.
__device__ __forceinline__ uint32_t stamp_of(uint4 letter) { return letter.x & 1; }
__device__ __forceinline__ uint32_t stamp_of(float2 letter) {
  return __float_as_uint(letter.x) & 1;
}
__device__ __forceinline__ uint4 stamped(uint4 letter, uint32_t stamp) {
  return {(letter.x & ~1u) | stamp, letter.y, letter.z, letter.w};
}
__device__ __forceinline__ float2 stamped(float2 letter, uint32_t stamp) {
  return {__uint_as_float((__float_as_uint(letter.x) & ~1u) | stamp), letter.y};
}

template <class T>
__device__ __forceinline__ void post(T& box, T letter, int step) {
  store_relaxed(&box, stamped(letter, step & 1));
}

// Up to kCount letters, kStride boxes apart; the rest are zero. Their loads start at once, and
// those that came too early are repeated together.
template <class T, int kCount, int kStride>
class Awaited {
 public:
  __device__ __forceinline__ Awaited(const T* first, int count, int step)
      : first_(first), stamp_(step & 1) {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      letters_[i] = i < count ? load_relaxed(first + i * kStride) : stamped(T{}, stamp_);
  }

  // All lanes call.
  __device__ __forceinline__ void wait() {
    while (true) {
      bool late = false;
#pragma unroll
      for (int i = 0; i < kCount; ++i) late |= stamp_of(letters_[i]) != stamp_;
      if (!__any_sync(kFullWarp, late)) return;
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        if (stamp_of(letters_[i]) != stamp_) letters_[i] = load_relaxed(first_ + i * kStride);
    }
  }

  __device__ __forceinline__ T operator[](int i) const { return stamped(letters_[i], 0); }

  __device__ __forceinline__ float2 sum() const {
    float2 total = (*this)[0];
#pragma unroll
    for (int i = 1; i < kCount; ++i) total.x += (*this)[i].x, total.y += (*this)[i].y;
    return total;
  }

 private:
  const T* first_;
  uint32_t stamp_;
  T letters_[kCount];
};

// A warp's tiles in one pair of columns: [column][row].
using TilePair = Tile[2][2];

struct alignas(128) Shared {
  Tile near[kPairs - kHeldPairs][2][2][kWarps][32];
  alignas(16) uint32_t panel[kOwnRows][kTile + 4];  // The block's rows of U.
  __half heads[kOwnRows][kTile + 2];                // And of the columns that the panel reduces.
  alignas(16) float x[kOwnRows];
  alignas(16) __half x_letters[4][8];
  float alpha;  // The head of x, or zero if another block has it.

  // Each warp's part of A x and of the sums, and the head's row of U.
  float products[kWarps][32];
  float2 sums[kWarps][kTile], head_pairs[kTile];
};

// A block's part in the reduction of one matrix. Sizes count tiles.
struct Share {
  int rank, all_tiles, size;

  __device__ __forceinline__ int live_blocks() const { return ceil_div(size, 2); }
  __device__ __forceinline__ int head_rank() const { return (size - 1) / 2; }
};

// The block's own rows of U as a left operand, for each row of tiles.
__device__ __forceinline__ void load_left(Tile (&left)[2][2], const Shared& shared, int lane) {
#pragma unroll
  for (int i = 0; i < 4; ++i)
    set_left(left[i / 2], i % 2,
             *reinterpret_cast<const uint4*>(&shared.panel[8 * i + lane / 4][lane % 4 * 4]));
}

}  // namespace spread
