// Runs all panels of reflectors past a strip of eigenvectors that stays in registers.
//
// Eigenvectors are the rows of X. For each panel V, from the last to the first:
//   W = X V',   W <- -W T',   X += W V,
// where T' is applied by substitution over groups of 16 reflectors. A panel is zero left of its
// first reflector, so columns are counted from the right, in chunks of 128 bytes, and a chunk of X
// is fetched when the first panel that touches it comes up. X is read once and written once.
//
// A warp owns 16 rows; kSplit warps that share rows take turns at the chunks, and add their W
// through shared memory. Blocks are persistent. One feeder keeps a ring of panels full, another a
// ring of chunks of X, in which a warp leaves the previous strip's chunk as it takes the new one.
//
// With fp16 scalars, X and W are rounded once a panel; the diagonal of T, which is most of it, is
// applied in fp32. With fp32 scalars every product is split in three, and X stays in fp32.
#pragma once
#include "box_ring.cuh"
#include "wy_factor.cuh"

template <class Scalar_, int kPanel_, int kWidth, int kGroups_, int kSplit_>
struct StripPlan {
  using Scalar = Scalar_;
  static constexpr int kPanel = kPanel_;    // Reflectors in a panel.
  static constexpr int kGroups = kGroups_;  // Of 16 rows, in a strip.
  static constexpr int kSplit = kSplit_;    // Warps in a group: one or two.
  static constexpr int kWarps = kGroups * kSplit, kPlanes = sizeof(Scalar) / 2;
  static constexpr int kChunk = kBoxRowBytes / sizeof(Scalar), kChunks = kWidth / kChunk;
  static_assert(kChunk % kPanel == 0 && kChunks % kSplit == 0 && kSplit <= 2);

  using Factor = PanelFactor<kPanel, kPlanes>;
  static constexpr int kTileRowBytes = 16 * kBoxRowBytes, kRowStages = 4;
  struct Shared {
    char panels[2][kChunks][kPanel / 16][kTileRowBytes];
    char rows[kRowStages][kGroups][kTileRowBytes];
    Factor factors[2];
    float4 parts[2][kSplit > 1 ? kWarps : 1][kSplit > 1 ? kPanel / 16 : 1][2][32];
    BoxRing<2, kWarps> panel_ring;
    BoxRing<kRowStages, kGroups> row_ring;
  };
  static constexpr int kThreads = 32 * (kWarps + (kWarps == 8 ? kFeederWarps : 2));
  static constexpr size_t kSmemBytes = sizeof(Shared) + kBoxAlignment;
};

// The k-th 16 x 16 entries of a chunk of X, in registers.
template <class Scalar>
struct StripTile;

template <>
struct StripTile<__half> {
  Operand<1> held;

  __device__ Operand<1> operand() const { return held; }
  __device__ Accumulator open() const {
    Accumulator c;
#pragma unroll
    for (int word = 0; word < 4; ++word) c.set_pair(word, unpack_half2(held.plane[0][word]));
    return c;
  }
  __device__ void close(const Accumulator& c) { held = to_operand<1>(c); }
  __device__ void load(char* box, int k, int lane) {
    held = BoxReader<Use::kLeft>(box, lane)(0, k);
  }
  __device__ void store(char* box, int k, int lane) const {
    stmatrix(BoxReader<Use::kLeft>(box, lane).address ^ 32 * k, held.plane[0]);
  }
};

template <>
struct StripTile<float> {
  Accumulator held;

  __device__ Operand<2> operand() const { return to_operand<2>(held); }
  __device__ Accumulator open() const { return held; }
  __device__ void close(const Accumulator& c) { held = c; }
  __device__ void load(char* box, int k, int lane) { held.load_from_box(box, k, lane); }
  __device__ void store(char* box, int k, int lane) const { held.store_in_box(box, k, lane); }
};

// What a block has to do. Panels, like chunks, are counted from the right.
template <class Plan>
struct StripSchedule {
  static constexpr int kChunk = Plan::kChunk, kPanelsInChunk = kChunk / Plan::kPanel;
  static constexpr int kRows = 16 * Plan::kGroups;
  int batch, m;

  __device__ int chunks() const { return ceil_div(unsigned(m), kChunk); }
  __device__ int column_of(int chunk) const { return (chunks() - 1 - chunk) * kChunk; }
  __device__ unsigned strips_in_matrix() const { return ceil_div(unsigned(m), kRows); }
  __device__ int own_strips() const {
    return ceil_div(batch * strips_in_matrix() - blockIdx.x, gridDim.x);
  }
  __device__ int matrix_of(int own) const {
    return (blockIdx.x + own * gridDim.x) / strips_in_matrix();
  }
  __device__ int row_of(int own) const {
    return (blockIdx.x + own * gridDim.x) % strips_in_matrix() * kRows;
  }

  __device__ __forceinline__ void feed_panels(typename Plan::Shared& shared,
                                              const BoxMap& reflectors,
                                              const typename Plan::Factor* factors) const {
    constexpr int kShortChunks = 4;
    const int panels = chunks() * kPanelsInChunk, strips = own_strips();
    const auto for_boxes = [&](int panel, auto visit) {
#pragma unroll 1
      for (int chunk = 0; chunk <= panel / kPanelsInChunk; ++chunk)
        visit(chunk, (panels - 1 - panel) * Plan::kPanel, column_of(chunk));
    };
    unsigned step = 0;
    for (int own = 0; own < strips; ++own) {
      const int matrix = matrix_of(own);
      // The first panels are too short to hide a wait for device memory.
#pragma unroll 1
      for (int panel = 2; own > 0 && panel < min(panels, kShortChunks * kPanelsInChunk); ++panel)
        for_boxes(panel, [&](int, int row, int column) {
          box_prefetch_l2(reflectors, matrix, row, column);
        });
#pragma unroll 1
      for (int panel = 0; panel < panels; ++panel, ++step) {
        const uint32_t bytes = (panel / kPanelsInChunk + 1) * sizeof shared.panels[0][0];
        shared.panel_ring.acquire(step);
        uint64_t* filled = shared.panel_ring.expect(step, bytes + sizeof *factors);
        bulk_load(&shared.factors[step % 2], factors + int64_t(matrix + 1) * panels - 1 - panel,
                  sizeof *factors, filled);
        for_boxes(panel, [&](int chunk, int row, int column) {
          box_load(shared.panels[step % 2][chunk], reflectors, matrix, row, column, filled);
        });
      }
    }
  }

  // After the last strip comes an empty one, for which the warps trade in their last results.
  __device__ __forceinline__ void feed_rows(typename Plan::Shared& shared,
                                            const BoxMap& rows) const {
    const int loads = own_strips() * chunks();
#pragma unroll 1
    for (int step = 0; step < loads + chunks() + Plan::kRowStages; ++step) {
      const void* box = shared.rows[step % Plan::kRowStages];
      const int done = step - Plan::kRowStages - chunks();
      shared.row_ring.acquire(step);
      if (done >= 0) {
        const int own = done / chunks();
        box_store(rows, matrix_of(own), row_of(own), column_of(done % chunks()), box);
        bulk_commit();
      }
      if (step >= loads + chunks()) continue;
      bulk_wait_read<0>();
      uint64_t* filled = shared.row_ring.expect(step, step < loads ? sizeof shared.rows[0] : 0);
      const int own = step / chunks();
      if (step < loads)
        box_load(box, rows, matrix_of(own), row_of(own), column_of(step % chunks()), filled);
    }
    bulk_wait<0>();
  }
};

template <class Plan>
struct StripWarp {
  static constexpr int kPanel = Plan::kPanel, kChunk = Plan::kChunk, kSplit = Plan::kSplit;
  static constexpr int kPlanes = Plan::kPlanes, kOwnChunks = Plan::kChunks / kSplit;
  static constexpr int kPanelTiles = kPanel / 16, kChunkTiles = kChunk / 16;
  // Whether the leftmost chunk that a warp has of a panel is always triangular.
  static constexpr bool kStaircase = kPanel == kChunk && kSplit == 1;
  using Factor = typename Plan::Factor;
  using Tiles = StripTile<typename Plan::Scalar>[kChunkTiles];
  using Across = BoxReader<Use::kRightTransposed, kPlanes>;
  using Down = BoxReader<Use::kRight, kPlanes>;
  using Sums = Accumulator[kPanelTiles];
  using Weights = Operand<kPlanes>[kPanelTiles];

  typename Plan::Shared& shared;
  int chunks, warp, lane;
  unsigned step = 0;         // Of the ring of panels.
  unsigned first_trade = 0;  // The step of the ring of rows at which this strip starts.
  Tiles x[kOwnChunks];       // What the first strip trades in is never stored.

  __device__ StripWarp(typename Plan::Shared& shared, int chunks, int warp)
      : shared(shared), chunks(chunks), warp(warp), lane(pinned(threadIdx.x % 32)) {}

  __device__ int turn() const { return unsigned(warp) % kSplit; }
  __device__ int group() const { return unsigned(warp) / kSplit; }

  // W += X V' for one chunk.
  template <bool kTriangular>
  __device__ __forceinline__ static void project(Sums& w, const Tiles& x, Across v, int chunk) {
#pragma unroll
    for (int k = kChunkTiles - 1; k >= 0; --k) {
      const Operand<kPlanes> a = x[k].operand();
#pragma unroll
      for (int r = 0; r < (kTriangular ? k + 1 : kPanelTiles); ++r)
        multiply_add(w[r], a, v(chunk * kPanelTiles + r, k));
    }
  }

  // X += W V for one chunk.
  template <bool kTriangular>
  __device__ __forceinline__ static void update(Tiles& x, const Weights& w, Down v, int chunk) {
    Accumulator sums[kChunkTiles];
#pragma unroll
    for (int k = 0; k < kChunkTiles; ++k) sums[k] = x[k].open();
#pragma unroll
    for (int r = 0; r < kPanelTiles; ++r)
#pragma unroll
      for (int k = kTriangular ? r : 0; k < kChunkTiles; ++k)
        multiply_add(sums[k], w[r], v(chunk * kPanelTiles + r, k));
#pragma unroll
    for (int k = 0; k < kChunkTiles; ++k) x[k].close(sums[k]);
  }

  // Both warps of a group end with the same bits.
  __device__ __forceinline__ void share(Sums& w, int stage) const {
#pragma unroll
    for (int r = 0; r < kPanelTiles; ++r) w[r].store(shared.parts[stage][warp][r], lane);
    barrier_sync(1 + group(), 32 * kSplit);
#pragma unroll
    for (int r = 0; r < kPanelTiles; ++r) w[r].add(shared.parts[stage][warp ^ 1][r], lane);
  }

  // -W T'. Each group's weights, as rounded, enter the projections of the groups before it.
  __device__ __forceinline__ void weigh(Weights& weights, Sums& w, const Factor& factor) const {
#pragma unroll
    for (int j = kPanelTiles - 1; j >= 0; --j) {
      Accumulator sum;
#pragma unroll
      for (int i = 0; i < 8; ++i)
        sum.half[i / 4][i % 4] =
            w[j].half[i / 4][i % 4] * factor.diagonal[16 * j + i / 4 * 8 + lane % 4 * 2 + i % 2];
      multiply_add(sum, to_operand<kPlanes>(w[j]),
                   Operand<kPlanes>(factor.tiles[Factor::index(j, j)][lane]));
      weights[j] = to_operand<kPlanes>(sum);
#pragma unroll
      for (int i = j - 1; i >= 0; --i)
        multiply_add(w[i], weights[j], Operand<kPlanes>(factor.tiles[Factor::index(i, j)][lane]));
    }
  }

  // Trades this warp's i-th chunk for that of the next strip.
  __device__ __forceinline__ void trade(int i) {
    const unsigned row_step = first_trade + kSplit * i + turn();
    char* box = shared.rows[row_step % Plan::kRowStages][group()];
    shared.row_ring.enter(row_step);
    Tiles fresh;
#pragma unroll
    for (int k = 0; k < kChunkTiles; ++k) fresh[k].load(box, k, lane);
    __syncwarp();
#pragma unroll
    for (int k = 0; k < kChunkTiles; ++k) x[i][k].store(box, k, lane), x[i][k] = fresh[k];
    shared.row_ring.leave(row_step);
  }

  template <int kHeld>
  __device__ __forceinline__ void apply_panel() {
    const int stage = step % 2;
    const Across across(shared.panels[stage][turn()], lane);
    const Down down(shared.panels[stage][turn()], lane);
    Sums w = {};
#pragma unroll
    for (int i = 0; i < kHeld - 1; ++i) project<false>(w, x[i], across, kSplit * i);
    if constexpr (kHeld > 0) project<kStaircase>(w, x[kHeld - 1], across, kSplit * (kHeld - 1));
    if constexpr (kSplit > 1) share(w, stage);
    if constexpr (kHeld > 0) {
      Weights weights;
      weigh(weights, w, shared.factors[stage]);
#pragma unroll
      for (int i = 0; i < kHeld - 1; ++i) {
        update<false>(x[i], weights, down, kSplit * i);
        if (kPlanes == 1) scheduling_fence();  // Or the sums pile up and spill.
      }
      update<kStaircase>(x[kHeld - 1], weights, down, kSplit * (kHeld - 1));
    }
  }

  // Applies the panels that touch exactly kHeld of this warp's chunks, then the rest. Each count
  // has straight code of its own, since two warps a scheduler cannot hide branches.
  template <int kHeld>
  __device__ __forceinline__ void sweep() {
    const int chunk = kSplit * (kHeld - 1) + turn();
    if (chunk >= chunks) return;
    if constexpr (kHeld > 0) trade(kHeld - 1);
    const int span = kSplit > 1 ? min(chunk + kSplit, chunks) - max(chunk, 0) : 1;
#pragma unroll 1
    for (int panel = 0; panel < span * (kChunk / kPanel); ++panel, ++step) {
      shared.panel_ring.enter(step);
      apply_panel<kHeld>();
      shared.panel_ring.leave(step);
    }
    if constexpr (kHeld < kOwnChunks) sweep<kHeld + 1>();
  }

  __device__ __forceinline__ void run(int strips) {
    for (int own = 0; own < strips; ++own, first_trade += chunks) sweep<kSplit == 1>();
#pragma unroll
    for (int i = 0; i < kOwnChunks; ++i)
      if (kSplit * i + turn() < chunks) trade(i);
  }
};

template <class Plan>
__global__ void __launch_bounds__(Plan::kThreads, 1)
    apply_panels_kernel(const __grid_constant__ BoxMap rows,
                        const __grid_constant__ BoxMap reflectors,
                        const typename Plan::Factor* factors, int batch, int m) {
  auto& shared = box_smem<typename Plan::Shared>();
  const StripSchedule<Plan> schedule{batch, m};
  shared.panel_ring.init(), shared.row_ring.init();
  work_and_feed<Plan::kWarps>(
      [&](int warp) {
        StripWarp<Plan>(shared, schedule.chunks(), warp).run(schedule.own_strips());
      },
      [&](int feeder) {
        if (feeder == 0) schedule.feed_panels(shared, reflectors, factors);
        if (feeder == 1) schedule.feed_rows(shared, rows);
      });
}
