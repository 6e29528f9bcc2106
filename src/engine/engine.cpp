#include "engine/engine.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <utility>

#include "backend/device_lost.h"
#include "base/error.h"
#include "base/fatal.h"
#include "base/log.h"
#include "engine/validation.h"

namespace tacit {
namespace {

// How often an idle engine looks whether the disk has room for more.
constexpr std::chrono::milliseconds kDiskPollInterval{10};

double fraction(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

SequenceEnd end_for(FinishReason reason) {
  if (reason == FinishReason::kCancelled) return SequenceEnd::kAbort;
  return reason == FinishReason::kLength ? SequenceEnd::kLength : SequenceEnd::kStop;
}

}  // namespace

Engine::Engine(std::unique_ptr<Executor> executor, EngineLimits limits, EnginePolicy policy,
               std::unique_ptr<BlockStore> store, Drafters drafters)
    : limits_(limits),
      policy_(policy),
      executor_(std::move(executor)),
      cache_(limits.scheduler.pages, policy, *executor_),
      states_(
          executor_->state_memory() != nullptr
              ? std::make_unique<StateCache>(limits.scheduler.states, *executor_->state_memory())
              : nullptr),
      disk_(store ? std::make_unique<DiskTier>(std::move(store), cache_, *executor_, states_.get())
                  : nullptr),
      speculator_(drafters.empty()
                      ? nullptr
                      : std::make_unique<Speculator>(std::move(drafters), policy.speculation,
                                                     executor_->chain_shapes())),
      scheduler_(limits.scheduler, policy, cache_, disk_.get(), speculator_.get(), states_.get()),
      seeds_(std::random_device()()),
      thread_([this] { run(); }) {}

void Engine::stop() {
  {
    const std::scoped_lock lock(mutex_);
    inbox_.stopping = true;
  }
  inbox_changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

std::vector<RequestId> Engine::submit_together(std::vector<Submission> submissions) {
  const int64_t count = std::ssize(submissions);
  if (count > policy_.max_queued) {
    fail("the request has {} choices, but the queue holds {}", count, policy_.max_queued);
  }
  for (auto& [request, listener] : submissions) {
    validate(request, limits_.max_model_len, limits_.vocabulary);
    request.max_tokens =
        std::min(request.max_tokens, limits_.max_model_len - std::ssize(request.prompt));
  }
  std::vector<RequestId> ids;
  const std::scoped_lock lock(mutex_);
  if (inbox_.stopping) throw QueueFull("the engine is stopping");
  if (unfinished_ + count > policy_.max_queued) {
    throw QueueFull(fmt::format("the queue is full: {} requests are unfinished", unfinished_));
  }
  unfinished_ += count;
  inbox_.choices += count;
  Arrival& arrival = inbox_.arrivals.emplace_back();
  const auto together = std::make_shared<Timeline::Request>();
  for (auto& [request, listener] : submissions) {
    if (!request.sampling.seed) request.sampling.seed = seeds_();
    ids.push_back(next_id_++);
    arrival.clients.push_back({.listener = std::move(listener),
                               .on_prefill = std::exchange(request.on_prefill, {}),
                               .timeline = Timeline(std::ssize(request.prompt), together)});
    arrival.choices.push_back({ids.back(), std::move(request)});
  }
  inbox_changed_.notify_one();
  return ids;
}

void Engine::cancel(RequestId id) {
  const std::scoped_lock lock(mutex_);
  inbox_.cancellations.push_back(id);
  inbox_changed_.notify_one();
}

EngineMetrics Engine::metrics() const {
  const std::scoped_lock lock(mutex_);
  EngineMetrics metrics = published_;
  metrics.waiting += inbox_.choices;
  return metrics;
}

double Engine::busy_seconds() const {
  const std::scoped_lock lock(mutex_);
  return since_turn_began_ ? since_turn_began_->seconds() : 0;
}

void Engine::run() {
  for (bool stopping = false; !stopping;) {
    if (disk_) disk_->catch_up();
    publish_metrics();
    Inbox inbox = take_inbox();
    for (auto& [choices, clients] : inbox.arrivals) {
      for (size_t i = 0; i < choices.size(); ++i) {
        clients_.emplace(choices[i].id, std::move(clients[i]));
      }
      scheduler_.add_together(std::move(choices));
    }
    for (const RequestId id : inbox.cancellations) finish(id, FinishReason::kCancelled);
    stopping = inbox.stopping;
    if (!stopping && !scheduler_.idle()) step();
  }
  executor_->discard();
  while (!clients_.empty()) finish(clients_.begin()->first, FinishReason::kCancelled);
  if (disk_) disk_->flush();
}

Engine::Inbox Engine::take_inbox() {
  const auto has_work = [this] {
    return !scheduler_.idle() || !inbox_.arrivals.empty() || !inbox_.cancellations.empty() ||
           inbox_.stopping;
  };
  std::unique_lock lock(mutex_);
  since_turn_began_.reset();
  if (disk_ && disk_->behind()) {
    inbox_changed_.wait_for(lock, kDiskPollInterval, has_work);
  } else {
    inbox_changed_.wait(lock, has_work);
  }
  since_turn_began_.emplace();
  published_.waiting += inbox_.choices;
  return std::exchange(inbox_, {.stopping = inbox_.stopping});
}

// Finishes one step. If the executor overlaps steps, the next one may be left running.
void Engine::step() {
  if (!scheduler_.has_step_in_flight()) since_step_began_ = {};
  double seconds = 0;
  std::vector<RequestUpdate> updates;
  try {
    const bool running = scheduler_.has_step_in_flight() || start(scheduler_.plan());
    if (running && executor_->overlaps()) {
      if (const PlannedStep* next = scheduler_.plan_ahead()) {
        start(*next);
        ++metrics_.overlapped_steps;
      }
    }
    StepResult result = running ? executor_->finish() : StepResult{};
    seconds = std::exchange(since_step_began_, {}).seconds();
    if (running) metrics_.expert_load = executor_->expert_load();
    updates = scheduler_.commit(std::move(result), seconds);
  } catch (const DeviceLost& error) {
    // Staying up would fail every request while looking healthy. Only a restart helps.
    die(error.what());
  } catch (const std::exception& error) {
    if (!scheduler_.has_step_in_flight()) throw;  // planning failed, and would again
    executor_->discard();
    const std::string message = fmt::format("the model failed to run: {}", error.what());
    log::error("{}", message);
    for (const RequestId id : scheduler_.abandon()) finish_with_error(id, message);
    return;
  }
  for (RequestUpdate& update : updates) {
    const RequestId id = update.id;
    if (!clients_.contains(id)) continue;  // its listener stopped at an earlier token of this step
    count(update);
    publish_metrics();
    try {
      deliver(std::move(update));
    } catch (const std::exception& error) {
      finish_with_error(id, error.what());
    }
  }
  if (policy_.defrag == Defrag::kMove) {
    metrics_.pages_moved += defragmenter_.run(cache_, scheduler_.tables(), seconds);
  }
}

// Returns whether there was anything to run.
bool Engine::start(const PlannedStep& planned) {
  metrics_.fragmentation = fragmentation(planned.step);
  follow_prefills();
  publish_metrics();
  if (planned.step.rows() == 0) return false;
  metrics_.step_tokens.observe(static_cast<double>(planned.rows()));
  planned.start_on(*executor_);
  return true;
}

void Engine::follow_prefills() {
  PrefillProgress& all = metrics_.prefill = {};
  scheduler_.for_each_prefill([&](RequestId id, const PrefillState& state) {
    Client& client = clients_.at(id);
    const bool has_news = client.timeline.note_prefill(client.age.seconds(), state);
    const PrefillProgress& one = client.timeline.progress();
    if (has_news && client.on_prefill) client.on_prefill(one);
    all = {.total = all.total + one.total,
           .cached = all.cached + one.cached,
           .done = all.done + one.done,
           .seconds = std::max(all.seconds, one.seconds),
           .seconds_left = std::max(all.seconds_left, one.seconds_left)};
  });
}

void Engine::count(const RequestUpdate& update) {
  Client& client = clients_.at(update.id);
  Timeline& timeline = client.timeline;
  const double now = client.age.seconds();
  if (update.cached_tokens) {
    timeline.note_prompt_read(now);
    metrics_.prompt_tokens += timeline.prompt_tokens();
    if (policy_.prefix_caching) metrics_.prefix_query_tokens += timeline.prompt_tokens();
    metrics_.prefix_hit_tokens += *update.cached_tokens;
  }
  if (update.token) timeline.note_token(now, metrics_);
}

void Engine::publish_metrics() {
  metrics_.waiting = scheduler_.waiting();
  metrics_.running = scheduler_.running();
  metrics_.preemptions = scheduler_.preemptions();
  metrics_.speculation = scheduler_.speculation();
  metrics_.cache_usage = 1 - fraction(cache_.available_pages(), cache_.pages());
  metrics_.cache_fill = 1 - fraction(cache_.free_pages(), cache_.pages());
  if (metrics_.running == 0) {
    metrics_.fragmentation = 0;
    metrics_.prefill = {};
  }
  if (states_) metrics_.state_snapshots = states_->snapshots();
  if (disk_) disk_->report(metrics_);
  const std::scoped_lock lock(mutex_);
  published_ = metrics_;
}

void Engine::deliver(RequestUpdate update) {
  if (update.non_finite) {
    constexpr std::string_view kCause =
        "the model produced logits that are infinite or not a number";
    log::error("{}", kCause);
    fail("{}", kCause);
  }
  if (update.error) fail("{}", *update.error);
  GenerationListener& listener = *clients_.at(update.id).listener;
  if (update.cached_tokens) listener.on_prompt_read(*update.cached_tokens);
  if (update.prompt_scores) listener.on_prompt_scores(*update.prompt_scores);
  const bool go_on = !update.token || listener.on_token(std::move(*update.token));
  if (!go_on && update.finish != FinishReason::kStopToken) update.finish = FinishReason::kStopped;
  if (update.finish) finish(update.id, *update.finish);
}

void Engine::finish(RequestId id, FinishReason reason) {
  end_request(id, end_for(reason),
              [&](GenerationListener& listener) { listener.on_finish(reason); });
}

// The message stays out of the log, since a listener's may quote the request.
void Engine::finish_with_error(RequestId id, std::string_view message) {
  end_request(id, SequenceEnd::kError,
              [&](GenerationListener& listener) { listener.on_error(message); });
}

// Does nothing if the request has ended. Its place in the queue is free before its listener hears.
template <class Call>
void Engine::end_request(RequestId id, SequenceEnd end, Call last_call) {
  const auto entry = clients_.extract(id);
  if (!entry) return;
  Client& client = entry.mapped();
  client.timeline.note_end(client.age.seconds(), end, metrics_);
  scheduler_.remove(id);
  publish_metrics();
  {
    const std::scoped_lock lock(mutex_);
    --unfinished_;
  }
  try {
    last_call(*client.listener);
  } catch (const std::exception&) {
    log::error("request {} could not be told that it ended", id);
  }
}

}  // namespace tacit
