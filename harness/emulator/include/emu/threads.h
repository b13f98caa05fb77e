// CUDA's intrinsics for barriers, warp collectives, atomics and memory access.
#pragma once
#include <type_traits>

#include <emu/core.h>

namespace emu {

template <class T> struct Same {
  using type = T;
};
template <class T> using NotDeduced = typename Same<T>::type;

// Registers 0 and 1 carry a value of up to 8 bytes.
template <class T>
void put_value(const T& value) {
  static_assert(sizeof(T) <= 8, "a warp collective moves at most 8 bytes");
  uint32_t words[2] = {};
  memcpy(words, &value, sizeof value);
  reg(0) = words[0], reg(1) = words[1];
}

template <class T>
T shuffle_from(unsigned mask, T value, unsigned source_lane) {
  put_value(value);
  reg(2) = source_lane;
  collective(shuffle, mask);
  const uint32_t words[2] = {reg(3), reg(4)};
  memcpy(static_cast<void*>(&value), words, sizeof value);
  return value;
}

template <class T, T (*kCombine)(T, T)>
void reduce(Registers& r, unsigned lanes) {
  T total = r[0][__builtin_ctz(lanes)];
  for (unsigned rest = lanes & (lanes - 1); rest; rest &= rest - 1)
    total = kCombine(total, r[0][__builtin_ctz(rest)]);
  for (; lanes; lanes &= lanes - 1) r[0][__builtin_ctz(lanes)] = total;
}

template <class T> T add(T a, T b) {
  if constexpr (std::is_integral_v<T>)
    return std::make_unsigned_t<T>(a) + b;
  else
    return a + b;
}
template <class T> T least(T a, T b) { return b < a ? b : a; }
template <class T> T greatest(T a, T b) { return a < b ? b : a; }
template <class T> T bit_and(T a, T b) { return a & b; }
template <class T> T bit_or(T a, T b) { return a | b; }
template <class T> T bit_xor(T a, T b) { return a ^ b; }

// An integer atomic that changes nothing is how CUDA code polls.
template <class T>
T replace(T* address, T value, bool may_poll = true) {
  const T old = *address;
  *address = value;
  if constexpr (std::is_integral_v<T>) {
    if (old != value)
      published();
    else if (may_poll)
      poll(address, old);
  }
  return old;
}

}  // namespace emu

inline void __syncthreads() { emu::block_sync(false); }
inline int __syncthreads_count(int vote) { return emu::block_sync(vote).yes; }
inline int __syncthreads_or(int vote) { return emu::block_sync(vote).yes != 0; }
inline int __syncthreads_and(int vote) { return emu::block_sync(!vote).yes == 0; }
inline void __syncwarp(unsigned mask = emu::kAllLanes) { emu::collective(emu::converge, mask); }
inline unsigned __activemask() { return emu::active_lanes(); }
inline void __threadfence() { asm volatile("" ::: "memory"); }
inline void __threadfence_block() { __threadfence(); }
inline void __threadfence_system() { __threadfence(); }
inline void __nanosleep(unsigned) { emu::poll(nullptr, 0); }
inline long long clock64() { return emu::ticks(); }
[[noreturn]] inline void __trap() { emu::fail("__trap"); }

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return emu::shuffle_from(mask, value, (emu::self->lane & -width) | (source & (width - 1)));
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
  const unsigned lane = emu::self->lane, source = lane ^ (bits & 31);
  return emu::shuffle_from(mask, value, source <= (lane | (width - 1)) ? source : lane);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned distance, int width = 32) {
  const unsigned lane = emu::self->lane, source = lane + distance % 32;
  return emu::shuffle_from(mask, value, source <= (lane | (width - 1)) ? source : lane);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance, int width = 32) {
  const int lane = emu::self->lane, source = lane - int(distance % 32);
  return emu::shuffle_from(mask, value, source >= (lane & -width) ? source : lane);
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  emu::reg(0) = vote != 0;
  emu::collective(emu::ballot, mask);
  return emu::reg(0);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

template <class T>
unsigned __match_any_sync(unsigned mask, T value) {
  emu::put_value(value);
  emu::collective(emu::match, mask);
  return emu::reg(2);
}
template <class T>
unsigned __match_all_sync(unsigned mask, T value, int* all_equal) {
  *all_equal = __match_any_sync(mask, value) == __ballot_sync(mask, 1);
  return *all_equal ? mask : 0;
}

#define EMU_REDUCE(name, T, combine)                        \
  inline T __reduce_##name##_sync(unsigned mask, T value) { \
    emu::reg(0) = value;                                    \
    emu::collective(emu::reduce<T, emu::combine<T>>, mask); \
    return emu::reg(0);                                     \
  }
EMU_REDUCE(add, int, add)
EMU_REDUCE(add, unsigned, add)
EMU_REDUCE(min, int, least)
EMU_REDUCE(min, unsigned, least)
EMU_REDUCE(max, int, greatest)
EMU_REDUCE(max, unsigned, greatest)
EMU_REDUCE(and, unsigned, bit_and)
EMU_REDUCE(or, unsigned, bit_or)
EMU_REDUCE(xor, unsigned, bit_xor)
#undef EMU_REDUCE

#define EMU_ATOMIC(name, result, may_poll)                                             \
  template <class T> T name(T* p, emu::NotDeduced<T> v) {                              \
    return emu::replace<T>(p, result, may_poll);                                       \
  }                                                                                    \
  template <class T> T name##_block(T* p, emu::NotDeduced<T> v) { return name(p, v); } \
  template <class T> T name##_system(T* p, emu::NotDeduced<T> v) { return name(p, v); }
EMU_ATOMIC(atomicAdd, emu::add(*p, v), true)
EMU_ATOMIC(atomicSub, *p - v, true)
EMU_ATOMIC(atomicExch, v, true)
EMU_ATOMIC(atomicMin, emu::least(*p, v), false)
EMU_ATOMIC(atomicMax, emu::greatest(*p, v), false)
EMU_ATOMIC(atomicAnd, *p& v, false)
EMU_ATOMIC(atomicOr, *p | v, v == 0)
EMU_ATOMIC(atomicXor, *p ^ v, false)
EMU_ATOMIC(atomicInc, *p >= v ? 0 : *p + 1, false)
EMU_ATOMIC(atomicDec, *p == 0 || *p > v ? v : *p - 1, false)
#undef EMU_ATOMIC

template <class T>
T atomicCAS(T* p, emu::NotDeduced<T> expected, emu::NotDeduced<T> value) {
  return emu::replace<T>(p, *p == expected ? value : *p);
}
inline float2 atomicAdd(float2* p, float2 v) {
  return {atomicAdd(&p->x, v.x), atomicAdd(&p->y, v.y)};
}
inline float4 atomicAdd(float4* p, float4 v) {
  return {atomicAdd(&p->x, v.x), atomicAdd(&p->y, v.y), atomicAdd(&p->z, v.z),
          atomicAdd(&p->w, v.w)};
}

#define EMU_LOAD(name) \
  template <class T> T name(const T* p) { return *p; }
#define EMU_STORE(name) \
  template <class T> void name(T* p, emu::NotDeduced<T> v) { *p = v; }
EMU_LOAD(__ldg)
EMU_LOAD(__ldca)
EMU_LOAD(__ldcg)
EMU_LOAD(__ldcs)
EMU_LOAD(__ldlu)
EMU_LOAD(__ldcv)
EMU_STORE(__stwb)
EMU_STORE(__stcg)
EMU_STORE(__stcs)
EMU_STORE(__stwt)
#undef EMU_LOAD
#undef EMU_STORE

inline size_t __cvta_generic_to_shared(const void* pointer) { return emu::smem_address(pointer); }
inline void* __cvta_shared_to_generic(size_t address) { return emu::smem_pointer(address); }
