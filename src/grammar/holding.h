#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

namespace tacit::grammar {

// The bytes that all the grammars of one compiler hold, with their memos.
using HeldBytes = std::atomic<size_t>;

// A part of that total, for as long as this lives.
class Holding {
 public:
  explicit Holding(std::shared_ptr<HeldBytes> total) : total_(std::move(total)) {}
  ~Holding() { set(0); }
  Holding(const Holding&) = delete;
  Holding& operator=(const Holding&) = delete;

  void set(size_t bytes) { *total_ += bytes - std::exchange(bytes_, bytes); }
  const std::shared_ptr<HeldBytes>& total() const { return total_; }

 private:
  std::shared_ptr<HeldBytes> total_;
  size_t bytes_ = 0;
};

}  // namespace tacit::grammar
