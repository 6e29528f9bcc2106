#include "backend/step_tally.h"

#include "backend/dry_backend.h"

namespace tacit {

StepTally::StepTally(const BackendOptions& options, bool is_gpu)
    : options_(options), is_gpu_(is_gpu), dry_(create_dry_backend(options)) {}

std::unique_ptr<Backend> StepTally::backend() {
  return create_dry_backend_over(*this, options_);
}

void StepTally::begin_step(const Step& step) {
  profiler_.begin_step(step);
}

bool StepTally::context_may_exceed(int64_t positions) const {
  return assumed_context_ > positions || profiler_.context_may_exceed(positions);
}

void StepTally::enqueue(const Op& op) {
  const size_t earlier = profiler_.events().size();
  profiler_.enqueue(op);
  TalliedOp tallied;
  if (profiler_.events().size() > earlier) {
    const OpEvent& event = profiler_.events().back();
    tallied = {event.work, event.kind, is_collective(event.kind) ? 0 : 1};
  }
  if (is_gpu_) {
    if (const auto batch = exchange_started_by(op)) tallied.starts = batch->index;
    if (const auto* join = std::get_if<op::JoinExchanges>(&op)) tallied.joins = join->batch.index;
    const auto* sum = std::get_if<op::AllReduce>(&op);
    tallied.peers_may_sum = sum != nullptr && launches_.peers_may_sum(*sum);
    const auto* norm = std::get_if<op::RmsNorm>(&op);
    if (norm != nullptr && norm->in != norm->out && !ops_.empty()) {
      ops_.back().may_fetch = ops_.back().peers_may_sum;
    }
    tallied.launches = launches_.add(op);
    tallied.keeps_the_best =
        tallied.work.bytes > 0 &&
        (std::holds_alternative<op::Select>(op) || std::holds_alternative<op::SelectByBestKey>(op));
  }
  ops_.push_back(tallied);
}

}  // namespace tacit
