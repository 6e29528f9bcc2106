#include "backend/profiler.h"

#include "backend/row_split.h"

namespace tacit {

void Profiler::begin_step(const Step& step) {
  step_ = &step;
  own_rows_.reset();
  backend_.begin_step(step);
}

std::span<const std::byte> Profiler::read(std::span<const std::byte> memory) {
  return backend_.read(memory);
}

bool Profiler::context_may_exceed(int64_t positions) const {
  return backend_.context_may_exceed(positions);
}

void Profiler::enqueue(const Op& op) {
  if (const auto* use = std::get_if<op::UseRows>(&op)) {
    const RankGroup& group = *backend_.parallelism().group;
    own_rows_.reset();
    if (use->own) own_rows_ = own_rows_of(*step_, group.rank(), group.size());
  }
  const OpKind kind = kind_of(op);
  if (kind == OpKind::kMarker) return backend_.enqueue(op);
  if (is_collective(kind) && backend_.parallelism().ranks() == 1) return;
  const Work work = work_of(op, {own_rows_ ? *own_rows_ : *step_, backend_});
  const auto start = std::chrono::steady_clock::now();
  backend_.enqueue(op);
  backend_.read({});
  const auto end = std::chrono::steady_clock::now();
  events_.push_back({label_of(op), start, end, work, kind});
}

}  // namespace tacit
