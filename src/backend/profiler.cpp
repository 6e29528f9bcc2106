#include "backend/profiler.h"

namespace tacit {

void Profiler::begin_step(const Step& step) {
  step_ = &step;
  part_.reset();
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
    part_.reset();
    if (!use->takes_all()) part_ = use->taken_from(*step_, group.rank(), group.size());
  }
  const OpKind kind = kind_of(op);
  if (kind == OpKind::kMarker) return backend_.enqueue(op);
  if (is_collective(kind) && backend_.parallelism().ranks() == 1) return;
  const Work work = work_of(op, {part_ ? *part_ : *step_, backend_});
  const auto start = std::chrono::steady_clock::now();
  backend_.enqueue(op);
  if (const auto batch = exchange_started_by(op)) backend_.enqueue(op::JoinExchanges{*batch});
  backend_.read({});
  const auto end = std::chrono::steady_clock::now();
  events_.push_back({label_of(op), start, end, work, kind});
}

}  // namespace tacit
