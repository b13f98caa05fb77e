// Blocked Householder reduction with the matrix on chip, by one block or a cluster.
//
// A panel is 16 steps, whose heads make up one tile. Within it the matrix stays as it is, and
// products are corrected by the panel U, which holds the pairs (v, w) of the steps so far in fp16.
// One tensor-core pass gives both A x and the head's column, as two columns of one operand.
// Sums are in fp32; the matrix is rounded to fp16 once a panel.
//
// Rows of tiles are dealt to the cluster's warps in turn. A step has two exchanges: of x and U^T x
// before the pass, and of v.y after it. In a cluster they are stores to peers counted on mbarriers.
// Each exchange separates the readers of the other's buffers from their next writers.
#include <algorithm>

#include "../common/scatter.cuh"
#include "../common/sync.cuh"
#include "reduce_step.cuh"
#include "reduce_tiles.cuh"

namespace {

constexpr int kMaxCluster = 16;
constexpr int kThreads = kWarps * 32;

struct BlockedRange {
  const float* source;  // Lower triangles, (batch, n, n); null if `tiles` holds the matrices.
  const float* scale;   // Zero for a matrix that is not to be reduced.
  Tile* tiles;          // (batch, all_tiles, all_tiles, 32).
  float* rest;          // Receives what is left in fp32, or is null to leave that in `tiles`.
  int n, all_tiles, size, size_left;  // The last three count tiles.
  int cluster, near_columns;
};

template <int kRows, int kRegisterColumns, bool kClustered>
struct BlockedReducer {
  static constexpr int kOwn = ceil_div(kRows, 2);  // Rows of the matrix that a thread looks after.
  static constexpr int kSenders = kClustered ? kMaxCluster : 1;
  enum { kX, kProducts, kDots, kPanelReady, kPanelRead, kSignals };

  struct alignas(128) Shared {
    uint32_t panel[kRows * kWarps][4][kTile][4];  // [own tile][step / 4][row][step % 4]
    uint4 window[kClustered ? kRegisterColumns * kPanelTileBytes / 16 : 1];  // Peers' panels.
    float warp_products[kWarps][2 * kTile];  // Parts of U^T x.
    float block_products[kSenders][2 * kTile];
    uint32_t head_pairs[kTile];
    int dots[kSenders * kWarps];
    float y_head;
    uint32_t token;
    uint64_t signals[kSignals];
  };
  // After these come x and the head's unit vector, set apart by 16 bytes to share no bank.
  static __host__ __device__ int vector_bytes(int size) { return (size + 8) * kTile * 2 + 16; }
  static __host__ __device__ int fixed_bytes(int size) {
    return round_up(int(sizeof(Shared)) + 2 * vector_bytes(size), 128);
  }

  Shared& shared;
  __half *x_shared, *unit;
  Reduction<__half> out;
  int cluster, rank, warp, lane;
  int all_tiles, size;  // Tiles at first, and now.
  float dot_scale, dot_unit;
  TileRows<kRows, kRegisterColumns> tiles;
  float x[kOwn];

  __device__ __forceinline__ int tile_of(int row) const {
    return (row * kWarps + warp) * cluster + rank;
  }
  __device__ __forceinline__ int own_tiles() const { return (size - rank + cluster - 1) / cluster; }
  __device__ __forceinline__ int live_rows() const {
    return (own_tiles() - warp + kWarps - 1) / kWarps;
  }
  // A thread's i-th row of the matrix, as scatter_sums deals them.
  __device__ __forceinline__ int row_of(int i) const { return 2 * i + lane % 4 / 2; }
  __device__ __forceinline__ int in_tile() const { return lane / 4 + lane % 2 * 8; }
  __device__ __forceinline__ int index_of(int i) const {
    return (all_tiles - 1 - tile_of(row_of(i))) * kTile + in_tile();
  }
  __device__ __forceinline__ uint32_t& pair(int i, int step) const {
    return shared.panel[row_of(i) * kWarps + warp][step / 4][in_tile()][step % 4];
  }
  __device__ __forceinline__ uint32_t panel_address(int row, bool transposed) const {
    const int line = transposed ? lane % 8 + lane / 16 * 8 + lane / 8 % 2 * 16 : lane;
    return smem_address(shared.panel[row * kWarps + warp]) + line * 16;
  }

  template <class Value>
  __device__ __forceinline__ void post(int peer, void* place, Value value, int signal) {
    st_async(peer_address(place, peer), value, peer_address(&shared.signals[signal], peer));
  }
  __device__ __forceinline__ void expect(int signal, int bytes) {
    if (threadIdx.x == kThreads - 1) mbarrier_arrive_expect_tx(&shared.signals[signal], bytes);
  }

  // Warps with different numbers of live rows meet from different copies of the code.
  static __device__ __forceinline__ void sync_warps() { barrier_sync(1, kThreads); }

  template <int kLive = kRows, class Work>
  static __device__ __forceinline__ void with_constant(int live, Work work) {
    if (live == kLive) work(std::integral_constant<int, kLive>{});
    else if constexpr (kLive > 1) with_constant<kLive - 1>(live, work);
  }

  // Gives everyone the tail of x and this warp's part of U^T x. The step's own pair in U holds x
  // meanwhile, so the same product gives the tail's norm; the head travels in the place of w.
  template <int kLive>
  __device__ __forceinline__ void publish_x(int step, int head) {
#pragma unroll
    for (int i = 0; 2 * i < kLive; ++i) {
      if (row_of(i) >= kLive) continue;
      const int below = index_of(i) - head;
      const uint32_t word = pack_half2(below > 0 ? x[i] : 0.0f, below == 0 ? x[i] : 0.0f);
      pair(i, step) = word;
      x_shared[tile_of(row_of(i)) * kTile + in_tile()] = __low2half(as_half2(word));
      x[i] = unpack_half2(word).x;
    }
    __syncwarp();
    if constexpr (kClustered) {
      const int peer = lane / 2;
#pragma unroll
      for (int row = 0; row < kLive; ++row) {
        uint4* piece = reinterpret_cast<uint4*>(x_shared + tile_of(row) * kTile) + lane % 2;
        if (peer < cluster && peer != rank) post(peer, piece, *piece, kX);
      }
    }
    float products[2][2][4] = {};
    uint32_t b[kLive][2];
#pragma unroll
    for (int row = 0; row < kLive; ++row)
      ldmatrix(b[row], x_shared + tile_of(row) * kTile + lane / 8 % 2 * 8);
    const auto add_half = [&](int k) {
#pragma unroll
      for (int row = 0; row < kLive; ++row) {
        Tile u;
        ldmatrix_trans(u.words, panel_address(row, true) + k * kPanelTileBytes / 2);
        mma_m16n8k16(products[k][row % 2], u.words, b[row]);
      }
    };
    if (step < kTile / 2) add_half(0);
    else add_half(0), add_half(1);
    const auto total = [&](int k, int i) { return products[k][0][i] + products[k][1][i]; };
    const float low = lane % 2 ? total(0, 2) : total(0, 0), high = lane % 2 ? total(1, 2) : total(1, 0);
    shared.warp_products[warp][lane % 4 * 8 + lane / 4] = lane % 4 < 2 ? low : high;
  }

  // Sends this block's sum of U^T x to every block, and the head's row of U if it is here.
  __device__ __forceinline__ void relay_products(int step, bool has_head, int head_tile) {
    if (warp >= cluster) return;
    float4 sum = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
#pragma unroll
    for (int from = 0; from < kWarps; ++from) {
      const float4 part = reinterpret_cast<float4*>(shared.warp_products[from])[lane % 8];
      sum.x += part.x, sum.y += part.y, sum.z += part.z, sum.w += part.w;
    }
    void* place = shared.block_products[rank] + lane % 8 * 4;
    if (lane % 16 >= 8) {
      sum = *reinterpret_cast<float4*>(shared.panel[head_tile][lane % 4][step]);
      place = shared.head_pairs + lane % 4 * 4;
    }
    const int peer = warp + lane / 16 * kWarps;
    if (peer < cluster && lane % 16 < (has_head ? 12 : 8)) post(peer, place, sum, kProducts);
  }

  // Returns v.y, and leaves y_head in shared memory. Integers add up in one instruction a warp.
  __device__ __forceinline__ float exchange_dot(int step, float dot, float y_head, bool has_head) {
    const int part = __reduce_add_sync(kFullWarp, __float2int_rn(dot * dot_scale));
    int total;
    if constexpr (kClustered) {
      if (has_head) y_head = __shfl_sync(kFullWarp, y_head, head_lane(step));
      if (lane < cluster) {
        post(lane, &shared.dots[rank * kWarps + warp], part, kDots);
        if (has_head) post(lane, &shared.y_head, y_head, kDots);
      }
      mbarrier_wait(&shared.signals[kDots], step % 2);
      const int4 parts = reinterpret_cast<int4*>(shared.dots)[lane];
      total = __reduce_add_sync(kFullWarp, unsigned(parts.x) + parts.y + parts.z + parts.w);
    } else {
      if (lane == 0) shared.dots[warp] = part;
      if (has_head && lane == head_lane(step)) shared.y_head = y_head;
      sync_warps();
      const uint4 *parts = reinterpret_cast<uint4*>(shared.dots), a = parts[0], b = parts[1];
      total = a.x + a.y + a.z + a.w + b.x + b.y + b.z + b.w;
    }
    return float(total) * dot_unit;
  }

  int head_tile, head_rank;  // The head is in this own tile of that block.
  __device__ __forceinline__ int head_lane(int step) const {
    return step % 8 * 4 + step / 8 + head_tile / kWarps % 2 * 2;
  }

  template <int kLive>
  __device__ __forceinline__ void run_step(int step, int x_bytes) {
    const int head = (all_tiles - size) * kTile + step;
    const bool has_head = rank == head_rank && warp == head_tile % kWarps;
    if constexpr (kClustered) {
      expect(kX, x_bytes);
      expect(kProducts, (cluster * 2 + 1) * kTile * 4);
      expect(kDots, (cluster * kWarps + 1) * 4);
    }
    if constexpr (kLive > 0) publish_x<kLive>(step, head);
    else shared.warp_products[warp][lane] = 0.0f;
    if (threadIdx.x >= kThreads - 2 * kTile)
      unit[(size - 1) * kTile + lane] = __float2half_rn(lane == step ? 1.0f : 0.0f);
    sync_warps();
    if constexpr (kClustered) {
      relay_products(step, rank == head_rank, head_tile);
      mbarrier_wait(&shared.signals[kX], step % 2);
    }

    float sums[kRows][4] = {};
    if constexpr (kLive > 0) {
      const __half* operand = (lane % 2 ? unit : x_shared) + lane % 8 / 2 * kTile + lane / 8 % 2 * 8;
      tiles.template multiply<kLive>(sums, Smem(operand).address, size, warp < kWarps / 2);
    }

    // A lane fetches one pair of the correction's operand: of U^T x, or of the head's row of U.
    if constexpr (kClustered) mbarrier_wait(&shared.signals[kProducts], step % 2);
    const int own_pair = lane / 8 * 4 + lane % 4;
    const auto head_pair = [&](int k) {
      return kClustered ? shared.head_pairs[k] : shared.panel[head_tile][k / 4][step][k % 4];
    };
    float2 product = make_float2(0.0f, 0.0f);
    const auto add_products = [&](const float (*parts)[2 * kTile], int count) {
#pragma unroll
      for (int from = 0; from < count; ++from) {
        const float2 part = reinterpret_cast<const float2*>(parts[from])[own_pair];
        product.x += part.x, product.y += part.y;
      }
    };
    if constexpr (kClustered) {
      add_products(shared.block_products, 4);
      if (cluster > 4) add_products(shared.block_products + 4, 4);
      if (cluster > 8) add_products(shared.block_products + 8, 8);
    } else {
      add_products(shared.warp_products, kWarps);
    }
    const float2 row_pair = unpack_half2(head_pair(own_pair));
    const Reflector h = make_reflector<__half>(
        unpack_half2(head_pair(step)).y,
        __shfl_sync(kFullWarp, product.x, step / 4 * 8 + step % 4));

    float y[2 * kRows] = {}, column[2 * kRows] = {}, v[kOwn] = {}, dot = 0.0f, y_head = 0.0f;
    if constexpr (kLive > 0) {
      const uint32_t b = own_pair >= step ? 0u
                         : lane / 4 % 2 ? pack_half2(-row_pair.y, -row_pair.x)
                                        : pack_half2(-h.scale * product.y, -h.scale * product.x);
#pragma unroll
      for (int row = 0; row < kLive; ++row) sums[row][0] *= h.scale, sums[row][2] *= h.scale;
      const auto correct_half = [&](int k) {
#pragma unroll
        for (int row = 0; row < kLive; ++row) {
          Tile u;
          ldmatrix(u.words, panel_address(row, false) + k * kPanelTileBytes / 2);
          mma_m16n8k16(sums[row], u.words, operand_part(b, 2 * k), operand_part(b, 2 * k + 1));
        }
      };
      if (step <= kTile / 2) correct_half(0);
      else correct_half(0), correct_half(1);

#pragma unroll
      for (int i = 0; i < 2 * kLive; ++i) {
        column[i] = sums[i / 2][i % 2 * 2 + 1];
        y[i] = fmaf(h.head, column[i], sums[i / 2][i % 2 * 2]);
      }
      scatter_sums<4, 2 * kLive>(y, lane);
      scatter_sums<4, 2 * kLive>(column, lane);
#pragma unroll
      for (int i = 0; 2 * i < kLive; ++i) {
        if (row_of(i) < kLive) v[i] = index_of(i) == head ? h.head : h.scale * x[i];
        dot = fmaf(v[i], y[i], dot);
      }
      y_head = y[(kLive - 1) / 2];
    }
    const float shift = 0.5f * h.tau * h.tau * exchange_dot(step, dot, y_head, has_head);

    const float w_head = fmaf(-shift, h.head, h.tau * shared.y_head);
#pragma unroll
    for (int i = 0; 2 * i < kLive; ++i) {
      if (row_of(i) >= kLive) continue;
      const int below = index_of(i) - head;
      const float w = below < 0 ? 0.0f : fmaf(-shift, v[i], h.tau * y[i]);
      x[i] = fmaf(-h.head, w, fmaf(-w_head, v[i], column[i]));
      pair(i, step) = pack_half2(v[i], w);
      out.store_v(head, index_of(i), v[i]);
      if (below == 0) out.store_scalars(head, x[i], h);
    }
  }

  __device__ __forceinline__ void signal_all(int signal) {
    expect(signal, cluster * 4);
    if (threadIdx.x < cluster) post(threadIdx.x, &shared.token, 0u, signal);
  }

  // A -= V W^T + W V^T. A cluster fetches its peers' parts of the panel a window at a time.
  __device__ __forceinline__ void apply_panel(int parity) {
    __syncthreads();
    if constexpr (kClustered) signal_all(kPanelReady);
    const int live = live_rows();
    Tile left[kRows][2];
#pragma unroll
    for (int row = 0; row < kRows; ++row)
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        ldmatrix(left[row][k].words, panel_address(row, false) + k * kPanelTileBytes / 2);
#pragma unroll
        for (uint32_t& word : left[row][k].words) word = __byte_perm(word, 0, 0x1032) ^ 0x80008000u;
      }
    const auto update = [&](const void* panel, int begin, int end) {
      const uint32_t right = smem_address(panel) + (lane % 8 + lane / 16 * 8 + lane / 8 % 2 * 16) * 16;
      with_constant(live, [&](auto rows) {
        tiles.template update<decltype(rows)::value>(left, right, begin, end);
      });
    };
    if constexpr (kClustered) {
      constexpr int kPieces = kPanelTileBytes / 16, kTogether = kThreads / kPieces;
      mbarrier_wait_cluster(&shared.signals[kPanelReady], parity);
      for (int begin = 0; begin < size; begin += kRegisterColumns) {
        const int end = min(begin + kRegisterColumns, size), piece = threadIdx.x % kPieces;
        if (begin > 0) __syncthreads();
#pragma unroll 5
        for (int j = begin + threadIdx.x / kPieces; j < end; j += kTogether) {
          uint4* own = reinterpret_cast<uint4*>(shared.panel[j / cluster]) + piece;
          shared.window[(j - begin) * kPieces + piece] = *peer_smem(own, j % cluster);
        }
        __syncthreads();
        if (end == size) signal_all(kPanelRead);
        update(shared.window, begin, end);
      }
      mbarrier_wait(&shared.signals[kPanelRead], parity);
    } else {
      update(shared.panel, 0, size);
      __syncthreads();
    }
  }

  __device__ __forceinline__ void run(int size_left) {
    for (int parity = 0; size > size_left; parity ^= 1) {
      head_tile = (size - 1) / cluster, head_rank = (size - 1) % cluster;
      const int x_bytes = (size - own_tiles()) * kTile * 2;
      const auto run_panel = [&](auto rows) {
#pragma unroll 1
        for (int step = 0; step < kTile; ++step) run_step<decltype(rows)::value>(step, x_bytes);
      };
      if (live_rows() == 0) run_panel(std::integral_constant<int, 0>{});
      else with_constant(live_rows(), run_panel);
      --size;
      apply_panel(parity);
    }
  }

  __device__ __forceinline__ void load(const float* source, int n, float scale) {
    const int live = live_rows();
    if (source) {
      const bool paired = n % 2 == 0 && reinterpret_cast<uintptr_t>(source) % 8 == 0;
      for (int row = 0; row < live; ++row) {
        const int top = (all_tiles - 1 - tile_of(row)) * kTile;
#pragma unroll 1
        for (int first = 0; first < size; first += 8) {
          Tile packed[8];
#pragma unroll
          for (int q = 0; q < 8; ++q)
            packed[q] = pack_tile(source, n, paired, scale, top, max(size - 1 - first - q, 0) * kTile);
#pragma unroll
          for (int q = 0; q < 8; ++q) {
            const int j = first + q;
            if (j >= size) break;
            if (j >= kRegisterColumns && j < tiles.near_end) tiles.template stored<false>(row, j) = packed[q];
            else tiles.template stored<true>(row, j) = packed[q];
          }
        }
      }
    }
    tiles.load(live, size, !source);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) x[i] = row_of(i) < live ? out.x(index_of(i)) : 0.0f;
  }

  __device__ __forceinline__ void store(float* rest) {
    const int live = live_rows();
#pragma unroll
    for (int i = 0; i < kOwn; ++i)
      if (row_of(i) < live) out.x(index_of(i)) = x[i];
    tiles.for_each(live, size, [&](int row, int column, Tile tile) {
      tiles.template stored<true>(row, column) = tile;
    });
    if (!rest) return;
    for (int row = 0; row < live; ++row)
#pragma unroll 4
      for (int column = tile_of(row); column < size; ++column) {
        const Tile tile = tiles.template stored<true>(row, column);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int r = (size - 1 - tile_of(row)) * kTile + lane / 4 + i % 2 * 8;
          const int c = (size - 1 - column) * kTile + lane % 4 * 2 + i / 2 * 8;
          *reinterpret_cast<float2*>(rest + r * size * kTile + c) = unpack_half2(tile.words[i]);
        }
      }
  }
};

template <int kRows, int kRegisterColumns, bool kClustered, int kResident>
__global__ void __launch_bounds__(kThreads, kResident)
    reduce_blocked_kernel(BlockedRange range, Reduction<__half> out) {
  using Reducer = BlockedReducer<kRows, kRegisterColumns, kClustered>;
  using Shared = typename Reducer::Shared;
  const int cluster = kClustered ? range.cluster : 1, rank = blockIdx.x % cluster;
  const int64_t matrix = blockIdx.x / cluster;
  const float scale = range.scale[matrix];
  if (scale == 0.0f) return;

  char* memory = dynamic_smem<char>();
  const int fixed_bytes = Reducer::fixed_bytes(range.size);
  for (int i = threadIdx.x; i < fixed_bytes / 16; i += kThreads)
    reinterpret_cast<uint4*>(memory)[i] = make_uint4(0, 0, 0, 0);
  __syncthreads();
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  char* vectors = memory + sizeof(Shared);
  // The shuffle tells the compiler that branches on the warp's index do not diverge.
  const int warp = __shfl_sync(kFullWarp, threadIdx.x / 32, 0);
  const int lane = threadIdx.x % 32, all = range.all_tiles;
  const float dot_scale = float(1 << 28) / range.n;  // |v.y| <= |v|^2 |A| < 4n.
  Reducer reducer{shared, reinterpret_cast<__half*>(vectors),
                  reinterpret_cast<__half*>(vectors + Reducer::vector_bytes(range.size)),
                  out.of(matrix), cluster, rank, warp, lane, all, range.size,
                  dot_scale, 1.0f / dot_scale};
  reducer.tiles.near = reinterpret_cast<Tile*>(memory + fixed_bytes) + threadIdx.x;
  reducer.tiles.far = range.tiles + (matrix * all + reducer.tile_of(0)) * all * 32 + lane;
  reducer.tiles.far_pitch = kWarps * cluster * all * 32;
  reducer.tiles.near_end = kRegisterColumns + range.near_columns;

  if constexpr (kClustered) {
    if (threadIdx.x < Reducer::kSignals) mbarrier_init(&shared.signals[threadIdx.x], 1);
    mbarrier_init_fence();
    cluster_arrive();
  }
  reducer.load(range.source ? range.source + matrix * range.n * range.n : nullptr, range.n, scale);
  if constexpr (kClustered) cluster_wait();
  reducer.run(range.size_left);
  const int rest_rows = range.size_left * kTile;
  reducer.store(range.rest ? range.rest + matrix * rest_rows * rest_rows : nullptr);
}

template <int kRows, int kRegisterColumns, bool kClustered, int kResident = 1>
int launch_blocked(int batch, BlockedRange range, Reduction<__half> out) {
  constexpr int kColumnBytes = kRows * kThreads * sizeof(Tile), kReservedBytes = 1024;
  const int fixed_bytes = BlockedReducer<kRows, kRegisterColumns, kClustered>::fixed_bytes(range.size);
  const int room = (max_smem_bytes() + kReservedBytes) / kResident - kReservedBytes - fixed_bytes;
  range.near_columns = std::clamp(range.size - kRegisterColumns, 0, room / kColumnBytes);
  const LaunchConfig config{dim3(batch * range.cluster), dim3(kThreads),
                            size_t(fixed_bytes + range.near_columns * kColumnBytes),
                            unsigned(range.cluster)};
  return launch(reduce_blocked_kernel<kRows, kRegisterColumns, kClustered, kResident>, config, range, out);
}

}  // namespace

// Reduces `size` tiles to `size_left`, with `cluster` blocks a matrix: one for at most 32 tiles,
// or more for at most 16 tiles each. With `shared_sm`, two blocks of at most 16 tiles share an SM.
extern "C" int reduce_blocked(const float* source, const float* scale, void* tiles, float* rest,
                              float* vectors, void* reflectors, int batch, int n, int m, int size,
                              int size_left, int cluster, bool shared_sm) {
  const BlockedRange range{source, scale, static_cast<Tile*>(tiles), rest, n, ceil_div(n, kTile),
                           size, size_left, cluster};
  const Reduction<__half> out{vectors, static_cast<__half*>(reflectors), m, int64_t(batch) * m};
  const int rows = ceil_div(size, kWarps * cluster);
  if (cluster == 1) {
    if (rows <= 2 && shared_sm) return launch_blocked<2, 8, false, 2>(batch, range, out);
    if (rows <= 3) return launch_blocked<3, 13, false>(batch, range, out);
    if (rows == 4) return launch_blocked<4, 10, false>(batch, range, out);
  } else {
    if (rows == 1) return launch_blocked<1, 40, true>(batch, range, out);
    if (rows == 2) return launch_blocked<2, 20, true>(batch, range, out);
  }
  return cudaErrorInvalidValue;
}
