#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <thread>
#include <unordered_map>
#include <vector>

#include "engine/defragmenter.h"
#include "engine/disk/disk_tier.h"
#include "engine/executor.h"
#include "engine/generation.h"
#include "engine/policy.h"
#include "engine/prefix_cache.h"
#include "engine/scheduler.h"
#include "engine/speculation/speculator.h"
#include "engine/stopwatch.h"
#include "engine/timeline.h"

namespace tacit {

struct EngineLimits {
  SchedulerLimits scheduler;
  int64_t max_model_len = 0;  // must fit the pool
  int64_t vocabulary = 0;
};

// Runs the scheduler and the executor on a thread of its own, which sleeps while there is no work.
class Engine final : public Generator {
 public:
  // Without a `store`, there is no disk tier, and without `drafters`, no speculation.
  Engine(std::unique_ptr<Executor> executor, EngineLimits limits, EnginePolicy policy = {},
         std::unique_ptr<BlockStore> store = nullptr, Drafters drafters = {});
  ~Engine() override { stop(); }

  // Waits for the step in progress, cancels what is left, and finishes writing to the disk.
  void stop();

  // How long the present turn of the loop has lasted; 0 while the engine waits for work.
  double busy_seconds() const;

  // They arrive between the same two steps.
  std::vector<RequestId> submit_together(std::vector<Submission> submissions) override;

  void cancel(RequestId id) override;
  int64_t max_model_len() const override { return limits_.max_model_len; }
  int64_t vocabulary_size() const override { return limits_.vocabulary; }
  EngineMetrics metrics() const override;
  PoolMap pool_map() const override { return cache_.map(); }
  const EngineLimits& limits() const { return limits_; }

 private:
  struct Client {
    std::shared_ptr<GenerationListener> listener;
    std::function<void(const PrefillProgress&)> on_prefill;
    Timeline timeline;
    Stopwatch age;
  };

  // What was submitted together.
  struct Arrival {
    std::vector<Choice> choices;
    std::vector<Client> clients;  // one for each
  };

  // What other threads have asked for since the last step.
  struct Inbox {
    std::vector<Arrival> arrivals;
    int64_t choices = 0;  // in those
    std::vector<RequestId> cancellations;
    bool stopping = false;
  };

  void run();
  Inbox take_inbox();
  void step();
  bool start(const PlannedStep& planned);
  void follow_prefills();
  void count(const RequestUpdate& update);
  void publish_metrics();
  void deliver(RequestUpdate update);
  void finish(RequestId id, FinishReason reason);
  void finish_with_error(RequestId id, std::string_view message);
  template <class Call>
  void end_request(RequestId id, SequenceEnd end, Call last_call);

  const EngineLimits limits_;
  const EnginePolicy policy_;

  // Only the engine's thread uses these, apart from the cache's map.
  std::unique_ptr<Executor> executor_;
  PrefixCache cache_;
  std::unique_ptr<StateCache> states_;  // null without recurrent state
  std::unique_ptr<DiskTier> disk_;
  std::unique_ptr<Speculator> speculator_;
  Scheduler scheduler_;
  Defragmenter defragmenter_;
  std::unordered_map<RequestId, Client> clients_;
  EngineMetrics metrics_;
  Stopwatch since_step_began_;  // one that overlaps begins as the one before it ends

  // The mutex is never held during a step or a call to a listener.
  mutable std::mutex mutex_;
  std::condition_variable inbox_changed_;
  Inbox inbox_;
  int64_t unfinished_ = 0;
  RequestId next_id_ = 1;
  std::mt19937_64 seeds_;
  EngineMetrics published_;
  std::optional<Stopwatch> since_turn_began_;

  std::thread thread_;
};

}  // namespace tacit
