// The blocked reduction of a matrix too large for the card to hold on chip.
//
// The method is that of reduce_blocked.cuh, but the matrix stays in global memory, and reading it
// sets the pace. So a step reads one triangle alone, with every SM, and has two grid barriers.
#pragma once
#include "../common/grid.cuh"
#include "carver.cuh"
#include "far_matrix.cuh"
#include "far_vector.cuh"
#include "reduce_range.cuh"

namespace far {

// Reduces one matrix from its first row on, and leaves the whole square of size_left tiles.
__global__ void __launch_bounds__(kThreads, 1)
    reduce_far_kernel(const __grid_constant__ Work work, const float* scale,
                      Reduction<__half> batch, int matrix, int size_left) {
  if (scale[matrix] == 0.0f) return;
  const Reduction<__half> out = batch.of(matrix);
  Progress now{work.all_tiles};
  const Rows rows{work, now, out, int(threadIdx.x % 32)};
  rows.start();
  while (now.size > size_left) {
    grid_sync();
#pragma unroll 1
    for (; now.step < kTile; ++now.step) {
      const float own_sums = rows.sum();
      for_squares(work, now.size, now.step % 2, [&](Square square) { square.multiply(now); });
      work.sums.post(own_sums);
      grid_sync();

      const float sums = work.sums.collect();
      const Reflector h = make_reflector<__half>(__shfl_sync(kFullWarp, sums, 31),
                                                 __shfl_sync(kFullWarp, sums, 30));
      work.dots.post(rows.reflect(h, sums));
      grid_sync();

      const float dots = work.dots.collect();
      now.closing = close_step(h, __shfl_sync(kFullWarp, dots, 0), __shfl_sync(kFullWarp, dots, 1));
      rows.record(h.beta);
    }
    grid_sync();
    --now.size, now.step = 0;
    for_squares(work, now.size, false,
                [&](Square square) { square.update(now.size == size_left); });
  }
  rows.hand_over();
}

// Points `work` into `scratch`, and returns how many bytes of it that takes.
inline int64_t lay_out(Work& work, void* scratch) {
  Carver carver{scratch};
  carver.take(work.states, work.places()), carver.take(work.diagonal, work.places());
  carver.take(work.products, work.places() / kSquarePlaces * work.places());
  carver.take(work.sums.board, sm_count()), carver.take(work.dots.board, sm_count());
  return carver.bytes;
}

inline int64_t scratch_bytes(int n) {
  Work work{};
  work.all_tiles = ceil_div(n, kTile);
  return lay_out(work, nullptr);
}

// Takes whole matrices down to size_left tiles, a multiple of 4, one after the other.
inline int reduce_to(BlockedRange& range, Reduction<__half> out, void* scratch, int size_left) {
  if (range.size <= size_left) return 0;
  Work work{range.tiles, reinterpret_cast<PanelRow*>(range.panels)};
  work.all_tiles = range.size;
  lay_out(work, scratch);
  const LaunchConfig config{dim3(sm_count()), dim3(kThreads), 0, 1, true};
  for (int matrix = 0; matrix < range.batch; ++matrix, work.tiles = work.tile(work.side(), 0))
    if (int status = launch(reduce_far_kernel, config, work, range.scale, out, matrix, size_left))
      return status;
  range.size = size_left;
  return 0;
}

}  // namespace far
