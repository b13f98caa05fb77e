// Unblocked Householder reduction in fp32, with the whole square matrix in registers.
//
// kSide x kSide threads own one matrix cyclically, kOwn x kOwn entries each: a block, or for a side
// of 32 a cluster of four. Places count from the matrix's last row, so that what is left is always
// the leading corner, and each size of that corner has its own unrolled loop.
//
// A step makes one pass over the registers, which applies the previous reflector and multiplies by
// x, and one exchange, of that product and the head's column. Every thread then works out w and the
// next x for its own rows and columns.
#include <initializer_list>

#include "../common/launch.cuh"
#include "../common/scatter.cuh"
#include "../common/sync.cuh"
#include "reduce_step.cuh"

namespace {

struct UnblockedRange {
  const float* source;  // Lower triangles, (batch, size, size).
  const float* scale;   // Zero for a matrix that is not to be reduced.
  float* rest;          // Receives what is left, (batch, size_left, size_left).
  int first_step, size, size_left;
};

template <int kSide, int kOwn>
struct UnblockedReducer {
  static constexpr int kCluster = kSide == 32 ? 4 : 1;
  static constexpr int kThreads = kSide * kSide / kCluster, kAllWarps = kSide * kSide / 32;
  static constexpr int kPitch =
      12;  // Floats between threads' parts of a vector; no bank conflicts.
  static_assert(kOwn <= kSide && kOwn <= kPitch);

  struct alignas(16) Mail {
    float product[kSide * kPitch], column[kSide * kPitch], dots[round_up(kAllWarps, 4)];
  };
  struct Shared {
    Mail mail[2];  // By the parity of the step, as a thread may be one step ahead of another.
    uint64_t arrived[2];
  };
  // A thread's parts of the vectors, for its rows or for its columns.
  struct Side {
    float v[kOwn], w[kOwn], x[kOwn];
  };

  Shared& shared;
  Reduction<float> out;
  int row, column, last_step, steps_done = 0;
  float a[kOwn][kOwn];
  Side rows, columns;
  // A thread also stores the results for one place.
  float diagonal = 0.0f, off_diagonal = 0.0f, *v_out;

  __device__ __forceinline__ UnblockedReducer(Shared& shared, Reduction<float> out, int thread,
                                              int last_step)
      : shared(shared),
        out(out),
        row(thread / kSide),
        column(thread % kSide),
        last_step(last_step) {}

  __device__ __forceinline__ int place() const { return kSide * row + column; }

  template <class Value>
  __device__ __forceinline__ void post(Value* place, Value value) {
    if constexpr (kCluster == 1) {
      *place = value;
    } else {
#pragma unroll
      for (int peer = 0; peer < kCluster; ++peer)
        st_async(peer_address(place, peer), value,
                 peer_address(&shared.arrived[steps_done % 2], peer));
    }
  }

  __device__ __forceinline__ void await_mail(int bytes) {
    if constexpr (kCluster == 1) {
      __syncthreads();
    } else {
      uint64_t* arrived = &shared.arrived[steps_done % 2];
      if (threadIdx.x == 0) mbarrier_arrive_expect_tx(arrived, bytes);
      mbarrier_wait(arrived, steps_done / 2 % 2);
    }
  }

  __device__ __forceinline__ void apply_reflector(int i, int j) {
    a[i][j] = fmaf(-rows.w[i], columns.v[j], fmaf(-rows.v[i], columns.w[j], a[i][j]));
  }

  // What a step's scalars make of p = A x and the head's column c.
  struct Weights {
    float w_of_p, w_of_c, w_of_v, x_of_v, x_of_w;
  };

  template <int kLive>
  __device__ __forceinline__ void advance(Side& side, int own, int head, const Mail& mail,
                                          const Reflector& h, const Weights& weights) {
#pragma unroll
    for (int quad = 0; quad < kLive; quad += 4) {
      const float4 p4 = *reinterpret_cast<const float4*>(mail.product + own * kPitch + quad);
      const float4 c4 = *reinterpret_cast<const float4*>(mail.column + own * kPitch + quad);
      const float p[] = {p4.x, p4.y, p4.z, p4.w}, c[] = {c4.x, c4.y, c4.z, c4.w};
#pragma unroll
      for (int i = quad; i < quad + 4 && i < kLive; ++i) {
        side.v[i] = i == kLive - 1 && own == head ? h.head : h.scale * side.x[i];
        side.w[i] = fmaf(weights.w_of_v, side.v[i],
                         fmaf(weights.w_of_c, c[i - quad], weights.w_of_p * p[i - quad]));
        side.x[i] = fmaf(weights.x_of_w, side.w[i], fmaf(weights.x_of_v, side.v[i], c[i - quad]));
      }
    }
  }

  // The step whose head is at place kSide * (kLive - 1) + head. Nothing before the exchange waits
  // for the norm: v.Av follows from x.Ax and the heads of p and c.
  template <int kLive>
  __device__ __forceinline__ void step(int head) {
    constexpr int kLast = kLive - 1;
    const int lane = threadIdx.x % 32, this_step = last_step - kSide * kLast - head;
    Mail& mail = shared.mail[steps_done % 2];

    const float alpha = __shfl_sync(kFullWarp, columns.x[kLast], head, kSide);
    if (column >= head) columns.x[kLast] = 0.0f;
    if (row >= head) rows.x[kLast] = 0.0f;
    float tail_squared = 0.0f, dot = 0.0f, product[kLive] = {};
#pragma unroll
    for (int j = 0; j < kLive; ++j) tail_squared = fmaf(columns.x[j], columns.x[j], tail_squared);
    const Reflector h = make_reflector<float>(alpha, warp_sum<kSide>(tail_squared));
#pragma unroll
    for (int i = 0; i < kLive; ++i) {
#pragma unroll
      for (int j = 0; j < kLive; ++j) {
        apply_reflector(i, j);
        product[i] = fmaf(a[i][j], columns.x[j], product[i]);
      }
      dot = fmaf(rows.x[i], product[i], dot);
    }

    dot = warp_sum(dot);
    scatter_sums<kSide, kLive>(product, lane);
#pragma unroll
    for (int j = 0; j < kLive; j += 4) {
      const auto entry = [&](int k) { return a[kLast][k < kLast ? k : kLast]; };
      if (row == head)
        post(reinterpret_cast<float4*>(mail.column + column * kPitch + j),
             make_float4(entry(j), entry(j + 1), entry(j + 2), entry(j + 3)));
    }
    if (column < kLive) post(mail.product + row * kPitch + column, product[0]);
    if (lane == 0) post(mail.dots + row * kSide / 32, dot);
    await_mail(4 * (kSide * (kLive + round_up(kLive, 4)) + kAllWarps));

    const float p_head = mail.product[head * kPitch + kLast];
    const float c_head = mail.column[head * kPitch + kLast];
    if constexpr (kAllWarps == 2) {
      dot = mail.dots[0] + mail.dots[1];
    } else {
#pragma unroll
      for (int i = 0; i < kAllWarps; i += 4) {
        const float4 part = *reinterpret_cast<const float4*>(mail.dots + i);
        dot = (i ? dot + (part.x + part.y) : part.x + part.y) + (part.z + part.w);
      }
    }
    const float y_head = fmaf(h.scale, p_head, h.head * c_head);
    const float v_dot_y = fmaf(h.scale, h.scale * dot, h.head * fmaf(h.scale, p_head, y_head));
    const float w_of_v = -0.5f * h.tau * h.tau * v_dot_y;
    const Weights weights{h.tau * h.scale, h.tau * h.head, w_of_v,
                          -fmaf(w_of_v, h.head, h.tau * y_head), -h.head};
    advance<kLive>(columns, column, head, mail, h, weights);
    advance<kLive>(rows, row, head, mail, h, weights);

    // Row j of the threads has part j of v to store. With == the compiler would index by row.
    float part = columns.v[0];
#pragma unroll
    for (int j = 1; j < kLive; ++j) part = row >= j ? columns.v[j] : part;
    const int below = kSide * kLast + head - place();
    if (this_step > 0 && below >= 0) *v_out = part;
    v_out += out.m;
    if (below == 0) diagonal = fmaf(2.0f * h.head, weights.x_of_v, c_head), off_diagonal = h.beta;
    ++steps_done;
  }

  template <int kLive>
  __device__ __forceinline__ void run(int size, int size_left) {
    const int first = kSide * (kLive - 1), end = max(size_left - first, 0);
#pragma unroll 1
    for (int head = min(size - first, kSide) - 1; head >= end; --head) step<kLive>(head);
    if constexpr (kLive > 1) run<kLive - 1>(size, size_left);
  }

  __device__ __forceinline__ void load(const float* source, int size, float scale) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const int r = size - 1 - kSide * i - row, c = size - 1 - kSide * i - column;
      rows.v[i] = rows.w[i] = columns.v[i] = columns.w[i] = 0.0f;
      rows.x[i] = r < 0 ? 0.0f : out.x(last_step - kSide * i - row);
      columns.x[i] = c < 0 ? 0.0f : out.x(last_step - kSide * i - column);
#pragma unroll
      for (int j = 0; j < kOwn; ++j) {
        const int k = size - 1 - kSide * j - column;
        const bool is_lower = j > i || (j == i && column >= row);
        const int low = is_lower ? k : r, high = is_lower ? r : k;
        a[i][j] = low < 0 ? 0.0f : scale * source[unsigned(high * size + low)];
      }
    }
    v_out = out.reflectors + (last_step - size) * out.m + last_step - place();
  }

  __device__ __forceinline__ void store_results(int size, int size_left) const {
    const int step = last_step - place();
    if (place() < size_left || place() >= size) return;
    out.d(step) = diagonal;
    if (step > 0) out.e(step - 1) = off_diagonal;
  }

  __device__ __forceinline__ void store_rest(float* rest, int size) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const int r = size - 1 - kSide * i - row;
      if (r >= 0 && column == 0) out.x(last_step - kSide * i - row) = rows.x[i];
#pragma unroll
      for (int j = i; j < kOwn; ++j) {
        const int c = size - 1 - kSide * j - column;
        apply_reflector(i, j);
        if (min(r, c) >= 0) rest[r * size + c] = a[i][j];
      }
    }
  }
};

template <int kSide, int kOwn, int kResident>
__global__ void __launch_bounds__(UnblockedReducer<kSide, kOwn>::kThreads, kResident)
    reduce_unblocked_kernel(UnblockedRange range, Reduction<float> out) {
  using Reducer = UnblockedReducer<kSide, kOwn>;
  __shared__ typename Reducer::Shared shared;
  const int64_t matrix = blockIdx.x / Reducer::kCluster;
  const float scale = range.scale[matrix];
  if (scale == 0.0f) return;

  const int thread = blockIdx.x % Reducer::kCluster * Reducer::kThreads + threadIdx.x;
  Reducer reducer(shared, out.of(matrix), thread, range.first_step + range.size - 1);
  reducer.load(range.source + matrix * range.size * range.size, range.size,
               range.first_step == 0 ? scale : 1.0f);
  if constexpr (Reducer::kCluster > 1) {
    if (threadIdx.x < 2) mbarrier_init(&shared.arrived[threadIdx.x], 1);
    mbarrier_init_fence();
    cluster_sync();
  }
  reducer.template run<kOwn>(range.size, range.size_left);
  reducer.store_results(range.size, range.size_left);
  if (range.size_left)
    reducer.store_rest(range.rest + matrix * range.size_left * range.size_left, range.size_left);
  if constexpr (Reducer::kCluster > 1) cluster_sync();
}

// Launches for ever smaller sizes, each of which takes over the matrix in global memory.
struct Relay {
  int batch;
  UnblockedRange range;
  Reduction<float> out;
  int status;

  template <int kSide, int kOwn, int kResident>
  void reduce_to(int size_left) {
    using Reducer = UnblockedReducer<kSide, kOwn>;
    if (status || range.size <= size_left) return;
    range.size_left = size_left;
    const LaunchConfig config{dim3(batch * Reducer::kCluster), dim3(Reducer::kThreads), 0,
                              Reducer::kCluster};
    status = launch(reduce_unblocked_kernel<kSide, kOwn, kResident>, config, range, out);
    range.first_step += range.size - size_left, range.size = size_left, range.source = range.rest;
    range.rest += int64_t(batch) * size_left * size_left;
  }
};

// The orders at which one launch may leave a matrix to the next.
constexpr int kLarge = 192, kMedium = 128, kSmall = 64;

}  // namespace

extern "C" int unblocked_scratch_floats(int64_t* count, int n) {
  *count = 0;
  for (int order : {kLarge, kMedium, kSmall}) *count += order < n ? order * order : 0;
  return 0;
}

// For n up to 224. `scratch` has unblocked_scratch_floats for each matrix.
extern "C" int reduce_unblocked(const float* source, const float* scale, float* scratch,
                                float* vectors, float* reflectors, int batch, int n, int m) {
  if (n > 224) return cudaErrorInvalidValue;
  Relay relay{batch, {source, scale, scratch, 0, n}, {vectors, reflectors, m, int64_t(batch) * m}};
  // Smaller groups of threads leave room for more matrices, which pays once these must queue.
  const bool crowded = batch > sm_count();
  relay.reduce_to<32, 7, 2>(kLarge);
  if (relay.range.size > kMedium) relay.reduce_to<16, 12, 1>(crowded ? kMedium : 0);
  if (relay.range.size > kSmall) relay.reduce_to<16, 8, 2>(batch > 2 * sm_count() ? kSmall : 0);
  relay.reduce_to<8, 8, 8>(0);
  return relay.status;
}
