// CPU twin of kernels/common/poll.cuh. Memory is sequentially consistent here.
#pragma once

template <class T>
T load_relaxed(const T* pointer) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8 || sizeof(T) == 16);
  emu::require_aligned(pointer, sizeof(T), "a polling load");
  const T value = *pointer;
  uint64_t words[2] = {};
  memcpy(words, &value, sizeof value);
  emu::poll(pointer, words[0] + 31 * words[1]);
  return value;
}

template <class T>
void store_relaxed(T* pointer, T value) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8 || sizeof(T) == 16);
  emu::require_aligned(pointer, sizeof(T), "a publishing store");
  *pointer = value;
  emu::published();
}

template <class T> T load_acquire(const T* pointer) { return load_relaxed(pointer); }
template <class T> void store_release(T* pointer, T value) { store_relaxed(pointer, value); }
inline void add_release(int* counter, int value) { atomicAdd(counter, value); }
inline void fence_acq_rel() { __threadfence(); }
