#include "base/effort.h"

#include <utility>

#include "base/cancellation.h"

namespace tacit {
namespace {

thread_local int64_t effort_left = INT64_MAX;

}  // namespace

EffortLimit::EffortLimit(int64_t units) : outer_(std::exchange(effort_left, units)) {}

EffortLimit::~EffortLimit() {
  effort_left = outer_;
}

void spend_effort(int64_t units) {
  throw_if_cancelled();
  effort_left -= units;
  if (effort_left < 0) throw TooMuchEffort();
}

}  // namespace tacit
