#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

namespace tacit {

// Where the pool's pages are in use. A cell stands for `pages_per_cell` adjacent pages, and the
// last for those that remain. A page that is neither held nor idle is free.
struct PoolMap {
  static constexpr int64_t kMaxCells = 512;

  struct alignas(8) Cell {  // aligned so that one instruction loads or stores it
    bool operator==(const Cell&) const = default;

    int32_t held = 0;  // by running requests
    int32_t idle = 0;  // kept for their prefix
  };

  bool operator==(const PoolMap&) const = default;

  int64_t pages = 0;
  int64_t pages_per_cell = 1;
  std::vector<Cell> cells;
};

// Keeps a PoolMap up to date, with one store for each page that changes. One thread writes, and any
// may read meanwhile: neither waits. A reader sees each cell as it was at some moment of its call.
class PoolTally {
 public:
  explicit PoolTally(int64_t pages);

  // Adds `change` to the cell of the page at `place`.
  void add(int32_t place, PoolMap::Cell change);

  PoolMap map() const;

 private:
  int64_t pages_;
  int64_t pages_per_cell_;
  std::vector<std::atomic<PoolMap::Cell>> cells_;
};

}  // namespace tacit
