#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "backend/backend.h"

namespace tacit {

// One call of an op.
struct OpEvent {
  std::string name;  // the same in every layer
  std::chrono::steady_clock::time_point start;
  std::chrono::steady_clock::time_point end;
  Work work;
  OpKind kind = OpKind::kLocal;
};

// Passes ops on to a back end, waits for each, and records its time and the work that it implies.
// So no exchange overlaps anything.
class Profiler final : public Ops {
 public:
  explicit Profiler(Backend& backend) : backend_(backend) {}

  const std::vector<OpEvent>& events() const { return events_; }

  void begin_step(const Step& step) override;
  std::span<const std::byte> read(std::span<const std::byte> memory) override;
  bool context_may_exceed(int64_t positions) const override;
  void enqueue(const Op& op) override;

 private:
  Backend& backend_;
  const Step* step_ = nullptr;
  std::optional<Step> part_;  // while ops take only some of its rows
  std::vector<OpEvent> events_;
};

}  // namespace tacit
