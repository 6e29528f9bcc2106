#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "backend/step.h"
#include "base/arithmetic.h"

namespace tacit {

constexpr int64_t pages_for(int64_t tokens) {
  return divide_up(tokens, kPageSlots);
}

// Keeps the pool's free pages as runs of adjacent ones, and draws on the shortest run that is long
// enough. The part of the pool that has never been written, and takes no memory, thus goes last.
class PageAllocator {
 public:
  explicit PageAllocator(int64_t pages);

  int64_t free_pages() const { return free_pages_; }

  // Takes `count` pages in few runs: those that directly follow `after`, then others, ascending.
  std::vector<int32_t> take(int64_t count, std::optional<int32_t> after = {});

  // The first of `count` adjacent free pages.
  std::optional<int32_t> find_run(int64_t count) const;

  void take_page(int32_t page) { take_from(page, 1); }
  void give_back(int32_t page);

  // Whether `held` lists each page that is not free, once, and no other.
  bool accounts_for(std::vector<int32_t> held) const;

 private:
  int32_t take_from(int32_t first, int64_t most);
  void add_run(int32_t first, int32_t size);
  int32_t remove_run(int32_t first);

  int64_t pages_;
  int64_t free_pages_ = 0;
  std::map<int32_t, int32_t> runs_;                // first page to size; no two runs touch
  std::set<std::pair<int32_t, int32_t>> by_size_;  // size, first page
};

}  // namespace tacit
