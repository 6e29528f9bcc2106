#include "backend/cuda/host_experts.h"

#include <algorithm>
#include <span>
#include <utility>

namespace tacit::cuda {

HostExperts::HostExperts(Context& context, RowOps& row_ops, const BackendOptions& options)
    : context_(context),
      row_ops_(row_ops),
      backend_(tacit::create_backend(
          {.precision = options.precision, .threads = options.threads, .isa = options.isa})),
      stream_(context.card()) {}

const HostExperts::Job& HostExperts::find_job(Rows in, const GatedMlp& experts, int64_t used,
                                              bool exact) {
  uint32_t& number = job_numbers_[{experts.gate, in.count}];
  if (number != 0) return job_at(number);
  const int64_t values = in.count * in.width;
  const int64_t choices = in.count * used;
  const int64_t sum_words = exact ? 2 * values : values;
  auto* sums = exchange_.reserve<float>(sum_words + values + 3 * choices);
  float* inputs = sums + sum_words;
  float* weights = inputs + values;
  auto* numbers = reinterpret_cast<int32_t*>(weights + choices);
  const std::scoped_lock lock(jobs_mutex_);
  number = static_cast<uint32_t>(jobs_.size() + 1);
  return jobs_.emplace_back(
      Job{.owner = this,
          .number = number,
          .gate = &on_gpu(*experts.gate),
          .experts = {on_gpu(*experts.gate).on_host, on_gpu(*experts.up).on_host,
                      on_gpu(*experts.down).on_host, experts.limit, experts.alpha, experts.up_bias},
          .in = {inputs, in.count, in.width, in.width},
          .routing = {numbers, weights, used},
          .places = numbers + choices,
          .sums = {{sums, in.count, in.width, in.width},
                   std::span(reinterpret_cast<double*>(sums), exact ? values : 0)}});
}

const HostExperts::Job& HostExperts::job_at(uint32_t number) {
  const std::scoped_lock lock(jobs_mutex_);
  return jobs_[number - 1];
}

void HostExperts::start(Rows in, const GatedMlp& experts, HandOver choices, bool exact) {
  const Job& job = find_job(in, experts, choices.routing.used, exact);
  started_ = &job;
  is_polled_ = context_.step.is_assumed() && !backend_->reads_experts_ahead();
  choices.to_host = job.routing;
  choices.places_to_host = job.places;
  choices.mailbox = is_polled_ ? poller_.mailbox() : nullptr;
  choices.job = job.number;
  row_ops_.copy(in, job.in);
  hand_over_choices(context_.stream(), choices);
  if (is_polled_) return;

  const auto call = [](void* argument) {
    const Job& called = *static_cast<const Job*>(argument);
    called.owner->run(called);
    called.owner->poller_.alert();
  };
  context_.stream().record(sent_);
  stream_.set_dry(context_.stream().is_dry());
  stream_.wait_for(sent_);
  stream_.call(call, const_cast<Job*>(&job));
  stream_.record(computed_);
}

HostExperts::Sums HostExperts::finish() {
  constexpr uint64_t kMostNanoseconds = 120'000'000'000;
  if (is_polled_) {
    wait_for_host(context_.stream(), {poller_.mailbox(), kMostNanoseconds});
  } else {
    context_.stream().wait_for(computed_);
  }
  return started_->sums;
}

void HostExperts::report_failure() const {
  poller_.report_failure();
  failure_.report();
}

void HostExperts::run(const Job& job) noexcept {
  try {
    const std::span choices = job.routing.choices(job.in.count);
    card_cache_.note(*job.gate, choices, {job.places, choices.size()}, job.in.count);
    for (size_t choice = 0; choice < choices.size(); ++choice) {
      if (job.places[choice] < job.gate->resident) choices[choice] = Routing::kNoExpert;
    }
    const auto& [floats, exact] = job.sums;
    std::ranges::fill(exact, 0.0);
    if (exact.empty()) std::fill_n(floats.data, floats.count * floats.width, 0.0F);
    backend_->begin_step(no_step_);  // puts this thread in its place in the team
    const op::StartExperts started{job.in, job.experts, job.routing};
    backend_->enqueue(started);
    backend().finish_experts({started, floats}, exact);
  } catch (...) {
    failure_.keep_current();
  }
}

}  // namespace tacit::cuda
