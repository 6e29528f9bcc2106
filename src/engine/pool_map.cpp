#include "engine/pool_map.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace tacit {

static_assert(std::atomic<PoolMap::Cell>::is_always_lock_free);

PoolTally::PoolTally(int64_t pages)
    : pages_(pages),
      pages_per_cell_(std::max<int64_t>(1, divide_up(pages, PoolMap::kMaxCells))),
      cells_(divide_up(pages, pages_per_cell_)) {}

void PoolTally::add(int32_t place, PoolMap::Cell change) {
  std::atomic<PoolMap::Cell>& cell = cells_[place / pages_per_cell_];
  const PoolMap::Cell before = cell.load(std::memory_order_relaxed);
  cell.store({before.held + change.held, before.idle + change.idle}, std::memory_order_relaxed);
}

PoolMap PoolTally::map() const {
  PoolMap map{.pages = pages_, .pages_per_cell = pages_per_cell_};
  map.cells.reserve(cells_.size());
  for (const auto& cell : cells_) map.cells.push_back(cell.load(std::memory_order_relaxed));
  return map;
}

}  // namespace tacit
