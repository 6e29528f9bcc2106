#include "engine/page_allocator.h"

#include <algorithm>
#include <functional>
#include <ranges>

#include "base/error.h"

namespace tacit {

void PageAllocator::resize(std::vector<int32_t>& table, int64_t size) {
  check(size - std::ssize(table) <= free_pages(), "only free pages are handed out");
  while (std::ssize(table) < size) table.push_back(take());
  while (std::ssize(table) > size) {
    returned_.push_back(table.back());
    std::ranges::push_heap(returned_, std::greater());
    table.pop_back();
  }
}

bool PageAllocator::accounts_for(std::vector<int32_t> held) const {
  held.insert(held.end(), returned_.begin(), returned_.end());
  std::ranges::sort(held);
  return std::ranges::equal(held, std::views::iota(0, first_unused_));
}

int32_t PageAllocator::take() {
  if (returned_.empty()) return first_unused_++;
  std::ranges::pop_heap(returned_, std::greater());
  const int32_t page = returned_.back();
  returned_.pop_back();
  return page;
}

}  // namespace tacit
