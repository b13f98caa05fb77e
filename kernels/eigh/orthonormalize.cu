// Makes the rows of X, orthonormal only to the rounding of fp16, orthonormal in fp32.
//
// With E = X X' - I, the rows of X - C X are orthonormal to first order for any C with C + C' = E.
// Newton-Schulz takes C = E / 2. Here each pair of 32-row blocks is settled by one of the two
// alone: a block takes all of E for the half of the others that follow it, cyclically, and none for
// the rest. That halves both products, and no block needs another's part of E, so E stays on chip.
//
// A thread block has four row blocks, and two warps share each. The rows that they need pass twice
// through a ring, 64 columns at a time. In the first pass each warp sums half of its block's C;
// they swap halves; in the second each makes 32 of every 64 columns of the result. Operands are
// fp16.
#include <algorithm>

#include "box_ring.cuh"
#include "operands.cuh"

namespace {

constexpr int kBlockRows = 32, kStripBlocks = 4, kWarps = 2 * kStripBlocks;
constexpr int kThreads = 32 * (kWarps + kFeederWarps);
constexpr int kChunk = 64, kStages = 3, kBoxBytes = kBlockRows * kBoxRowBytes;

// kWindow is the number of row blocks that one block looks at, itself included.
template <int kWindow>
struct Orthonormalizer {
  static constexpr int kSlots = kWindow + kStripBlocks - 1;
  struct Shared {
    char stages[kStages][kSlots][kBoxBytes];
    union {
      Operand<1> half[kWindow][2][32];
      char outbox[2][kBoxBytes];
    } own[kWarps];
    BoxRing<kStages, kWarps> ring;
  };

  Shared& shared;
  const BoxMap &rows, &result;
  int batch, blocks, warp, lane;

  struct Place {
    int matrix, block;  // The strip's first row block.
  };
  __device__ Place locate(unsigned strip) const {
    const unsigned strips = ceil_div(unsigned(blocks), kStripBlocks);
    return {int(strip / strips), int(strip % strips * kStripBlocks)};
  }
  __device__ int chunks() const { return (blocks + 1) / 2; }

  // The second pass starts with the chunks that the first has left in the ring.
  __device__ int chunk_at(int turn) const {
    const int chunk = turn < chunks() ? turn : turn - kStages;
    return chunk < chunks() ? chunk : chunk - chunks();
  }

  __device__ __forceinline__ void feed() const {
    unsigned step = 0;
    for (unsigned strip = blockIdx.x; locate(strip).matrix < batch; strip += gridDim.x) {
      const Place place = locate(strip);
#pragma unroll 1
      for (int turn = 0; turn < 2 * chunks(); ++turn, ++step) {
        const bool present = turn >= chunks() && turn < chunks() + kStages;
        shared.ring.acquire(step);
        uint64_t* filled = shared.ring.expect(step, present ? 0 : kSlots * kBoxBytes);
        if (present) continue;
        int block = place.block;
#pragma unroll 1
        for (int slot = 0; slot < kSlots; ++slot, block = block + 1 < blocks ? block + 1 : 0)
          box_load(shared.stages[step % kStages][slot], rows, place.matrix, block * kBlockRows,
                   chunk_at(turn) * kChunk, filled);
      }
    }
  }

  // Adds a chunk to this warp's half of the products of its rows with the window's.
  __device__ __forceinline__ void correlate(Accumulator (&sums)[kWindow][2], int stage) const {
    const char* window = shared.stages[stage][warp / 2];
    const BoxReader<Use::kLeft> left(window, lane);
    const BoxReader<Use::kRightTransposed> right(window + warp % 2 * kWindow * kBoxBytes / 2, lane);
#pragma unroll
    for (int k = 0; k < kChunk / 16; ++k) {
      const Operand<1> a[2] = {left(0, k), left(1, k)};
#pragma unroll
      for (int j = 0; j < kWindow; ++j) {
        const Operand<1> b = right(j, k);
#pragma unroll
        for (int i = 0; i < 2; ++i) multiply_add(sums[j][i], a[i], b);
      }
    }
  }

  __device__ __forceinline__ Accumulator identity() const {
    Accumulator unit = {};
    const float2 pair = make_float2(lane / 4 == lane % 4 * 2, lane / 4 == lane % 4 * 2 + 1);
    unit.set_pair(0, pair), unit.set_pair(3, pair);
    return unit;
  }

  // Turns the two warps' halves of X X' into the whole of -C in each.
  __device__ __forceinline__ void swap_halves(Operand<1> (&c)[2 * kWindow][2],
                                              Accumulator (&sums)[kWindow][2]) const {
    if (lane == 0) bulk_wait_read<0>();
    __syncwarp();
    const Accumulator unit = identity();
#pragma unroll
    for (int j = 0; j < kWindow; ++j) {
      // A block shares E with itself, and with the one opposite if there is one.
      const int tile = warp % 2 * kWindow + j;
      const float weight = tile / 2 == 0 || tile / 2 * 2 == blocks ? -0.5f : -1.0f;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
#pragma unroll
        for (int e = 0; e < 8; ++e) {
          float& sum = sums[j][i].half[e / 4][e % 4];
          sum = weight * (j == i && tile == i ? sum - unit.half[e / 4][e % 4] : sum);
        }
        shared.own[warp].half[j][i][lane] = to_operand<1>(sums[j][i]);
      }
    }
    barrier_sync(1 + warp / 2, 64);
#pragma unroll
    for (int j = 0; j < 2 * kWindow; ++j)
#pragma unroll
      for (int i = 0; i < 2; ++i)
        c[j][i] = shared.own[warp / 2 * 2 + j / kWindow].half[j % kWindow][i][lane];
    barrier_sync(1 + warp / 2, 64);
  }

  // X - C X, for this warp's half of a chunk.
  __device__ __forceinline__ void correct(Accumulator (&sums)[2][2],
                                          const Operand<1> (&c)[2 * kWindow][2], int stage) const {
    const BoxReader<Use::kRight> right(shared.stages[stage][warp / 2], lane);
    const Operand<1> unit = to_operand<1>(identity());
#pragma unroll
    for (int j = 2 * kWindow - 1; j >= 0; --j)
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        const Operand<1> b = right(j, warp % 2 * 2 + k);
#pragma unroll
        for (int i = 0; i < 2; ++i) multiply_add(sums[i][k], c[j][i], b);
        if (j < 2) multiply_add(sums[j][k], unit, b);
      }
  }

  __device__ __forceinline__ void put(const Accumulator (&sums)[2][2], Place place,
                                      int turn) const {
    char* box = shared.own[warp].outbox[turn % 2];
    if (lane == 0) bulk_wait_read<1>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; ++i)
      sums[i / 2][i % 2].store_in_box(box + i / 2 * kBoxBytes / 2, i % 2, lane);
    fence_proxy_async();
    __syncwarp();
    if (lane == 0) {
      box_store(result, place.matrix, (place.block + warp / 2) * kBlockRows,
                chunk_at(turn) * kChunk + warp % 2 * 32, box);
      bulk_commit();
    }
  }

  __device__ __forceinline__ void work() const {
    unsigned step = 0;
    for (unsigned strip = blockIdx.x; locate(strip).matrix < batch; strip += gridDim.x) {
      const Place place = locate(strip);
      const bool active = place.block + warp / 2 < blocks;
      Accumulator products[kWindow][2] = {};
#pragma unroll 1
      for (int turn = 0; turn < chunks(); ++turn, ++step) {
        shared.ring.enter(step);
        if (active) correlate(products, step % kStages);
        shared.ring.leave(step);
      }
      Operand<1> c[2 * kWindow][2];
      swap_halves(c, products);
#pragma unroll 1
      for (int turn = chunks(); turn < 2 * chunks(); ++turn, ++step) {
        Accumulator sums[2][2] = {};
        shared.ring.enter(step);
        if (active) correct(sums, c, step % kStages);
        shared.ring.leave(step);
        if (active) put(sums, place, turn);
      }
    }
    bulk_wait<0>();
  }
};

template <int kWindow>
__global__ void __launch_bounds__(kThreads, 1)
    orthonormalize_kernel(const __grid_constant__ BoxMap rows,
                          const __grid_constant__ BoxMap result, int batch, int blocks) {
  using Role = Orthonormalizer<kWindow>;
  auto& shared = box_smem<typename Role::Shared>();
  shared.ring.init();
  work_and_feed<kWarps>(
      [&](int warp) {
        Role{shared, rows, result, batch, blocks, warp, int(threadIdx.x % 32)}.work();
      },
      [&](int feeder) {
        if (feeder == 0) Role{shared, rows, result, batch, blocks, 0, 0}.feed();
      });
}

template <int kWindow>
int launch_window(const BoxMap& rows, const BoxMap& result, int batch, int blocks) {
  const int grid = std::min(sm_count(), batch * ceil_div(blocks, kStripBlocks));
  const size_t bytes = sizeof(typename Orthonormalizer<kWindow>::Shared) + kBoxAlignment;
  return launch(orthonormalize_kernel<kWindow>, {grid, kThreads, bytes}, rows, result, batch,
                blocks);
}

}  // namespace

// rows, result: (batch, m, m), with m a multiple of 32 from 256 to 544.
extern "C" int orthonormalize_rows(const __half* rows, float* result, int batch, int m) {
  BoxMap row_map, result_map;
  if (int status = describe_boxes(row_map, rows, batch, m, kBlockRows)) return status;
  if (int status = describe_boxes(result_map, result, batch, m, kBlockRows)) return status;
  const int blocks = m / kBlockRows;
  switch (blocks / 2 + 1) {
    case 5:
      return launch_window<5>(row_map, result_map, batch, blocks);
    case 6:
      return launch_window<6>(row_map, result_map, batch, blocks);
    case 7:
      return launch_window<7>(row_map, result_map, batch, blocks);
    case 8:
      return launch_window<8>(row_map, result_map, batch, blocks);
    case 9:
      return launch_window<9>(row_map, result_map, batch, blocks);
    default:
      return cudaErrorInvalidValue;
  }
}
