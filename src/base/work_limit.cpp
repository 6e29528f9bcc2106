#include "base/work_limit.h"

#include <utility>

#include "base/cancellation.h"

namespace tacit {
namespace {

thread_local int64_t units_left = INT64_MAX;

}  // namespace

WorkLimit::WorkLimit(int64_t units) : outer_(std::exchange(units_left, units)) {}

WorkLimit::~WorkLimit() {
  units_left = outer_;
}

void count_work(int64_t units) {
  throw_if_cancelled();
  units_left -= units;
  if (units_left < 0) throw TooMuchWork();
}

}  // namespace tacit
