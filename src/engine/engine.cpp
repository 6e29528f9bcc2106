#include "engine/engine.h"

#include <algorithm>
#include <exception>

#include "base/error.h"
#include "base/log.h"
#include "engine/validation.h"

namespace tacit {

Engine::Engine(std::unique_ptr<Executor> executor, EngineLimits limits)
    : limits_(limits),
      executor_(std::move(executor)),
      scheduler_(limits.scheduler),
      seeds_(std::random_device()()),
      thread_([this] { run(); }) {}

Engine::~Engine() {
  {
    const std::scoped_lock lock(mutex_);
    inbox_.stopping = true;
  }
  inbox_changed_.notify_one();
  thread_.join();
}

std::vector<RequestId> Engine::submit_together(std::vector<Submission> submissions) {
  return enqueue(std::move(submissions), false);
}

std::vector<RequestId> Engine::submit_keeping_contexts(std::vector<Submission> submissions) {
  return enqueue(std::move(submissions), true);
}

EngineMetrics Engine::metrics() const {
  const std::scoped_lock lock(mutex_);
  return metrics_;
}

std::vector<RequestId> Engine::enqueue(std::vector<Submission> submissions, bool keep_contexts) {
  for (Submission& submission : submissions) {
    GenerationRequest& request = submission.request;
    validate(request, limits_.max_model_len, limits_.vocabulary);
    request.max_tokens =
        std::min(request.max_tokens, limits_.max_model_len - std::ssize(request.prompt));
  }
  std::vector<RequestId> ids;
  const std::scoped_lock lock(mutex_);
  for (Submission& submission : submissions) {
    if (!submission.request.sampling.seed) submission.request.sampling.seed = seeds_();
    const auto context = keep_contexts ? std::optional(std::ssize(ids)) : std::nullopt;
    ids.push_back(next_id_++);
    inbox_.arrivals.emplace_back(ids.back(), std::move(submission), context);
  }
  inbox_changed_.notify_one();
  return ids;
}

void Engine::cancel(RequestId id) {
  const std::scoped_lock lock(mutex_);
  inbox_.cancellations.push_back(id);
  inbox_changed_.notify_one();
}

void Engine::run() {
  for (bool stopping = false; !stopping;) {
    Inbox inbox = take_inbox();
    for (auto& [id, submission, context] : inbox.arrivals) {
      scheduler_.add(id, std::move(submission.request), context);
      listeners_.emplace(id, std::move(submission.listener));
    }
    for (const RequestId id : inbox.cancellations) finish(id, FinishReason::kCancelled);
    stopping = inbox.stopping;
    if (!stopping && !scheduler_.idle()) step();
  }
  while (!listeners_.empty()) finish(listeners_.begin()->first, FinishReason::kCancelled);
  check(scheduler_.audit(), "no page is lost or held twice");
}

Engine::Inbox Engine::take_inbox() {
  std::unique_lock lock(mutex_);
  inbox_changed_.wait(lock, [this] {
    return !scheduler_.idle() || !inbox_.arrivals.empty() || !inbox_.cancellations.empty() ||
           inbox_.stopping;
  });
  return std::exchange(inbox_, {});
}

void Engine::step() {
  const PlannedStep& planned = scheduler_.plan();
  StepResult result;
  try {
    result = executor_->run(planned.step, planned.tasks);
  } catch (const std::exception& error) {
    const std::string message = fmt::format("the model failed to run: {}", error.what());
    for (const RequestId id : scheduler_.abandon()) finish_with_error(id, message);
    return;
  }
  for (RequestUpdate& update : scheduler_.commit(std::move(result))) {
    const RequestId id = update.id;
    try {
      deliver(std::move(update));
    } catch (const std::exception& error) {
      finish_with_error(id, error.what());
    }
  }
}

void Engine::deliver(RequestUpdate update) {
  if (update.non_finite) fail("the model produced logits that are infinite or not a number");
  GenerationListener& listener = *listeners_.at(update.id);
  if (update.prompt_scores) listener.on_prompt_scores(std::move(*update.prompt_scores));
  const bool go_on = !update.token || listener.on_token(std::move(*update.token));
  if (!go_on && update.finish != FinishReason::kStopToken) update.finish = FinishReason::kStopped;
  if (update.finish) finish(update.id, *update.finish);
}

void Engine::finish(RequestId id, FinishReason reason) {
  end_request(id, [&](GenerationListener& listener) { listener.on_finish(reason); });
}

void Engine::finish_with_error(RequestId id, std::string_view message) {
  log::error("request {} failed: {}", id, message);
  end_request(id, [&](GenerationListener& listener) { listener.on_error(message); });
}

// Does nothing if the request has ended.
template <class Call>
void Engine::end_request(RequestId id, Call last_call) {
  const auto entry = listeners_.extract(id);
  if (!entry) return;
  scheduler_.remove(id);
  try {
    last_call(*entry.mapped());
  } catch (const std::exception& error) {
    log::error("request {} could not be told that it ended: {}", id, error.what());
  }
}

}  // namespace tacit
