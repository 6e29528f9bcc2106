#pragma once

#include <cstdint>
#include <vector>

#include "backend/step.h"
#include "base/arithmetic.h"

namespace tacit {

constexpr int64_t pages_for(int64_t tokens) {
  return divide_up(tokens, kPageSlots);
}

// Hands out the cache's pages, lowest first. The pool takes memory only where it has been written,
// so its resident size follows the most pages ever in use at once.
class PageAllocator {
 public:
  explicit PageAllocator(int64_t pages) : pages_(pages) {}

  int64_t free_pages() const { return pages_ - first_unused_ + std::ssize(returned_); }

  // Takes or returns pages at the end of `table`, until it has `size` of them.
  void resize(std::vector<int32_t>& table, int64_t size);

  // Whether `held` lists each page that is not free, once, and no other.
  bool accounts_for(std::vector<int32_t> held) const;

 private:
  int32_t take();

  int64_t pages_;
  int32_t first_unused_ = 0;
  std::vector<int32_t> returned_;  // a min-heap of the free pages below first_unused_
};

}  // namespace tacit
