// Runs all panels of reflectors past a strip of eigenvectors that stays in registers.
//
// Eigenvectors are the rows of X. For each panel V, from the last to the first:
//   W = X V',   W <- -W T',   X += W V,
// where T' is applied by substitution over groups of 16 reflectors. A panel is zero left of its
// first reflector, so columns are counted from the right, in chunks of 128 bytes, and a chunk of X
// is fetched when the first panel that touches it comes up. X is read once and written once.
//
// A warp owns 16 rows, and moves them itself; kSplit warps that share rows take turns at the chunks
// and add their W through shared memory. Blocks are persistent, and a ring of two panels runs on
// from one strip to the next.
//
// With fp16 scalars, X and W are rounded once a panel; the diagonal of T, which is most of it, is
// applied in fp32. With fp32 scalars every product is split in three, and X stays in fp32.
#pragma once
#include "box_ring.cuh"
#include "wy_tiles.cuh"

template <class Scalar_, int kPanel_, int kWidth, int kGroups_, int kSplit_>
struct StripPlan {
  using Scalar = Scalar_;
  static constexpr int kPanel = kPanel_;    // Reflectors in a panel.
  static constexpr int kGroups = kGroups_;  // Of 16 rows, in a strip.
  static constexpr int kSplit = kSplit_;    // Warps in a group.
  static constexpr int kWarps = kGroups * kSplit, kPlanes = sizeof(Scalar) / 2;
  static constexpr int kChunk = kBoxRowBytes / sizeof(Scalar), kChunks = kWidth / kChunk;
  static_assert(kChunk % kPanel == 0 && kChunks % kSplit == 0);

  using Factor = PanelFactor<kPanel, kPlanes>;
  using Box = char[16 * kBoxRowBytes];
  struct Shared {
    Box panels[2][kChunks][kPanel / 16];
    Box inbox[kWarps], outbox[kWarps][2];
    Factor factors[2];
    float4 parts[2][kSplit > 1 ? kWarps : 1][kSplit > 1 ? kPanel / 16 : 1][2][32];
    BoxRing<2, kWarps> ring;
    uint64_t delivered[kWarps];
  };
  static constexpr size_t kSmemBytes = sizeof(Shared) + kBoxAlignment;
};

// The k-th 16 x 16 entries of a chunk of X, in registers.
template <class Scalar> struct StripTile;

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
  __device__ void load(char* box, int k, int lane) { held = BoxReader<Use::kLeft>(box, lane)(0, k); }
  __device__ void store(char* box, int k, int lane) const {
    stmatrix(box + box_offset(lane % 16, 32 * k + (lane & 16)), held.plane[0]);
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

// One warp's view of the work. Panels, like chunks, are counted from the right.
template <class Plan>
struct StripWarp {
  static constexpr int kPanel = Plan::kPanel, kChunk = Plan::kChunk, kSplit = Plan::kSplit;
  static constexpr int kPlanes = Plan::kPlanes, kOwnChunks = Plan::kChunks / kSplit;
  static constexpr int kPanelTiles = kPanel / 16, kChunkTiles = kChunk / 16;
  static constexpr int kBoxBytes = sizeof(typename Plan::Box);
  static constexpr bool kStaircase = kPanel == kChunk;  // A panel's leftmost chunk is triangular.
  using Factor = typename Plan::Factor;
  using Tiles = StripTile<typename Plan::Scalar>[kChunkTiles];
  using Across = BoxReader<Use::kRightTransposed, kPlanes>;
  using Down = BoxReader<Use::kRight, kPlanes>;
  using Sums = Accumulator[kPanelTiles];
  using Weights = Operand<kPlanes>[kPanelTiles];

  typename Plan::Shared& shared;
  const BoxMap &rows, &reflectors;
  const Factor* factors;
  int batch, m, warp, lane;

  __device__ int turn() const { return unsigned(warp) % kSplit; }
  __device__ int chunks() const { return ceil_div(unsigned(m), kChunk); }
  __device__ int panels() const { return chunks() * (kChunk / kPanel); }
  __device__ int column_of(int chunk) const { return (chunks() - 1 - chunk) * kChunk; }
  __device__ static int newest_chunk(unsigned panel) { return panel * kPanel / kChunk; }

  struct Place {
    int matrix, row;  // Of this warp's rows, which may lie past the matrix or the batch.
  };
  __device__ Place locate(unsigned strip) const {
    const unsigned strips = ceil_div(unsigned(m), 16 * Plan::kGroups);
    return {int(strip / strips), 16 * int(strip % strips * Plan::kGroups + unsigned(warp) / kSplit)};
  }

  // By one lane.
  __device__ __forceinline__ void order_panel(int stage, int matrix, int panel) const {
    if (matrix >= batch) return;
    const int live = newest_chunk(panel) + 1, index = panels() - 1 - panel;
    uint64_t* filled = shared.ring.expect(stage, live * kPanelTiles * kBoxBytes + sizeof(Factor));
#pragma unroll 1
    for (int chunk = 0; chunk < live; ++chunk)
      box_load(shared.panels[stage][chunk], reflectors, matrix, index * kPanel, column_of(chunk),
               filled);
    bulk_load(&shared.factors[stage], factors + int64_t(matrix) * panels() + index, sizeof(Factor),
              filled);
  }

  __device__ __forceinline__ void order_rows(Place place, int chunk) const {
    __syncwarp();
    if (lane != 0 || place.matrix >= batch) return;
    mbarrier_arrive_expect_tx(&shared.delivered[warp], kBoxBytes);
    box_load(shared.inbox[warp], rows, place.matrix, place.row, column_of(chunk),
             &shared.delivered[warp]);
  }

  // The first panels of a strip are too short to hide a wait for device memory.
  __device__ __forceinline__ void prefetch(Place place) const {
    if (lane != 0 || place.matrix >= batch) return;
#pragma unroll 1
    for (int chunk = turn() + kSplit; chunk < chunks() / 2; chunk += kSplit)
      box_prefetch_l2(rows, place.matrix, place.row, column_of(chunk));
    const int panel = warp + 1, index = panels() - 1 - panel;
#pragma unroll 1
    for (int chunk = 0; 2 * panel < panels() && chunk <= newest_chunk(panel); ++chunk)
      box_prefetch_l2(reflectors, place.matrix, index * kPanel, column_of(chunk));
  }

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

  // The warps of a group end with the same bits, or they would apply different reflections.
  __device__ __forceinline__ void share(Sums& w, int stage) const {
#pragma unroll
    for (int r = 0; r < kPanelTiles; ++r) w[r].store(shared.parts[stage][warp][r], lane);
    barrier_sync(1 + unsigned(warp) / kSplit, 32 * kSplit);
#pragma unroll
    for (int r = 0; r < kPanelTiles; ++r) {
      if constexpr (kSplit == 2) {
        w[r].add(shared.parts[stage][warp ^ 1][r], lane);
      } else {
        w[r] = {};
#pragma unroll
        for (int i = 0; i < kSplit; ++i) w[r].add(shared.parts[stage][warp - turn() + i][r], lane);
      }
    }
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

  // Sends off this warp's i-th chunk.
  __device__ __forceinline__ void put(Place place, const Tiles& x, int i) const {
    if (lane == 0) i == 0 ? bulk_wait_read<0>() : bulk_wait_read<1>();
    __syncwarp();
#pragma unroll
    for (int k = 0; k < kChunkTiles; ++k) x[k].store(shared.outbox[warp][i % 2], k, lane);
    fence_proxy_async();
    __syncwarp();
    if (lane != 0) return;
    box_store(rows, place.matrix, place.row, column_of(kSplit * i + turn()),
              shared.outbox[warp][i % 2]);
    bulk_commit();
  }

  // Applies one panel. If `fresh`, its newest chunk of X is waiting in the inbox.
  template <class Callback>
  __device__ __forceinline__ void apply(Tiles (&x)[kOwnChunks], Place place, int stage, int panel,
                                        bool fresh, Callback inbox_free) const {
    const int own_newest = newest_chunk(panel) - turn();
    const Across across(shared.panels[stage][turn()], lane);
    const Down down(shared.panels[stage][turn()], lane);
    Sums w = {};
#pragma unroll
    for (int i = 0; i < kOwnChunks; ++i) {
      if (kSplit * i == own_newest && fresh)
#pragma unroll
        for (int k = 0; k < kChunkTiles; ++k) x[i][k].load(shared.inbox[warp], k, lane);
      if (kSplit * i < own_newest + !kStaircase) project<false>(w, x[i], across, kSplit * i);
      else if (kStaircase && kSplit * i == own_newest) project<kStaircase>(w, x[i], across, kSplit * i);
    }
    inbox_free();
    if constexpr (kSplit > 1) share(w, stage);
    Weights weights;
    weigh(weights, w, shared.factors[stage]);
#pragma unroll
    for (int i = 0; i < kOwnChunks; ++i) {
      if (kSplit * i < own_newest + !kStaircase) update<false>(x[i], weights, down, kSplit * i);
      else if (kStaircase && kSplit * i == own_newest) update<kStaircase>(x[i], weights, down, kSplit * i);
      if (panel == panels() - 1 && kSplit * i <= own_newest) put(place, x[i], i);
    }
  }

  __device__ __forceinline__ void run() const {
    Place place = locate(blockIdx.x);
    if (threadIdx.x == 0)
      for (int panel = 0; panel < 2; ++panel) order_panel(panel, place.matrix, panel);
    order_rows(place, turn());
    prefetch(place);
    unsigned step = 0, deliveries = 0;
    for (unsigned strip = blockIdx.x + gridDim.x; place.matrix < batch; strip += gridDim.x) {
      const Place next = locate(strip);
      Tiles x[kOwnChunks];
      for (int panel = 0; panel < panels(); ++panel, ++step) {
        const int stage = step % 2, newest = newest_chunk(panel);
        const bool fresh = panel * kPanel % kChunk == 0 && newest % kSplit == turn();
        if (panel == panels() - 1) prefetch(next);
        shared.ring.enter(step);
        if (fresh) mbarrier_wait(&shared.delivered[warp], deliveries++ % 2);
        const auto reorder = [&] {
          const bool more = newest + kSplit < chunks();
          if (fresh) order_rows(more ? place : next, more ? newest + kSplit : turn());
        };
        if (place.row < m) apply(x, place, stage, panel, fresh, reorder);
        else reorder();

        shared.ring.leave(step, [&](int) {
          const bool more = panel + 2 < panels();
          order_panel(stage, more ? place.matrix : next.matrix, panel + 2 - (more ? 0 : panels()));
        });
      }
      place = next;
    }
    bulk_wait<0>();
  }
};

// m must leave at least two panels, and a chunk for each warp of a group.
template <class Plan>
__global__ void __launch_bounds__(32 * Plan::kWarps)
    apply_panels_kernel(const __grid_constant__ BoxMap rows, const __grid_constant__ BoxMap reflectors,
                        const typename Plan::Factor* factors, int batch, int m) {
  auto& shared = box_smem<typename Plan::Shared>();
  if (threadIdx.x < Plan::kWarps) mbarrier_init(&shared.delivered[threadIdx.x], 1);
  shared.ring.init();
  const int warp = uniform_warp();
  StripWarp<Plan>{shared, rows, reflectors, factors, batch, m, warp, int(threadIdx.x % 32)}.run();
}
