// 32-bit addresses of shared memory, as PTX takes them.
#pragma once
#include <cstdint>

__device__ __forceinline__ uint32_t smem_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// A wrapper's shared-memory operand: a pointer into this block's memory, or an address from
// smem_address or peer_address, plus any offset in bytes.
struct Smem {
  uint32_t address;
  __device__ __forceinline__ Smem(uint32_t address) : address(address) {}
  __device__ __forceinline__ Smem(const void* pointer) : address(smem_address(pointer)) {}
};
