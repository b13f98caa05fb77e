// Shared memory: poisoned when a block starts and ends, with a red zone round every variable.
//
// A __shared__ variable is compiled as a thread-local one, and the unit's look-up of thread-local
// addresses is linked to ours. So each block gets its own copy, at the same offset in all blocks,
// placed when the launch first touches it. The unit's symbol table supplies the size.
#include <dlfcn.h>
#include <elf.h>

#include <fstream>
#include <iterator>
#include <map>

#include "machine.h"

struct TlsIndex {
  size_t module, offset;
};
extern "C" void* __tls_get_addr(TlsIndex*);

namespace emu {
namespace {

constexpr uint32_t kRedZoneBytes = 1024, kDynamicOffset = kRedZoneBytes;

struct Region {
  uint32_t begin, end;
};
struct Variable {
  uint64_t launch;
  uint32_t offset;
  size_t bytes;
  bool dynamic;
};

std::vector<Region> regions;  // The dynamic memory, then the variables.
std::map<const TlsIndex*, Variable> variables;
std::vector<char*> spare_arenas;
uint64_t launch_number;
size_t static_bytes;

uint32_t used_bytes() { return regions.back().end + kRedZoneBytes; }

Variable read_symbol(const TlsIndex* index) {
  Dl_info unit;
  dladdr(index, &unit);
  std::ifstream file(unit.dli_fname, std::ios::binary);
  const std::string image(std::istreambuf_iterator<char>(file), {});
  if (image.empty()) fail("cannot read %s", unit.dli_fname);
  const auto* header = reinterpret_cast<const Elf64_Ehdr*>(image.data());
  const auto* sections = reinterpret_cast<const Elf64_Shdr*>(&image[header->e_shoff]);
  for (const Elf64_Shdr* table = sections; table < sections + header->e_shnum; ++table) {
    if (table->sh_type != SHT_SYMTAB) continue;
    const auto* symbols = reinterpret_cast<const Elf64_Sym*>(&image[table->sh_offset]);
    for (const Elf64_Sym* s = symbols; s < symbols + table->sh_size / sizeof *s; ++s)
      if (ELF64_ST_TYPE(s->st_info) == STT_TLS && s->st_value == index->offset && s->st_size)
        return {0, 0, s->st_size, s->st_size % kDynamicLength == 0};
  }
  fail("%s has no symbol for a __shared__ variable", unit.dli_fname);
}

void open_region(Block& block, Region region) {
  char* start = block.smem + region.begin;
  ASAN_UNPOISON_MEMORY_REGION(start - kRedZoneBytes, region.end - region.begin + 2 * kRedZoneBytes);
  memset(start - kRedZoneBytes, kPoison, region.end - region.begin + 2 * kRedZoneBytes);
  ASAN_POISON_MEMORY_REGION(start - kRedZoneBytes, kRedZoneBytes);
  ASAN_POISON_MEMORY_REGION(block.smem + region.end, kRedZoneBytes);
}

uint32_t place(size_t bytes) {
  static_bytes += bytes;
  if (static_bytes > kDefaultSmemBytes || static_bytes + launch.smem_bytes > kMaxSmemBytes)
    fail("too much shared memory: %zu bytes static and %zu dynamic", static_bytes,
         launch.smem_bytes);
  const uint32_t begin = (used_bytes() + 2 * kRedZoneBytes - 1) / kRedZoneBytes * kRedZoneBytes;
  if (begin + bytes + kRedZoneBytes > kSmemStride) fail("too many __shared__ variables");
  regions.push_back({begin, uint32_t(begin + bytes)});
  for (auto& cluster : clusters)
    for (Block& block : cluster->blocks) open_region(block, regions.back());
  return begin;
}

bool is_poison(const char* bytes, size_t count) {
  return bytes[0] == char(kPoison) && !memcmp(bytes, bytes + 1, count - 1);
}

}  // namespace

void plan_smem() {
  regions.assign(1, {kDynamicOffset, uint32_t(kDynamicOffset + launch.smem_bytes)});
  ++launch_number, static_bytes = 0;
}

void open_smem(Cluster& cluster) {
  if (spare_arenas.empty()) spare_arenas.push_back(reserve_pages(kMaxCluster * kSmemStride));
  cluster.smem = spare_arenas.back();
  spare_arenas.pop_back();
  for (Block& block : cluster.blocks) {
    block.smem = cluster.smem + block.rank * kSmemStride;
    for (Region region : regions) open_region(block, region);
  }
}

void close_smem(Block& block) {
  ASAN_UNPOISON_MEMORY_REGION(block.smem, used_bytes());
  for (const Region& region : regions)
    if (!is_poison(block.smem + region.begin - kRedZoneBytes, kRedZoneBytes) ||
        !is_poison(block.smem + region.end, kRedZoneBytes))
      abandon(cudaErrorIllegalAddress,
              text("block (%u, %u, %u) wrote outside its %u bytes of %s shared memory", blockIdx.x,
                   blockIdx.y, blockIdx.z, region.end - region.begin,
                   &region == regions.data() ? "dynamic" : "static"));
  if (launch.cluster > 1) memset(block.smem, kPoison, used_bytes());
  ASAN_POISON_MEMORY_REGION(block.smem, used_bytes());
}

void release_smem(Cluster& cluster) { spare_arenas.push_back(cluster.smem); }

char* dynamic_smem() { return my_block().smem + kDynamicOffset; }
char* smem_pointer(uint32_t address) { return my_block().cluster->smem + address; }

uint32_t smem_address(const void* pointer) {
  // Anything else gets an address that no instruction accepts; computing it is no fault yet.
  const size_t address = uintptr_t(pointer) - uintptr_t(my_block().cluster->smem);
  return address + kSmemStride < (kMaxCluster + 1) * kSmemStride ? address : 1u << 31;
}

uint32_t peer_address(uint32_t address, unsigned rank) {
  return address % kSmemStride + rank * kSmemStride;
}

Block& owner_of(uint32_t address) { return my_block().cluster->blocks[address / kSmemStride]; }

char* checked_smem(uint32_t address, size_t bytes, size_t alignment, bool may_be_peer,
                   const char* what) {
  const uint32_t rank = address / kSmemStride, offset = address % kSmemStride;
  if (rank >= launch.cluster || (!may_be_peer && rank != my_block().rank))
    fail("%s: not an address in the shared memory of this %s", what,
         may_be_peer ? "cluster" : "block");
  const Block& owner = owner_of(address);
  if (!owner.live) fail("%s: block %u of the cluster has exited", what, rank);
  if (offset & (alignment - 1))
    fail("misaligned address: %s needs a multiple of %zu in shared memory", what, alignment);
  for (Region region : regions)
    if (offset >= region.begin && offset + bytes <= region.end) return owner.smem + offset;
  fail("%s: %zu bytes at offset %d are outside shared memory", what, bytes,
       int(offset - kDynamicOffset));
}

extern "C" void* __wrap___tls_get_addr(TlsIndex* index) {
  if (!self) return __tls_get_addr(index);
  Variable& variable = variables[index];
  if (variable.launch != launch_number) {
    if (!variable.bytes) variable = read_symbol(index);
    variable.offset = variable.dynamic ? kDynamicOffset : place(variable.bytes);
    variable.launch = launch_number;
  }
  return my_block().smem + variable.offset;
}

}  // namespace emu
