#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "engine/disk/disk_tier.h"
#include "engine/fake_executor.h"
#include "engine/scheduler.h"
#include "engine/speculation/speculator.h"

namespace tacit::test {

GenerationRequest request_of(int64_t prompt_size, int64_t max_tokens, TokenId fill = 1);

struct Outcome {
  bool ended() const { return finish || failed; }

  GenerationRequest request;
  std::optional<int64_t> cached_tokens;
  std::shared_ptr<const std::vector<ScoredToken>> scores;
  std::vector<TokenId> reply;
  std::optional<FinishReason> finish;
  bool failed = false;
};

// The outcome must be what the request gives when it runs alone, with no cache.
void expect_as_if_alone(const Outcome& outcome);

// A scheduler and its cache on the fake model, audited after every step.
class Simulation {
 public:
  explicit Simulation(SchedulerLimits limits, EnginePolicy policy = {},
                      std::unique_ptr<BlockStore> store = nullptr, Drafters drafters = {},
                      std::vector<ChainShape> chains = {});

  // Reading the weights costs as much as ten rows.
  static double step_cost(int64_t rows) { return 10 + static_cast<double>(rows); }

  RequestId add(const GenerationRequest& request);
  RequestId add_together(const std::vector<GenerationRequest>& requests);  // returns the first id
  void cancel(RequestId id);
  Step step();       // returns the one that it commits
  void fail_step();  // its requests count as cancelled
  void drain();

  // Runs the request to its end, and checks the outcome.
  Outcome serve(const GenerationRequest& request);

  FakeExecutor executor;
  PrefixCache cache;
  std::unique_ptr<StateCache> states;  // if the limits have any
  std::unique_ptr<DiskTier> disk;
  std::unique_ptr<Speculator> speculator;
  Scheduler scheduler;
  std::vector<Outcome> outcomes;  // by id
  int64_t rows = 0;
  int64_t pages_moved = 0;
  int64_t overlapped_steps = 0;
  int64_t chained_steps = 0;
  double clock = 0;

 private:
  void record(const RequestUpdate& update);

  bool moves_pages_;
  std::deque<PlannedStep> in_flight_;
};

}  // namespace tacit::test
