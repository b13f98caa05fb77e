// Runs all panels of reflectors past a strip of eigenvectors that stays in registers.
//
// Eigenvectors are the rows of X. For each panel V, from the last to the first:
//   W = X V',   W <- -W T',   X += W V.
// A panel is zero left of its first reflector, so columns are counted in chunks from the right, and
// a chunk of X is fetched when the first panel that touches it comes up. X is read and written once.
//
// A warp owns 16 rows; kSplit warps that share rows take turns at the chunks and add their W through
// shared memory. Blocks are persistent, and the next panel arrives while this one is applied.
//
// With fp16 scalars, X is rounded once a panel and W once; the diagonal of T, which is most of it,
// is applied in fp32. With fp32 scalars every product is split in three, and X stays in fp32.
#pragma once
#include "../common/copy.cuh"
#include "../common/launch.cuh"
#include "../common/sync.cuh"
#include "wy_tiles.cuh"

template <class Scalar_, int kPanel_, int kChunk_, int kWidth_, int kWarps_, int kSplit_ = 1>
struct StripPlan {
  using Scalar = Scalar_;
  static constexpr int kPanel = kPanel_;  // Reflectors in a panel.
  static constexpr int kChunk = kChunk_;  // Columns in a chunk.
  static constexpr int kWidth = kWidth_;  // The largest m.
  static constexpr int kWarps = kWarps_, kSplit = kSplit_;
  static constexpr int kPlanes = sizeof(Scalar) / 2, kRows = 16 * kWarps / kSplit;
  static_assert(kChunk % kPanel == 0 && kWidth % (kChunk * kSplit) == 0 && kSplit <= 2);

  using Factor = PanelFactor<kPanel, kPlanes>;
  using Chunk = Scalar[16][kChunk + kRowPad];
  struct Stage {
    __half panel[kPlanes][kPanel][kWidth + kRowPad];  // Chunk c starts at column c * kChunk.
    Factor factor;
    Chunk fresh[kWarps / kSplit];
  };
  struct Shared {
    Stage stages[2];
    Chunk outbox[kWarps];
    float4 partial[kSplit == 2 ? kWarps : 1][kPanel / 8][32];
  };
};

// 16 x 16 entries of X in registers.
template <class Scalar> struct StripTile;

template <>
struct StripTile<__half> {
  Operand<1> held;

  __device__ Operand<1> operand() const { return held; }
  __device__ Accumulator open() const {
    Accumulator c;
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const float2 pair = unpack_half2(held.plane[0][word]);
      c.half[word / 2][word % 2 * 2] = pair.x, c.half[word / 2][word % 2 * 2 + 1] = pair.y;
    }
    return c;
  }
  __device__ void close(const Accumulator& c) { held = to_operand<1>(c); }
  template <int kStride>
  __device__ void load(const __half (&from)[16][kStride], int column, int lane) {
    ldmatrix(held.plane[0], &from[lane % 16][column + lane / 16 * 8]);
  }
  template <int kStride>
  __device__ void store(__half (&to)[16][kStride], int column, int lane) const {
    stmatrix(&to[lane % 16][column + lane / 16 * 8], held.plane[0]);
  }
};

template <>
struct StripTile<float> {
  Accumulator held;

  __device__ Operand<2> operand() const { return to_operand<2>(held); }
  __device__ Accumulator open() const { return held; }
  __device__ void close(const Accumulator& c) { held = c; }
  template <int kStride>
  __device__ void load(const float (&from)[16][kStride], int column, int lane) {
#pragma unroll
    for (int i = 0; i < 8; ++i)
      held.half[i / 4][i % 4] = from[i / 2 % 2 * 8 + lane / 4][column + i / 4 * 8 + lane % 4 * 2 + i % 2];
  }
  template <int kStride>
  __device__ void store(float (&to)[16][kStride], int column, int lane) const {
#pragma unroll
    for (int i = 0; i < 8; ++i)
      to[i / 2 % 2 * 8 + lane / 4][column + i / 4 * 8 + lane % 4 * 2 + i % 2] = held.half[i / 4][i % 4];
  }
};

template <class Plan>
struct Strip {
  using Scalar = typename Plan::Scalar;
  using Stage = typename Plan::Stage;
  static constexpr int kPanel = Plan::kPanel, kChunk = Plan::kChunk, kSplit = Plan::kSplit;
  static constexpr int kPlanes = Plan::kPlanes, kThreads = 32 * Plan::kWarps;
  static constexpr int kPanelTiles = kPanel / 16, kChunkTiles = kChunk / 16;
  static constexpr int kOwnChunks = Plan::kWidth / kChunk / kSplit;
  static constexpr int kPiece = 16 / sizeof(Scalar), kRowPieces = kChunk / kPiece;
  using Tiles = StripTile<Scalar>[kChunkTiles];

  // Where a strip's data lie, for this thread. Pointers into matrices are at its piece of chunk 0.
  struct Place {
    Scalar* rows;  // Null for a warp below the matrix.
    const Scalar* reflectors;
    const uint4* factors;
  };

  int m, lane, group, turn;  // This warp has the 16 rows `group`, and every kSplit-th chunk.

  __device__ int panels() const { return ceil_div(m, kPanel); }
  __device__ int strips() const { return ceil_div(m, Plan::kRows); }
  __device__ int piece() const { return lane % kRowPieces; }
  __device__ bool has_columns(int chunk) const { return kChunk * (chunk + 1) <= m + piece() * kPiece; }
  __device__ static int newest_chunk(unsigned panel) { return panel * kPanel / kChunk; }
  __device__ bool meets_new_chunk(unsigned panel) const {
    return panel * kPanel % kChunk == 0 && newest_chunk(panel) % kSplit == turn;
  }

  __device__ Place locate(Scalar* rows, const Scalar* reflectors,
                          const typename Plan::Factor* factors, int strip) const {
    const int64_t matrix = strip / strips();
    const int64_t corner = matrix * m * m + m - kChunk + piece() * kPiece;
    const int row = strip % strips() * Plan::kRows + 16 * group;
    return {row < m ? rows + corner + (row + lane / kRowPieces) * m : nullptr, reflectors + corner,
            reinterpret_cast<const uint4*>(factors + matrix * panels()) + threadIdx.x};
  }

  // Starts the copies for one panel. Columns left of the matrix arrive as zeros; rows above it
  // repeat row 0, and their part of T is zero.
  __device__ __forceinline__ void fetch(Stage& stage, const Place& from, int panel) const {
    const int newest = newest_chunk(panel), valid_bytes = has_columns(newest) ? 16 : 0;
    const int leftmost = valid_bytes ? -newest * kChunk : 0;
#pragma unroll
    for (int pass = 0; pass < kPanel * kRowPieces / kThreads; ++pass) {
      const int r = (pass * kThreads + threadIdx.x) / kRowPieces;
      const Scalar* source = from.reflectors + max(m - kPanel * (panel + 1) + r, 0) * m;
      const uint32_t to = Smem(&stage.panel[piece() % kPlanes][r][piece() / kPlanes * 8]).address;
      cp_async_zfill<16>(to + 2 * kChunk * newest, source + leftmost, valid_bytes);
#pragma unroll
      for (int c = 0; c < Plan::kWidth / kChunk - 1; ++c)
        if (c < newest) cp_async<16>(to + 2 * kChunk * c, source - kChunk * c);
    }
    constexpr int kFactorPieces = sizeof stage.factor / 16;
    const uint4* factor = from.factors + panel * kFactorPieces;
#pragma unroll
    for (int i = 0; i < kFactorPieces; i += kThreads)
      if (i + threadIdx.x < kFactorPieces)
        cp_async<16>(reinterpret_cast<uint4*>(&stage.factor) + i + threadIdx.x, factor + i);
    if (from.rows && meets_new_chunk(panel))
#pragma unroll
      for (int r = 0; r < 16; r += 32 / kRowPieces)
        cp_async_zfill<16>(&stage.fresh[group][r + lane / kRowPieces][piece() * kPiece],
                           from.rows + leftmost + r * m, valid_bytes);
    cp_async_commit();
  }

  // W += X V' for one chunk. kStaircase skips the zero tiles of a panel's leftmost chunk.
  template <bool kStaircase>
  __device__ __forceinline__ void project(Accumulator (&w)[kPanelTiles], const Tiles& x,
                                          const Stage& stage, int chunk) const {
#pragma unroll
    for (int k = 0; k < kChunkTiles; ++k) {
      const Operand<kPlanes> a = x[k].operand();
#pragma unroll
      for (int r = 0; r < (kStaircase ? k + 1 : kPanelTiles); ++r)
        multiply_add(w[r], a, load_operand<true>(stage.panel, 16 * r, chunk * kChunk + 16 * k, lane));
    }
  }

  // X += W V for one chunk.
  template <bool kStaircase>
  __device__ __forceinline__ void update(Tiles& x, const Operand<kPlanes> (&w)[kPanelTiles],
                                         const Stage& stage, int chunk) const {
    Accumulator sums[kChunkTiles];
#pragma unroll
    for (int k = 0; k < kChunkTiles; ++k) sums[k] = x[k].open();
#pragma unroll
    for (int r = 0; r < kPanelTiles; ++r)
#pragma unroll
      for (int k = kStaircase ? r : 0; k < kChunkTiles; ++k)
        multiply_add(sums[k], w[r],
                     load_operand<false>(stage.panel, 16 * r, chunk * kChunk + 16 * k, lane));
#pragma unroll
    for (int k = 0; k < kChunkTiles; ++k) x[k].close(sums[k]);
  }

  // Both warps of a pair end with the same sum.
  __device__ __forceinline__ void share(Accumulator (&w)[kPanelTiles],
                                        typename Plan::Shared& shared) const {
    const int warp = kSplit * group + turn;
#pragma unroll
    for (int i = 0; i < 2 * kPanelTiles; ++i) {
      const float(&c)[4] = w[i / 2].half[i % 2];
      shared.partial[warp][i][lane] = make_float4(c[0], c[1], c[2], c[3]);
    }
    barrier_sync(1 + group, 64);
#pragma unroll
    for (int i = 0; i < 2 * kPanelTiles; ++i) {
      float(&c)[4] = w[i / 2].half[i % 2];
      const float4 other = shared.partial[warp ^ 1][i][lane];
      c[0] += other.x, c[1] += other.y, c[2] += other.z, c[3] += other.w;
    }
  }

  // -W T'.
  __device__ __forceinline__ void weigh(Operand<kPlanes> (&weighed)[kPanelTiles],
                                        const Accumulator (&w)[kPanelTiles],
                                        const typename Plan::Factor& factor) const {
    Accumulator sums[kPanelTiles];
#pragma unroll
    for (int j = 0; j < kPanelTiles; ++j) {
#pragma unroll
      for (int i = 0; i < 8; ++i)
        sums[j].half[i / 4][i % 4] =
            w[j].half[i / 4][i % 4] * factor.diagonal[16 * j + i / 4 * 8 + lane % 4 * 2 + i % 2];
      const Operand<kPlanes> a = to_operand<kPlanes>(w[j]);
#pragma unroll
      for (int i = 0; i <= j; ++i)
        multiply_add(sums[i], a, load_operand<true>(factor.above, 16 * i, 16 * j, lane));
    }
#pragma unroll
    for (int j = 0; j < kPanelTiles; ++j) weighed[j] = to_operand<kPlanes>(sums[j]);
  }

  // Writes a chunk of X in whole 16-byte pieces, by way of a buffer of this warp's.
  __device__ __forceinline__ void put(Scalar* own, const Tiles& x, typename Plan::Chunk& buffer,
                                      int chunk) const {
    __syncwarp();
#pragma unroll
    for (int k = 0; k < kChunkTiles; ++k) x[k].store(buffer, 16 * k, lane);
    __syncwarp();
    if (!has_columns(chunk)) return;
#pragma unroll
    for (int r = 0; r < 16; r += 32 / kRowPieces)
      *reinterpret_cast<uint4*>(own + r * m - kChunk * chunk) =
          *reinterpret_cast<const uint4*>(&buffer[r + lane / kRowPieces][piece() * kPiece]);
  }
};

template <class Plan>
__global__ void __launch_bounds__(32 * Plan::kWarps)
    apply_panels_kernel(typename Plan::Scalar* rows, const typename Plan::Scalar* reflectors,
                        const typename Plan::Factor* factors, int batch, int m) {
  using Work = Strip<Plan>;
  constexpr int kSplit = Plan::kSplit;
  constexpr bool kStaircase = Plan::kPanel == Plan::kChunk;
  auto& shared = *dynamic_smem<typename Plan::Shared>();
  const int warp = __shfl_sync(0xffffffffu, threadIdx.x / 32, 0);
  const Work work{m, int(threadIdx.x % 32), warp / kSplit, warp % kSplit};
  const int strips = batch * work.strips(), panels = work.panels();

  int parity = 0;
  typename Work::Place coming = work.locate(rows, reflectors, factors, blockIdx.x);
  work.fetch(shared.stages[0], coming, 0);
  for (int strip = blockIdx.x; strip < strips; strip += gridDim.x) {
    typename Plan::Scalar* own = coming.rows;
    typename Work::Tiles x[Work::kOwnChunks];
    for (int panel = 0; panel < panels; ++panel, parity ^= 1) {
      const bool last = panel == panels - 1;
      cp_async_wait<0>();
      __syncthreads();
      if (last) coming = work.locate(rows, reflectors, factors, strip + gridDim.x);
      if (!last || strip + gridDim.x < strips)
        work.fetch(shared.stages[parity ^ 1], coming, last ? 0 : panel + 1);
      if (!own) continue;
      typename Plan::Stage& stage = shared.stages[parity];
      const int newest = Work::newest_chunk(panel);

      Accumulator w[Work::kPanelTiles] = {};
#pragma unroll
      for (int i = 0; i < Work::kOwnChunks; ++i) {
        const int chunk = kSplit * i + (kSplit > 1 ? work.turn : 0);
        if (chunk == newest && work.meets_new_chunk(panel))
#pragma unroll
          for (int k = 0; k < Work::kChunkTiles; ++k)
            x[i][k].load(stage.fresh[work.group], 16 * k, work.lane);
        if (chunk < newest + !kStaircase)
          work.template project<false>(w, x[i], stage, chunk);
        else if (kStaircase && chunk == newest)
          work.template project<kStaircase>(w, x[i], stage, chunk);
      }
      if constexpr (kSplit == 2) work.share(w, shared);
      Operand<Plan::kPlanes> weighed[Work::kPanelTiles];
      work.weigh(weighed, w, stage.factor);
#pragma unroll
      for (int i = 0; i < Work::kOwnChunks; ++i) {
        const int chunk = kSplit * i + (kSplit > 1 ? work.turn : 0);
        if (chunk < newest + !kStaircase)
          work.template update<false>(x[i], weighed, stage, chunk);
        else if (kStaircase && chunk == newest)
          work.template update<kStaircase>(x[i], weighed, stage, chunk);
        if (last && chunk <= newest) work.put(own, x[i], shared.outbox[warp], chunk);
      }
    }
  }
}
