#include "base/buffer.h"

#include <sys/mman.h>

#include <new>

#include "base/arithmetic.h"
#include "base/error.h"

namespace tacit {
namespace {

constexpr int64_t kHugePage = 2 << 20;
constexpr std::align_val_t kCacheLine{64};

bool is_mapped(int64_t bytes) {
  return bytes >= kHugePage / 2;
}

std::byte* map_huge_pages(int64_t bytes) {
  const int64_t length = round_up(bytes, kHugePage);
  void* mapping = mmap(nullptr, length + kHugePage, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) fail("cannot reserve {} bytes of memory: {}", bytes, errno_text());

  // Only aligned ranges get huge pages, so trim the spare one from the two ends.
  const auto address = reinterpret_cast<intptr_t>(mapping);
  const int64_t skipped = round_up(address, kHugePage) - address;
  std::byte* memory = static_cast<std::byte*>(mapping) + skipped;
  if (skipped > 0) munmap(mapping, skipped);
  munmap(memory + length, kHugePage - skipped);
  madvise(memory, length, MADV_HUGEPAGE);
  return memory;
}

std::byte* allocate(int64_t bytes) {
  if (is_mapped(bytes)) return map_huge_pages(bytes);
  return static_cast<std::byte*>(operator new(bytes, kCacheLine));
}

}  // namespace

Buffer::Buffer(int64_t bytes) : memory_(allocate(bytes), Release{bytes}) {}

void Buffer::Release::operator()(std::byte* memory) const {
  if (is_mapped(bytes)) {
    munmap(memory, round_up(bytes, kHugePage));
  } else {
    operator delete(memory, kCacheLine);
  }
}

}  // namespace tacit
