#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <vector>

namespace tacit {

// The merges that a piece could make: the lowest rank first, and the leftmost on a tie.
//
// A heap alone would do, but a long piece such as a run of one character would miss the cache at
// every level of it. So the merges of higher ranks wait in plain lists, one for each rank. A run
// fills each list in order, which makes its encoding linear.
class MergeQueue {
 public:
  struct Entry {
    uint32_t rank = 0;
    uint32_t position = 0;
  };

  // Call it while the queue is empty, before each piece.
  void expect(size_t symbols) { open_rank_ = symbols < kLongPiece ? UINT32_MAX : 0; }

  bool empty() const { return heap_.empty() && batch_.empty() && waiting_.empty(); }

  void push(Entry entry) {
    if (entry.rank > open_rank_) {
      waiting_[entry.rank].push_back(entry.position);
      return;
    }
    heap_.push_back(key(entry));
    std::ranges::push_heap(heap_, std::greater{});
  }

  Entry pop() {
    if (heap_.empty() && batch_.empty()) open_next_rank();
    if (!batch_.empty() && (heap_.empty() || key({open_rank_, batch_.back()}) < heap_.front())) {
      const Entry entry{open_rank_, batch_.back()};
      batch_.pop_back();
      return entry;
    }
    std::ranges::pop_heap(heap_, std::greater{});
    const uint64_t least = heap_.back();
    heap_.pop_back();
    return {static_cast<uint32_t>(least >> 32), static_cast<uint32_t>(least)};
  }

 private:
  static constexpr size_t kLongPiece = 4096;

  static uint64_t key(Entry entry) { return uint64_t{entry.rank} << 32 | entry.position; }

  void open_next_rank() {
    auto lowest = waiting_.extract(waiting_.begin());
    open_rank_ = lowest.key();
    batch_ = std::move(lowest.mapped());
    if (!std::ranges::is_sorted(batch_)) std::ranges::sort(batch_);
    std::ranges::reverse(batch_);
  }

  uint32_t open_rank_ = UINT32_MAX;
  std::vector<uint64_t> heap_;   // keys that came with a rank of at most open_rank_
  std::vector<uint32_t> batch_;  // the positions that had waited for open_rank_, the leftmost last
  std::map<uint32_t, std::vector<uint32_t>> waiting_;  // positions, by rank
};

}  // namespace tacit
