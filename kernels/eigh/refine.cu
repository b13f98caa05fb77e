// Iterative refinement after Ogita and Aishima (2018), for the matrices that need it.
//
// fp16 leaves a residual of a few roundings of |A|_2 in each eigenvector. That is small beside
// |A|_1 for a dense matrix, but not for a sparse or nearly diagonal one. `screen` estimates the
// residual from the spectrum. Where it is too large, a pass improves the eigenvector rows X:
//   E = X X' - I,   R = X A - L X,   K = R X',   g_ij = l_j - l_i,
//   C_ij = -f K_ij - (1 - f g_ij) E_ij / 2,   f = g_ij / (g_ij^2 + d^2),
//   X <- X + (C + C (C - E) / 2) X,   l_i <- l_i + K_ii,   and sorts.
// Any odd f gives C + C' = -E, which makes the new rows orthonormal to second order.
//
// The damping d spares close pairs, whose rotations would be large, and leaves (1 - f g) K of the
// residual. That is small enough after one pass unless the spectrum has tight bands. Then passes go
// on with less damping until it is, and a closing one with the first damping restores
// orthogonality. In a large matrix, rotations that are small in each row can still add up over a
// cluster. So it gets one more pass, to polish, with so much damping that it hardly rotates.
//
// All this is one cooperative launch, which ends after the screen if no matrix is chosen. Operands
// are fp16; A has two planes, so that R is the residual of the fp32 matrix.
#include <cfloat>

#include "../common/grid.cuh"
#include "sorted_place.cuh"
#include "tile_product.cuh"

namespace {

// A unit vector's residual has two independent parts. Their 1-norms are at most about sqrt(n) times
// these multiples of the root mean square of the eigenvalues (from the reduction) and of their
// distances from its own (from the later stages). They are measured on structured matrices, the
// worst known, whose first part grows with the number of times that the reduction rounds them.
constexpr float kReductionError = 1.25e-3f, kVectorError = 7e-4f, kMeasuredOrder = 512;
constexpr float kSteepOrder = 2048;  // Beyond this, that part was seen to grow faster still.
// A matrix with few large eigenvalues may have equal rows, whose rounding errors add up instead of
// cancelling. Then it is at most about n times this multiple of the largest over the effective
// rank.
constexpr float kCoherentError = 5.7e-4f;
// Each panel may round a large diagonal entry the same way. The entries are below 1, and have been
// seen to drift by nearly n times this.
constexpr float kDriftError = 1.4e-6f;
// Squared norms of a row of C: one that leaves the rows orthonormal, and one that allows less
// damping.
constexpr float kSmallRotation = 2e-3f, kModerateRotation = 0.1f;
constexpr float kDamping = 1.0f / 128;  // Of the largest eigenvalue, before it is halved.
constexpr int kMaxHalvings = 5, kMaxPasses = 16, kClosing = -1, kPolishing = -2;
constexpr int kPolishedOrder = 1280;
constexpr float kPolishingDamping = 1.0f / 8;
constexpr float kResidualScale = 256;  // Over the largest eigenvalue; keeps R clear of underflow.
constexpr float kSumUnit = 1 << 20;    // Integer sums have the same bits in any order.
constexpr int kWarps = TileMultiplier::kWarps, kThreads = 32 * kWarps;

struct Operands {
  BoxMap rows, spare, first, second, planes;
};

struct Batch {
  const float *a, *scale, *shift, *norm;
  float *values, *result;
  __half *rows, *spare, *first, *second, *planes;
  int *passes, *halvings;  // For each matrix: how many it gets; the next one's, or its kind.
  // For each row, (count, m): its Rayleigh quotient, its place by that, its squared residual after
  // the pass over what is allowed, and the squared norm of its row of C. The last two in kSumUnit.
  float* quotients;
  int* places;
  unsigned *leftovers, *rotations;
  int count, n, m;
  float limit;

  __device__ float value(int64_t matrix, int i) const { return i < n ? values[matrix * n + i] : 0; }
  // A residual with this 2-norm is within the limit. A poor bound on |A|_1 only costs time.
  __device__ float allowed(int matrix) const {
    return limit * sqrtf(n) * FLT_EPSILON * norm[matrix];
  }
  __device__ float largest_value(int matrix) const {
    return fmaxf(-value(matrix, 0), value(matrix, n - 1));
  }
};

// By one warp.
__device__ __forceinline__ void screen(const Batch& batch, int matrix) {
  const int n = batch.n;
  const float lowest = batch.value(matrix, 0), highest = batch.value(matrix, n - 1);
  const float allowed = batch.scale[matrix] != 0 ? batch.allowed(matrix) : FLT_MAX;
  float sum = 0, squares = 0;
#pragma unroll 16
  for (int i = threadIdx.x % 32; i < n; i += 32) {
    const float value = batch.values[int64_t(matrix) * n + i];
    sum += value, squares += value * value;
  }
  const float mean = warp_sum(sum) / n, mean_square = warp_sum(squares) / n;
  const float reach = fmaxf(mean - lowest, highest - mean);
  const float distance = sqrtf(fmaxf(reach * reach + mean_square - mean * mean, 0.0f));
  const float growth = sqrtf(fmaxf(n / kMeasuredOrder, 1.0f)) * fmaxf(n / kSteepOrder, 1.0f);
  const float reduction = kReductionError * growth * sqrtf(mean_square);
  const float largest = fmaxf(-lowest, highest), rank = n * mean_square / (largest * largest);
  const float coherent = kCoherentError * sqrtf(n) * largest / rank;
  if (threadIdx.x % 32 != 0) return;
  const float independent = hypotf(reduction, kVectorError * distance);
  batch.passes[matrix] = fmaxf(fmaxf(independent, coherent), kDriftError * n) > allowed;
  batch.halvings[matrix] = 0;
}

// The steps of a pass, each for one tile.
struct Refiner {
  static constexpr Use kTransposed = Use::kRightTransposed;
  const Operands& maps;
  const Batch& batch;
  TileMultiplier multiplier;
  int pass;

  // Deals the tiles of the matrices in this pass to the grid's blocks, and waits for all of them.
  // Returns false at once if there are none.
  template <class Visit>
  __device__ __forceinline__ bool for_all_tiles(Visit visit) const {
    const int across = ceil_div(batch.m, kTile), lane = threadIdx.x % 32;
    bool any = false;
#pragma unroll 4
    for (int matrix = threadIdx.x; matrix < batch.count; matrix += kThreads)
      any |= batch.passes[matrix] > pass;
    if (!__syncthreads_or(any)) return false;
    int tile = blockIdx.x;
    for (int base = 0; base < batch.count; base += 32) {
      const bool live = base + lane < batch.count && batch.passes[base + lane] > pass;
      for (unsigned chosen = __ballot_sync(kFullWarp, live); chosen; chosen &= chosen - 1) {
        for (; tile < across * across; tile += gridDim.x)
          visit(Tile{base + __ffs(chosen) - 1, tile / across * kTile, tile % across * kTile});
        tile -= across * across;
      }
    }
    fence_proxy_async_all();
    grid_sync();
    return true;
  }

  __device__ int64_t row_index(Tile tile, int row) const {
    return int64_t(tile.matrix) * batch.m + row;
  }

  // planes = scale (A - shift I), from the tile of the lower triangle that is or mirrors this one.
  __device__ __forceinline__ void split_matrix(Tile tile) const {
    const int n = batch.n, m = batch.m, top = max(tile.top, tile.left),
              left = min(tile.top, tile.left);
    const float scale = batch.scale[tile.matrix], shift = batch.shift[tile.matrix];
    const float* a = batch.a + int64_t(tile.matrix) * n * n;
    auto& square = multiplier.shared.square;
    __syncthreads();
#pragma unroll 16
    for (int i = threadIdx.x; i < kTile * kTile; i += kThreads) {
      const int row = top + i / kTile, column = left + i % kTile;
      const bool stored = row < n && column <= row;
      cp_async_zfill<4>(&square[i / kTile][i % kTile],
                        a + (stored ? int64_t(row) * n + column : 0), 4 * stored);
    }
    cp_async_wait_all();
    __syncthreads();
    for (int i = 0; i < TileMultiplier::kOwnRows; ++i) {
      const int row = tile.top + multiplier.own_row(i), first = tile.left + multiplier.own_column();
      if (row >= m || first >= m) break;
      const Quad entries = Quad::of([&](int j) {
        const float entry = square[max(row, first + j) - top][min(row, first + j) - left];
        return scale * (row == first + j && row < n ? entry - shift : entry);
      });
      __half* high = batch.planes + (int64_t(tile.matrix) * 2 * m + row) * m + first;
      entries.store(high);
      Quad::of([&](int j) {
        return entries.at[j] - round_to_half(entries.at[j]);
      }).store(high + int64_t(m) * m);
    }
  }

  // X = the previous pass's result.
  __device__ __forceinline__ void round_result(Tile tile) const {
    for (int i = 0; i < TileMultiplier::kOwnRows; ++i) {
      const int row = tile.top + multiplier.own_row(i);
      if (row >= batch.m || tile.left + multiplier.own_column() >= batch.m) break;
      const int64_t at = multiplier.offset(tile, row);
      Quad(*reinterpret_cast<const Quad*>(batch.result + at)).store(batch.rows + at);
    }
  }

  // Each lane loads something for one of its warp's rows, and of_row hands it to the others.
  __device__ int row_of_lane(Tile tile) const {
    return min(tile.top + multiplier.own_row(threadIdx.x % TileMultiplier::kOwnRows), batch.m - 1);
  }
  template <class T>
  __device__ static T of_row(T loaded, int row) {
    return __shfl_sync(kFullWarp, loaded, row % kTile / kWarps);
  }

  // first = R, second = -E / 2.
  __device__ __forceinline__ void measure(Tile tile) {
    const float weight = kResidualScale / batch.largest_value(tile.matrix);
    const float values = batch.value(tile.matrix, row_of_lane(tile));
    const int64_t own = row_index(tile, row_of_lane(tile));
    if (tile.left == 0) batch.leftovers[own] = batch.rotations[own] = 0;
    multiplier.multiply<kTransposed>(tile, maps.rows, maps.planes, 2);
    multiplier.for_rows(tile, batch.rows, [&](int row, int64_t at, Quad image, Quad x) {
      const float value = of_row(values, row);
      if (at < 0) return;
      Quad::of([&](int j) {
        return weight * (image.at[j] - value * x.at[j]);
      }).store(batch.first + at);
    });
    multiplier.multiply<kTransposed>(tile, maps.rows, maps.rows);
    multiplier.for_rows(tile, nullptr, [&](int row, int64_t at, Quad gram, Quad) {
      const int diagonal = row - tile.left - multiplier.own_column();
      if (at < 0) return;
      Quad::of([&](int j) { return ((j == diagonal) - gram.at[j]) / 2; }).store(batch.second + at);
    });
  }

  // second = C, spare = (C - E) / 2.
  __device__ __forceinline__ void rotate(Tile tile) {
    multiplier.multiply<kTransposed>(tile, maps.first, maps.rows);
    const float largest = batch.largest_value(tile.matrix);
    const int halvings = batch.halvings[tile.matrix];
    const float damping =
        largest * (halvings == kPolishing ? kPolishingDamping : kDamping / (1 << max(halvings, 0)));
    const float weight = damping * damping / batch.allowed(tile.matrix);
    const int column = tile.left + multiplier.own_column();
    const float values = batch.value(tile.matrix, row_of_lane(tile));
    const Quad others = Quad::of([&](int j) { return batch.value(tile.matrix, column + j); });
    multiplier.for_rows(tile, batch.second, [&](int row, int64_t at, Quad k, Quad overlap) {
      const float value = of_row(values, row);
      float leftover = 0, rotation = 0;
      const Quad c = Quad::of([&](int j) {
        const float gap = others.at[j] - value, coupling = k.at[j] * (largest / kResidualScale);
        const float inverse = __fdividef(1.0f, gap * gap + damping * damping);
        const float entry = overlap.at[j] - gap * inverse * (coupling + gap * overlap.at[j]);
        const float left = weight * inverse * coupling;
        if (row == column + j)
          batch.quotients[row_index(tile, row)] = value + coupling;
        else
          leftover += left * left, rotation += entry * entry;
        return entry;
      });
      const auto add = [&](unsigned* sums, float part) {
        const unsigned sum = fminf(warp_sum(part), 2.0f) * kSumUnit;
        if (threadIdx.x % 32 == 0) atomicAdd(sums + row_index(tile, row), sum);
      };
      add(batch.leftovers, leftover), add(batch.rotations, rotation);
      if (at < 0) return;
      c.store(batch.second + at);
      Quad::of([&](int j) { return c.at[j] / 2 + overlap.at[j]; }).store(batch.spare + at);
    });
  }

  // first = C + C (C - E) / 2. The tiles of a row also share the sorting of its eigenvalues.
  __device__ __forceinline__ void complete(Tile tile) {
    multiplier.multiply<Use::kRight>(tile, maps.second, maps.spare);
    multiplier.for_rows(tile, batch.second, [&](int, int64_t at, Quad square, Quad c) {
      if (at >= 0) Quad::of([&](int j) { return c.at[j] + square.at[j]; }).store(batch.first + at);
    });
    const int n = batch.n, step = kWarps * ceil_div(batch.m, kTile);
    const float* quotients = batch.quotients + row_index(tile, 0);
    for (int row = tile.top + tile.left / kTile * kWarps + threadIdx.x / 32;
         row < min(tile.top + kTile, batch.m); row += step) {
      const int place = row < n ? sorted_place<32>(quotients, n, row) : row;
      if (threadIdx.x % 32 == 0) {
        batch.places[row_index(tile, row)] = place;
        if (row < n) batch.values[int64_t(tile.matrix) * n + place] = quotients[row];
      }
    }
  }

  // result = X + first X, in order. The first tile also decides on another pass.
  __device__ __forceinline__ void apply(Tile tile) {
    const int places = batch.places[row_index(tile, row_of_lane(tile))];
    multiplier.multiply<Use::kRight>(tile, maps.first, maps.rows);
    multiplier.for_rows(tile, batch.rows, [&](int row, int64_t at, Quad change, Quad x) {
      float* result = batch.result + multiplier.offset(tile, of_row(places, row));
      if (at >= 0) Quad::of([&](int j) { return x.at[j] + change.at[j]; }).store(result);
    });
    if (tile.top == 0 && tile.left == 0) plan_next_pass(tile);
  }

  __device__ __forceinline__ void plan_next_pass(Tile tile) const {
    unsigned leftover = 0, rotation = 0;
    for (int row = threadIdx.x; row < batch.n; row += kThreads) {
      leftover = max(leftover, batch.leftovers[row_index(tile, row)]);
      rotation = max(rotation, batch.rotations[row_index(tile, row)]);
    }
    const bool converged = __syncthreads_and(leftover <= kSumUnit);
    const bool small = __syncthreads_and(rotation <= kSmallRotation * kSumUnit);
    const bool moderate = __syncthreads_and(rotation <= kModerateRotation * kSumUnit);
    int& halvings = batch.halvings[tile.matrix];
    if (threadIdx.x != 0 || halvings == kPolishing) return;
    const bool closed = halvings == kClosing || (pass == 0 && converged && small);
    if (closed && batch.n < kPolishedOrder) return;
    // Other blocks may be reading this; either value puts the matrix in the present pass.
    batch.passes[tile.matrix] = pass + 2;
    if (closed) halvings = kPolishing;
    else if (converged || pass + 2 == kMaxPasses) halvings = kClosing;
    else halvings = min(halvings + moderate, kMaxHalvings);
  }
};

__global__ void __launch_bounds__(kThreads, 2)
    refine_kernel(const __grid_constant__ Operands maps, const __grid_constant__ Batch batch) {
  auto& shared = box_smem<TileMultiplier::Shared>();
  shared.ring.init();
  for (int matrix = threadIdx.x / 32 * gridDim.x + blockIdx.x; matrix < batch.count;
       matrix += kWarps * gridDim.x)
    screen(batch, matrix);
  grid_sync();

  Refiner refiner{maps, batch, {shared, batch.m, 0}, 0};
  const auto prepare = [&](Tile tile) {
    refiner.pass == 0 ? refiner.split_matrix(tile) : refiner.round_result(tile);
  };
  for (; refiner.for_all_tiles(prepare); ++refiner.pass) {
    refiner.for_all_tiles([&](Tile tile) { refiner.measure(tile); });
    refiner.for_all_tiles([&](Tile tile) { refiner.rotate(tile); });
    refiner.for_all_tiles([&](Tile tile) { refiner.complete(tile); });
    refiner.for_all_tiles([&](Tile tile) { refiner.apply(tile); });
  }
}

}  // namespace

// Sets passes (count) and, where that is not zero, values (count, n) and result (count, m, m).
// Overwrites rows and spare (count, m, m), squares (4, count, m, m) and lists (5, count, m).
extern "C" int refine_eigenpairs(const float* a, const float* scale, const float* shift,
                                 const float* norm, float* values, float* result, int* passes,
                                 __half* rows, __half* spare, __half* squares, int* lists,
                                 int count, int n, int m, float limit) {
  const int64_t list = int64_t(count) * m, square = list * m;
  Batch batch{a, scale, shift, norm, values, result, rows, spare};
  batch.first = squares, batch.second = squares + square, batch.planes = squares + 2 * square;
  batch.passes = passes, batch.halvings = lists;
  batch.quotients = reinterpret_cast<float*>(lists + list), batch.places = lists + 2 * list;
  batch.leftovers = reinterpret_cast<unsigned*>(lists + 3 * list);
  batch.rotations = batch.leftovers + list;
  batch.count = count, batch.n = n, batch.m = m, batch.limit = limit;
  Operands maps;
  constexpr int kRows = TileMultiplier::kDepth;
  if (int status = describe_boxes(maps.rows, rows, count, m, kRows)) return status;
  if (int status = describe_boxes(maps.spare, spare, count, m, kRows)) return status;
  if (int status = describe_boxes(maps.first, batch.first, count, m, kRows)) return status;
  if (int status = describe_boxes(maps.second, batch.second, count, m, kRows)) return status;
  if (int status = describe_boxes(maps.planes, batch.planes, 2 * count, m, kRows)) return status;
  LaunchConfig config{1, kThreads, sizeof(TileMultiplier::Shared) + kBoxAlignment, 1, true};
  static const int resident = resident_blocks(refine_kernel, config);
  config.grid = resident;
  return launch(refine_kernel, config, maps, batch);
}
