// Loads one box, shows it as it lies in shared memory, and stores it in the next matrix.
#include "../../kernels/common/copy.cuh"
#include "../../kernels/common/launch.cuh"
#include "../../kernels/common/sync.cuh"
#include "../../kernels/common/tensor_copy.cuh"

constexpr int kRows = 16, kBytes = kRows * kBoxRowBytes;

__global__ void move_box_kernel(const __grid_constant__ BoxMap map, float* seen, int row,
                                int column) {
  __shared__ uint64_t landed;
  char* box = dynamic_smem<char>();
  box += -smem_address(box) % kBoxAlignment;
  mbarrier_init(&landed, 1);
  mbarrier_init_fence();
  box_prefetch_l2(map, 0, row, column);
  mbarrier_arrive_expect_tx(&landed, kBytes);
  box_load(box, map, 0, row, column, &landed);
  mbarrier_wait(&landed, 0);
  for (int i = 0; i < kBytes / 4; ++i)
    seen[i] = *reinterpret_cast<float*>(box + box_offset(i / 32, i % 32 * 4));
  box_store(map, 1, row, column, box);
  bulk_commit();
  bulk_wait<0>();
}

extern "C" int move_box(float* matrices, float* seen, int m, int row, int column) {
  BoxMap map;
  if (int status = describe_boxes(map, matrices, 2, m, kRows)) return status;
  return launch(move_box_kernel, {1, 1, kBytes + kBoxAlignment}, map, seen, row, column);
}
