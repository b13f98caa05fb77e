// CPU twin of kernels/common/tensor_copy.cuh: a box moves as one bulk copy for each 16-byte piece.
#pragma once

struct BoxMap {
  char* matrices;
  int batch, m, box_rows, entry_bytes;

  // Calls visit(shared address, global address or null) for each piece.
  template <class Visit>
  void for_pieces(Smem box, int matrix, int row, int column, Visit visit) const {
    if (box.address % kBoxAlignment) emu::fail("a box must start at a multiple of 1024 bytes");
    const int64_t pitch = m * entry_bytes;
    for (int r = row; r < row + box_rows; ++r)
      for (int byte = 0; byte < kBoxRowBytes; byte += 16) {
        const int across = column * entry_bytes + byte;
        const bool inside = unsigned(matrix) < unsigned(batch) && unsigned(r) < unsigned(m) &&
                            across >= 0 && across < pitch;
        visit(box.address + box_offset(r - row, byte),
              inside ? matrices + (int64_t(matrix) * m + r) * pitch + across : nullptr);
      }
  }
};

template <class T>
int describe_boxes(BoxMap& map, const T* matrices, int batch, int m, int box_rows) {
  map = {reinterpret_cast<char*>(const_cast<T*>(matrices)), batch, m, box_rows, sizeof(T)};
  return m * sizeof(T) % 16 || box_rows > 256 ? cudaErrorInvalidValue : cudaSuccess;
}

inline void box_load(Smem to, const BoxMap& map, int matrix, int row, int column, Smem barrier) {
  alignas(16) static const char zeros[16] = {};
  map.for_pieces(to, matrix, row, column, [&](uint32_t piece, const char* from) {
    emu::bulk_load(piece, from ? from : zeros, 16, barrier.address);
  });
}

inline void box_store(const BoxMap& map, int matrix, int row, int column, Smem from) {
  if (matrix < 0 || row < 0 || column < 0) emu::fail("a box is stored at a negative corner");
  map.for_pieces(from, matrix, row, column, [](uint32_t piece, char* to) {
    if (to) emu::bulk_store(to, piece, 16);
  });
}

inline void box_prefetch_l2(const BoxMap&, int, int, int) {}
