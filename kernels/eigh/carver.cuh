// Cuts one allocation into arrays. With no memory, it only measures.
#pragma once
#include "../common/launch.cuh"

struct Carver {
  void* memory;
  int64_t bytes = 0;

  template <class T>
  void take(T*& array, int64_t count) {
    array = reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(memory) + bytes);
    bytes += round_up(count * int64_t(sizeof(T)), 256);
  }
};
