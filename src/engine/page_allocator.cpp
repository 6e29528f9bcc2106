#include "engine/page_allocator.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"

namespace tacit {

PageAllocator::PageAllocator(int64_t pages) : pages_(pages) {
  add_run(0, static_cast<int32_t>(pages));
}

std::vector<int32_t> PageAllocator::take(int64_t count, std::optional<int32_t> after) {
  check(count <= free_pages_, "only free pages are handed out");
  std::vector<int32_t> pages;
  const auto append_run = [&](int32_t first) {
    const int32_t end = first + take_from(first, count - std::ssize(pages));
    for (int32_t page = first; page < end; ++page) pages.push_back(page);
  };
  if (after && runs_.contains(*after + 1)) append_run(*after + 1);
  const int64_t adjoining = std::ssize(pages);
  while (std::ssize(pages) < count) {
    append_run(find_run(count - std::ssize(pages)).value_or(by_size_.rbegin()->second));
  }
  std::sort(pages.begin() + adjoining, pages.end());
  return pages;
}

std::optional<int32_t> PageAllocator::find_run(int64_t count) const {
  const auto run = by_size_.lower_bound({static_cast<int32_t>(count), 0});
  return run == by_size_.end() ? std::nullopt : std::optional(run->second);
}

void PageAllocator::give_back(int32_t page) {
  int32_t first = page;
  int32_t size = 1 + (runs_.contains(page + 1) ? remove_run(page + 1) : 0);
  if (auto before = runs_.lower_bound(page); before != runs_.begin()) {
    --before;
    if (before->first + before->second == page) {
      first = before->first;
      size += remove_run(first);
    }
  }
  add_run(first, size);
}

bool PageAllocator::accounts_for(std::vector<int32_t> held) const {
  if (std::ssize(held) + free_pages_ != pages_) return false;
  for (const auto& [first, size] : runs_) {
    for (int32_t page = first; page < first + size; ++page) held.push_back(page);
  }
  std::ranges::sort(held);
  return std::ranges::equal(held, std::views::iota(int64_t{0}, pages_));
}

// Takes the free page `first` and those that follow it, and returns how many that is.
int32_t PageAllocator::take_from(int32_t first, int64_t most) {
  const int32_t start = std::prev(runs_.upper_bound(first))->first;
  const int32_t end = start + remove_run(start);
  const auto taken = static_cast<int32_t>(std::min<int64_t>(most, end - first));
  add_run(start, first - start);
  add_run(first + taken, end - first - taken);
  return taken;
}

void PageAllocator::add_run(int32_t first, int32_t size) {
  if (size == 0) return;
  runs_.emplace(first, size);
  by_size_.emplace(size, first);
  free_pages_ += size;
}

// Returns the run's size.
int32_t PageAllocator::remove_run(int32_t first) {
  const int32_t size = runs_.extract(first).mapped();
  by_size_.erase({size, first});
  free_pages_ -= size;
  return size;
}

}  // namespace tacit
