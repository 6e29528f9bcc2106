#include "chat/jinja/budget.h"

#include <utility>

#include "base/error.h"
#include "base/memory_budget.h"
#include "base/work_limit.h"

namespace tacit::jinja {
namespace {

constexpr int64_t kStepsPerReport = 4096;
constexpr int64_t kBytesPerCharge = 64 << 10;

thread_local Budget* current = nullptr;
thread_local Charge peak_memory{nullptr};  // of `current`, to the account of its request

}  // namespace

Budget::Budget(const Limits& limits) : limits_(limits) {
  check(current == nullptr, "a thread renders one template at a time");
  current = this;
  peak_memory = Charge();
}

Budget::~Budget() {
  current = nullptr;
  peak_memory = Charge(nullptr);
  check(memory_bytes_ == 0, "no value outlives its budget");
}

void Budget::spend(int64_t steps) {
  if (current == nullptr) return;
  current->steps_ += steps;
  if (current->steps_ > current->limits_.steps) {
    fail("rendering takes more than {} steps", current->limits_.steps);
  }
  const int64_t reports =
      current->steps_ / kStepsPerReport - (current->steps_ - steps) / kStepsPerReport;
  if (reports > 0) count_work(reports * kStepsPerReport);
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
  if (const int64_t total = budget_->memory_bytes_ + growth; total > peak_memory.bytes()) {
    peak_memory.resize(total + kBytesPerCharge);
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
