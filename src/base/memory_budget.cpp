#include "base/memory_budget.h"

#include <fmt/format.h>

namespace tacit {
namespace {

thread_local MemoryAccount billed_account;

}  // namespace

Billing::Billing(MemoryAccount account)
    : outer_(std::exchange(billed_account, std::move(account))) {}

Billing::~Billing() {
  billed_account = std::move(outer_);
}

Charge::Charge() : account_(billed_account) {}

Charge::Charge(Charge&& other) noexcept
    : account_(std::move(other.account_)), bytes_(std::exchange(other.bytes_, 0)) {}

Charge& Charge::operator=(Charge&& other) noexcept {
  force(0);
  account_ = std::move(other.account_);
  bytes_ = std::exchange(other.bytes_, 0);
  return *this;
}

void Charge::resize(int64_t bytes) {
  if (!account_ || bytes <= bytes_) return force(bytes);
  MemoryBudget& budget = *account_->budget_;
  const std::lock_guard lock(budget.mutex_);
  const int64_t growth = bytes - bytes_;
  const int64_t own = account_->held_ + growth;
  if (const int64_t most = budget.limit_ / 4 * 3; own > most) {
    throw OverBudget(fmt::format("the request needs over {} bytes of memory, which is the most "
                                 "that --max-request-memory allows to one",
                                 most),
                     true);
  }
  if (budget.held_ + growth + own / 3 > budget.limit_) {
    throw OverBudget("other requests hold the memory that this one needs", false);
  }
  record(bytes);
}

void Charge::force(int64_t bytes) noexcept {
  if (!account_ || bytes == bytes_) {
    bytes_ = bytes;
    return;
  }
  const std::lock_guard lock(account_->budget_->mutex_);
  record(bytes);
}

void Charge::record(int64_t bytes) noexcept {
  const int64_t growth = bytes - std::exchange(bytes_, bytes);
  account_->held_ += growth;
  account_->budget_->held_ += growth;
}

}  // namespace tacit
