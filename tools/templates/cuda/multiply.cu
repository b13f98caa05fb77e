// C = A B^T for each matrix of a batch, row-major, in fp32.
//
// A block owns one square tile of C, and a thread one entry of it. The block walks along k and
// stages a tile of A and one of B in shared memory at each step.
#include <cstdint>

constexpr int kTile = 16;  // try `popkit bench --set kTile=8,16,32`

__global__ void multiply_tiles(const float* a, const float* b, float* c, int m, int n, int k) {
  __shared__ float tile_a[kTile][kTile], tile_b[kTile][kTile + 1];  // + 1 avoids bank conflicts
  const int64_t matrix = blockIdx.x;
  const int x = threadIdx.x, y = threadIdx.y;
  const int row = blockIdx.y * kTile + y, first_column = blockIdx.z * kTile;

  float sum = 0.0f;
  for (int step = 0; step < k; step += kTile) {
    const bool inside = step + x < k;
    const int b_row = first_column + y;
    tile_a[y][x] = inside && row < m ? a[(matrix * m + row) * k + step + x] : 0.0f;
    tile_b[y][x] = inside && b_row < n ? b[(matrix * n + b_row) * k + step + x] : 0.0f;
    __syncthreads();
    for (int i = 0; i < kTile; ++i) sum += tile_a[y][i] * tile_b[x][i];
    __syncthreads();
  }
  if (row < m && first_column + x < n) c[(matrix * m + row) * n + first_column + x] = sum;
}

// Python calls this with tensors for the pointers, and raises if the status is not zero.
extern "C" int multiply(const float* a, const float* b, float* c, int batch, int m, int n, int k) {
  const dim3 grid(batch, (m + kTile - 1) / kTile, (n + kTile - 1) / kTile), block(kTile, kTile);
  multiply_tiles<<<grid, block>>>(a, b, c, m, n, k);
  return cudaGetLastError();
}
