#include "chat/jinja/budget.h"

#include <utility>

#include "base/error.h"

namespace tacit::jinja {
namespace {

thread_local Budget* current = nullptr;

}  // namespace

Budget::Budget(const Limits& limits) : limits_(limits) {
  check(current == nullptr, "a thread renders one template at a time");
  current = this;
}

Budget::~Budget() {
  current = nullptr;
  check(memory_bytes_ == 0, "no value outlives its budget");
}

void Budget::spend(int64_t steps) {
  if (current == nullptr) return;
  current->steps_ += steps;
  if (current->steps_ > current->limits_.steps) {
    fail("rendering takes more than {} steps", current->limits_.steps);
  }
}

void Budget::allow_text(size_t bytes) {
  if (current != nullptr && std::cmp_greater(bytes, current->limits_.text_bytes)) {
    fail("the text is longer than {} bytes", current->limits_.text_bytes);
  }
}

Allocation::Allocation() : budget_(current) {}

Allocation::~Allocation() {
  if (budget_ != nullptr) budget_->memory_bytes_ -= bytes_;
}

Allocation::Allocation(Allocation&& other) noexcept
    : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}

void Allocation::resize(size_t bytes) {
  if (budget_ == nullptr) return;
  const int64_t growth = static_cast<int64_t>(bytes) - bytes_;
  if (budget_->memory_bytes_ + growth > budget_->limits_.memory_bytes) {
    fail("rendering takes more than {} bytes of memory", budget_->limits_.memory_bytes);
  }
  budget_->memory_bytes_ += growth;
  bytes_ += growth;
}

bool Allocation::is_local() const {
  return budget_ != nullptr && budget_ == current;
}

DepthGuard::DepthGuard(int64_t& depth, int64_t limit, std::string_view what) : depth_(depth) {
  if (depth_ >= limit) fail("{} is nested more than {} levels deep", what, limit);
  ++depth_;
}

}  // namespace tacit::jinja
