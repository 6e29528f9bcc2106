#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

#include "engine/executor.h"
#include "engine/generation.h"
#include "engine/scheduler.h"

namespace tacit {

struct EngineLimits {
  SchedulerLimits scheduler;
  int64_t max_model_len = 0;  // must fit the pool
  int64_t vocabulary = 0;
};

// Runs the scheduler and the executor on a thread of its own, which sleeps while there is no work.
class Engine final : public Generator {
 public:
  Engine(std::unique_ptr<Executor> executor, EngineLimits limits);
  ~Engine() override;  // waits for the step in progress, and cancels what is left

  // They arrive between the same two steps.
  std::vector<RequestId> submit_together(std::vector<Submission> submissions) override;

  // As submit_together(), with each one's place in the list as its ContextKey.
  std::vector<RequestId> submit_keeping_contexts(std::vector<Submission> submissions);

  void cancel(RequestId id) override;
  int64_t max_model_len() const override { return limits_.max_model_len; }
  int64_t vocabulary_size() const override { return limits_.vocabulary; }
  EngineMetrics metrics() const override;
  const EngineLimits& limits() const { return limits_; }

 private:
  // What other threads have asked for since the last step.
  struct Inbox {
    std::vector<std::tuple<RequestId, Submission, std::optional<ContextKey>>> arrivals;
    std::vector<RequestId> cancellations;
    bool stopping = false;
  };

  std::vector<RequestId> enqueue(std::vector<Submission> submissions, bool keep_contexts);
  void run();
  Inbox take_inbox();
  void step();
  void deliver(RequestUpdate update);
  void finish(RequestId id, FinishReason reason);
  void finish_with_error(RequestId id, std::string_view message);
  template <class Call>
  void end_request(RequestId id, Call last_call);

  const EngineLimits limits_;

  // Only the engine's thread uses these.
  std::unique_ptr<Executor> executor_;
  Scheduler scheduler_;
  std::unordered_map<RequestId, std::shared_ptr<GenerationListener>> listeners_;

  // The mutex is never held during a step or a call to a listener.
  mutable std::mutex mutex_;
  std::condition_variable inbox_changed_;
  Inbox inbox_;
  EngineMetrics metrics_;
  RequestId next_id_ = 1;
  std::mt19937_64 seeds_;

  std::thread thread_;
};

}  // namespace tacit
