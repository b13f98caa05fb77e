// Loads and stores of global memory by which running blocks talk to each other, at GPU scope.
//
// T is any type of 4, 8 or 16 bytes, aligned to its size; each access is a single transaction.
// The cheapest exchange is a relaxed store of a word that is its own flag, polled by relaxed loads.
#pragma once
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
namespace poll_detail {

template <int kBytes> struct Bits;
template <> struct Bits<4> { uint32_t x; };
template <> struct Bits<8> { uint64_t x; };
template <> struct Bits<16> { uint64_t x, y; };

#define POPKIT_LOADS(name, op)                                                          \
  __device__ __forceinline__ void name(Bits<4>& v, const void* p) {                     \
    asm volatile(op ".b32 %0, [%1];" : "=r"(v.x) : "l"(p) : "memory");                  \
  }                                                                                     \
  __device__ __forceinline__ void name(Bits<8>& v, const void* p) {                     \
    asm volatile(op ".b64 %0, [%1];" : "=l"(v.x) : "l"(p) : "memory");                  \
  }                                                                                     \
  __device__ __forceinline__ void name(Bits<16>& v, const void* p) {                    \
    asm volatile("{ .reg .b128 v; " op ".b128 v, [%2]; mov.b128 {%0,%1}, v; }"          \
                 : "=l"(v.x), "=l"(v.y) : "l"(p) : "memory");                           \
  }
#define POPKIT_STORES(name, op)                                                         \
  __device__ __forceinline__ void name(void* p, Bits<4> v) {                            \
    asm volatile(op ".b32 [%0], %1;" :: "l"(p), "r"(v.x) : "memory");                   \
  }                                                                                     \
  __device__ __forceinline__ void name(void* p, Bits<8> v) {                            \
    asm volatile(op ".b64 [%0], %1;" :: "l"(p), "l"(v.x) : "memory");                   \
  }                                                                                     \
  __device__ __forceinline__ void name(void* p, Bits<16> v) {                           \
    asm volatile("{ .reg .b128 v; mov.b128 v, {%1,%2}; " op ".b128 [%0], v; }"          \
                 :: "l"(p), "l"(v.x), "l"(v.y) : "memory");                             \
  }
POPKIT_LOADS(relaxed, "ld.relaxed.gpu.global")
POPKIT_LOADS(acquire, "ld.acquire.gpu.global")
POPKIT_STORES(relaxed, "st.relaxed.gpu.global")
POPKIT_STORES(release, "st.release.gpu.global")
#undef POPKIT_LOADS
#undef POPKIT_STORES

template <class To, class From>
__device__ __forceinline__ To recast(const From& from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

}  // namespace poll_detail

template <class T>
__device__ __forceinline__ T load_relaxed(const T* pointer) {
  poll_detail::Bits<sizeof(T)> bits;
  poll_detail::relaxed(bits, pointer);
  return poll_detail::recast<T>(bits);
}

template <class T>
__device__ __forceinline__ T load_acquire(const T* pointer) {
  poll_detail::Bits<sizeof(T)> bits;
  poll_detail::acquire(bits, pointer);
  return poll_detail::recast<T>(bits);
}

template <class T>
__device__ __forceinline__ void store_relaxed(T* pointer, T value) {
  poll_detail::relaxed(pointer, poll_detail::recast<poll_detail::Bits<sizeof(T)>>(value));
}

template <class T>
__device__ __forceinline__ void store_release(T* pointer, T value) {
  poll_detail::release(pointer, poll_detail::recast<poll_detail::Bits<sizeof(T)>>(value));
}

// Adds to a counter, after this thread's earlier writes and those it has seen through a barrier.
__device__ __forceinline__ void add_release(int* counter, int value) {
  asm volatile("red.release.gpu.global.add.s32 [%0], %1;" :: "l"(counter), "r"(value) : "memory");
}

// Lighter than __threadfence, which is sequentially consistent.
__device__ __forceinline__ void fence_acq_rel() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }
#else
#include <twins/poll.h>
#endif
