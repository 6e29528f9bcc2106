#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

// What keeps a hostile template or request from taking unbounded time, memory or stack.
namespace tacit::jinja {

constexpr int64_t kMaxTemplateBytes = 1 << 20;
constexpr int64_t kMaxSyntaxDepth = 200;
constexpr int64_t kMaxEvaluationDepth = 2000;  // a recursive macro takes 3 to 10 levels a call
constexpr int64_t kMaxValueDepth = 512;
constexpr int64_t kMaxRangeSize = 1 << 24;

struct Limits {
  // A step is one node of the template, one element of a container or a few bytes of text. Some
  // templates scan the whole history for each message, so thousands of messages take 10^8 steps.
  int64_t steps = 250'000'000;
  int64_t text_bytes = 256 << 20;  // of any one string, the output included
  int64_t memory_bytes = 1 << 30;  // of all the strings and containers alive at once
};

// Meters the work of the thread that constructs it, for as long as it lives. Values that are made
// in that time must not outlive it. On a thread without a budget, nothing is metered.
class Budget {
 public:
  explicit Budget(const Limits& limits);
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  static void spend(int64_t steps = 1);
  static void spend_on_bytes(size_t bytes) { spend(1 + static_cast<int64_t>(bytes / 16)); }
  static void allow_text(size_t bytes);

 private:
  friend class Allocation;

  Limits limits_;
  int64_t steps_ = 0;
  int64_t memory_bytes_ = 0;
};

// Counts its owner's memory against the budget under which it was made.
class Allocation {
 public:
  Allocation();
  ~Allocation();
  Allocation(Allocation&& other) noexcept;
  Allocation& operator=(Allocation&&) = delete;

  void resize(size_t bytes);

  // Whether the owner was made under this thread's budget, so that no other thread can see it.
  bool is_local() const;

 private:
  Budget* budget_;
  int64_t bytes_ = 0;
};

// One level of a recursion that input controls.
class DepthGuard {
 public:
  DepthGuard(int64_t& depth, int64_t limit, std::string_view what);
  ~DepthGuard() { --depth_; }
  DepthGuard(const DepthGuard&) = delete;
  DepthGuard& operator=(const DepthGuard&) = delete;

 private:
  int64_t& depth_;
};

}  // namespace tacit::jinja
