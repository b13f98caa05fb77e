// The trailing matrix of the blocked reduction: the whole square, in fp16 tiles of 16 x 16.
//
// Tiles count from the matrix's last row and column, so that what is left is the leading corner.
// A warp owns whole rows of tiles, and a lane only ever touches its own tensor-core fragment of
// each, so the matrix needs no synchronisation. The columns that live longest are in registers, the
// next in shared memory, and any others in global memory, where L2 holds them.
#pragma once
#include <type_traits>

#include "../common/fp16.cuh"
#include "../common/launch.cuh"
#include "../common/mma.cuh"

constexpr int kTile = 16, kWarps = 8;
constexpr int kPanelTileBytes = kTile * kTile * 4;  // One (v, w) pair a row and step.

struct alignas(16) Tile {
  uint32_t words[4];
};

// A tile of the scaled symmetric matrix, by its first row and column, from the lower triangle.
__device__ __forceinline__ Tile pack_tile(const float* a, int n, bool paired, float scale, int top,
                                          int left) {
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  uint32_t lower[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int r = max(top, left) + g + i % 2 * 8, c = min(top, left) + 2 * t + i / 2 * 8;
    float2 pair = make_float2(0.0f, 0.0f);
    if (r < n && c <= r) {
      if (paired) pair = *reinterpret_cast<const float2*>(a + r * n + c);
      else pair = make_float2(a[r * n + c], a[r * n + min(c + 1, r)]);
    }
    lower[i] = pack_half2(scale * pair.x, scale * pair.y);
  }
  Tile tile;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int below = top + g + i % 2 * 8 - (left + 2 * t + i / 2 * 8);
    const uint32_t keep = below > 0 ? 0xffffffffu : below == 0 ? 0xffffu : 0u;
    tile.words[i] = (lower[i] & keep) | (movmatrix(lower[i % 2 * 2 + i / 2]) & ~keep);
  }
  return tile;
}

// Lanes 8q to 8q + 7 supply columns 2q and 2q + 1 of a product's right operand. Masking the others
// lets one register carry four different operands, whose results are later summed over a quad.
__device__ __forceinline__ uint32_t operand_part(uint32_t word, int q) {
  return threadIdx.x % 32 / 8 == q ? word : 0u;
}

template <int kRows, int kRegisterColumns>
struct TileRows {
  Tile held[kRows][kRegisterColumns];
  Tile* near;     // This lane's first tile in shared memory.
  Tile* far;      // And in global memory, which has room for every column.
  int far_pitch;  // Between this warp's rows there.
  int near_end;   // The first column that is not on chip.

  template <bool kFar>
  __device__ __forceinline__ Tile& stored(int row, int column) const {
    if constexpr (kFar) return far[row * far_pitch + column * 32];
    else return near[((column - kRegisterColumns) * kRows + row) * kWarps * 32];
  }

  // Brings on chip the columns below `end` that belong there.
  __device__ __forceinline__ void load(int rows, int end, bool near_too) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
#pragma unroll
      for (int j = 0; j < kRegisterColumns; ++j)
        held[row][j] = row < rows && j < end ? stored<true>(row, j) : Tile{};
      if (row >= rows || !near_too) continue;
#pragma unroll 4
      for (int j = kRegisterColumns; j < min(end, near_end); ++j)
        stored<false>(row, j) = stored<true>(row, j);
    }
  }

  // Calls visit(row, column, tile) for every tile that is left.
  template <class Visit>
  __device__ __forceinline__ void for_each(int rows, int end, Visit visit) const {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (row >= rows) break;
#pragma unroll
      for (int j = 0; j < kRegisterColumns; ++j)
        if (j < end) visit(row, j, held[row][j]);
      for (int j = kRegisterColumns; j < end; ++j)
        visit(row, j, j < near_end ? stored<false>(row, j) : stored<true>(row, j));
    }
  }

  // Adds the first kLive rows times the operand, which `operand` addresses for ldmatrix.
  template <int kLive>
  __device__ __forceinline__ void multiply(float (&sums)[kRows][4], uint32_t operand,
                                           int end, bool registers_first) const {
    constexpr int kChains = kLive > 2 ? 1 : 4 / kLive;  // Independent sums hide the mma latency.
    float parts[kLive][kChains][4] = {};
    uint32_t b[2] = {};
    const auto add = [&](int row, int q, const Tile& tile) {
      mma_m16n8k16(parts[row][q % kChains], tile.words, operand_part(b[0], q),
                   operand_part(b[1], q));
    };

    const auto from_registers = [&] {
      uint32_t next[2];
      ldmatrix(next, operand);
#pragma unroll
      for (int j = 0; j < kRegisterColumns; j += 4) {
        if (j >= end) break;
        b[0] = next[0], b[1] = next[1];
        if (j + 4 < kRegisterColumns) ldmatrix(next, operand + (j + 4) * kTile * 2);
#pragma unroll
        for (int q = 0; q < 4 && j + q < kRegisterColumns; ++q)
#pragma unroll
          for (int row = 0; row < kLive; ++row) add(row, q, held[row][j + q]);
      }
    };
    const auto from_memory = [&](auto is_far, int j, int stop) {
      constexpr bool kFar = decltype(is_far)::value;
#pragma unroll(kLive == 1 ? 2 : 1)
      for (; j + 4 <= stop; j += 4) {
        ldmatrix(b, operand + j * kTile * 2);
#pragma unroll
        for (int q = 0; q < 4; ++q)
#pragma unroll
          for (int row = 0; row < kLive; ++row) add(row, q, Tile(stored<kFar>(row, j + q)));
      }
      if (j >= stop) return;
      ldmatrix(b, operand + j * kTile * 2);
      if (j + threadIdx.x % 32 / 8 >= stop) b[0] = b[1] = 0;
#pragma unroll
      for (int q = 0; q < 3; ++q) {
        if (kLive > 2 && j + q >= stop) break;
#pragma unroll
        for (int row = 0; row < kLive; ++row)
          add(row, q, Tile(stored<kFar>(row, min(j + q, stop - 1))));
      }
    };

    // The two warps of a scheduler take the tiers in opposite order, so that one keeps the tensor
    // core busy while the other waits for memory.
    if (registers_first) from_registers();
    if (end > kRegisterColumns) {
      from_memory(std::false_type{}, kRegisterColumns, min(end, near_end));
      from_memory(std::true_type{}, near_end, end);
    }
    if (!registers_first) from_registers();

#pragma unroll
    for (int row = 0; row < kLive; ++row)
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        sums[row][i] = parts[row][0][i];
#pragma unroll
        for (int chain = 1; chain < kChains; ++chain) sums[row][i] += parts[row][chain][i];
      }
  }

  // Adds left times right^T to the columns [begin, end) of the first kLive rows. `right` addresses,
  // for ldmatrix, the panel's tile for column `begin`. Registers are updated whole or not at all.
  template <int kLive>
  __device__ __forceinline__ void update(const Tile (&left)[kRows][2], uint32_t right, int begin,
                                         int end) {
    constexpr int kBatch = kLive > 2 ? 1 : 4 / kLive;
    Tile b[2];
    const auto load_right = [&](int column) {
      ldmatrix(b[0].words, right + (column - begin) * kPanelTileBytes);
      ldmatrix(b[1].words, right + (column - begin) * kPanelTileBytes + kPanelTileBytes / 2);
    };
    const auto add = [&](int row, Tile& tile) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float2 top = unpack_half2(tile.words[2 * half]);
        const float2 bottom = unpack_half2(tile.words[2 * half + 1]);
        float c[4] = {top.x, top.y, bottom.x, bottom.y};
#pragma unroll
        for (int k = 0; k < 2; ++k)
          mma_m16n8k16(c, left[row][k].words, b[k].words[2 * half], b[k].words[2 * half + 1]);
        tile.words[2 * half] = pack_half2(c[0], c[1]);
        tile.words[2 * half + 1] = pack_half2(c[2], c[3]);
      }
    };

    if (begin == 0) {
#pragma unroll
      for (int j = 0; j < kRegisterColumns; ++j) {
        if (j % kBatch == 0 && j >= end) break;
        load_right(min(j, end - 1));  // What lies past the end only has to stay finite.
#pragma unroll
        for (int row = 0; row < kLive; ++row) add(row, held[row][j]);
      }
    }
    const auto in_memory = [&](auto is_far, int first, int stop) {
      constexpr bool kFar = decltype(is_far)::value;
#pragma unroll 1
      for (int j = first; j < stop; j += kBatch) {
        Tile tiles[kBatch][kLive];
#pragma unroll
        for (int q = 0; q < kBatch; ++q)
#pragma unroll
          for (int row = 0; row < kLive; ++row)
            tiles[q][row] = stored<kFar>(row, min(j + q, stop - 1));
#pragma unroll
        for (int q = 0; q < kBatch; ++q) {
          load_right(min(j + q, stop - 1));
#pragma unroll
          for (int row = 0; row < kLive; ++row) add(row, tiles[q][row]);
        }
#pragma unroll
        for (int q = 0; q < kBatch; ++q)
#pragma unroll
          for (int row = 0; row < kLive; ++row)
            if (j + q < stop) stored<kFar>(row, j + q) = tiles[q][row];
      }
    };
    in_memory(std::false_type{}, max(begin, kRegisterColumns), min(end, near_end));
    in_memory(std::true_type{}, max(begin, near_end), end);
  }
};
