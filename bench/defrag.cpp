// Usage: defrag_bench MODEL
//
// Fragmentation and decode time after churn, for each tier of defragmentation. Each tier has its
// own scheduler and cache, and all get the same conversations. The churn skips the model, since
// only where the pages end up matters. Then the tiers take turns at real decode steps, over one
// pool that has been filled with real entries.

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <exception>
#include <numeric>
#include <random>

#include "backend/create.h"
#include "base/log.h"
#include "checkpoint/checkpoint.h"
#include "engine/defragmenter.h"
#include "engine/model_executor.h"
#include "engine/scheduler.h"
#include "engine/stopwatch.h"

namespace tacit {
namespace {

constexpr int64_t kConversations = 8;
constexpr int64_t kLongestConversation = 6000;
constexpr int64_t kTurns = 2000;
constexpr int64_t kTimedSteps = 60;
constexpr SchedulerLimits kLimits{
    .pages = 3200, .sequences = kConversations, .rows = 512, .output_rows = kConversations};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

class Tier {
 public:
  Tier(const char* name, Defrag defrag, Executor& executor)
      : name_(name),
        policy_{.defrag = defrag},
        executor_(executor),
        cache_(kLimits.pages, policy_, executor),
        scheduler_(kLimits, policy_, cache_, nullptr),
        histories_(kConversations) {}

  // Ends with every conversation decoding a last, long reply. Moves are budgeted as if each step
  // had taken `step_seconds`.
  void churn(double step_seconds) {
    for (RequestId id = 0; id < kConversations; ++id) start_turn(id);
    for (int64_t steps = 0; steps < kTimedSteps; steps += last_turns_ == kConversations) {
      StepResult result;
      result.outputs.resize(scheduler_.plan().tasks.size());
      for (auto& output : result.outputs) output = ScoredToken{.token = random_token()};
      finish_step(std::move(result), step_seconds);
    }
  }

  void time_step() {
    const Stopwatch stopwatch;
    const PlannedStep& planned = scheduler_.plan();
    fragmentation_ = fragmentation(planned.step);
    context_ = std::reduce(planned.step.positions.begin(), planned.step.positions.end());
    StepResult result = executor_.run(planned.step, planned.tasks);
    finish_step(std::move(result), stopwatch.seconds());
    seconds_.push_back(stopwatch.seconds());
  }

  void print() const {
    fmt::print("{:<6}{:>9}{:>15.3f}{:>13}{:>10.2f}\n", name_, context_, fragmentation_,
               pages_moved_, 1000 * median(seconds_));
  }

 private:
  int64_t between(int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }
  TokenId random_token() { return static_cast<TokenId>(between(0, 599)); }

  void start_turn(RequestId id) {
    std::vector<TokenId>& history = histories_[id];
    if (std::ssize(history) > kLongestConversation) history.clear();
    for (int64_t i = between(20, 300); i > 0; --i) history.push_back(random_token());
    const bool last = ++turns_ > kTurns;
    last_turns_ += last;
    scheduler_.add(id, {.prompt = history,
                        .sampling = {.temperature = 1000, .seed = id},
                        .max_tokens = last ? 1000 : between(50, 400)});
  }

  void finish_step(StepResult result, double seconds) {
    for (const RequestUpdate& update : scheduler_.commit(std::move(result), seconds)) {
      if (update.non_finite) fail("the logits are not finite");
      if (update.token) histories_[update.id].push_back(update.token->token);
      if (update.finish) start_turn(update.id);
    }
    if (policy_.defrag == Defrag::kMove) {
      pages_moved_ += defragmenter_.run(cache_, scheduler_.tables(), seconds);
    }
  }

  const char* name_;
  EnginePolicy policy_;
  Executor& executor_;
  PrefixCache cache_;
  Scheduler scheduler_;
  Defragmenter defragmenter_;
  std::vector<std::vector<TokenId>> histories_;
  std::mt19937 random_;
  int64_t turns_ = 0;
  int64_t last_turns_ = 0;
  int64_t pages_moved_ = 0;
  int64_t context_ = 0;
  double fragmentation_ = 0;
  std::vector<double> seconds_;
};

// Returns the seconds that a step of one row for each conversation takes without any context.
double fill_pool(ModelRunner& runner) {
  std::vector<int32_t> pages(pages_for(kLimits.rows));
  std::vector<TokenId> tokens(kLimits.rows);
  std::iota(pages.begin(), pages.end(), 0);
  std::iota(tokens.begin(), tokens.end(), 0);
  double seconds = 0;
  for (const int64_t rows : {kLimits.rows, kConversations}) {
    Step step;
    step.add_sequence(pages, std::span(tokens).first(rows), 0);
    step.output_rows = {0};
    const Stopwatch stopwatch;
    runner.run(step);
    seconds = stopwatch.seconds();
  }
  for (int64_t slot = kLimits.rows; slot < kLimits.pages * kPageSlots; slot += kLimits.rows) {
    runner.backend().copy_slots(0, slot, kLimits.rows);
  }
  return seconds;
}

void run(const char* model) {
  const Checkpoint checkpoint = Checkpoint::open(model);
  auto runner = std::make_unique<ModelRunner>(checkpoint, create_backend({}),
                                              StepLimits{kLimits.rows, kLimits.output_rows});
  runner->load(kLimits.pages);
  const double step_seconds = fill_pool(*runner);
  ModelExecutor executor(std::move(runner), checkpoint.config().vocabulary);

  std::deque<Tier> tiers;
  tiers.emplace_back("off", Defrag::kOff, executor);
  tiers.emplace_back("runs", Defrag::kRuns, executor);
  tiers.emplace_back("move", Defrag::kMove, executor);
  for (Tier& tier : tiers) tier.churn(step_seconds);
  for (int64_t step = 0; step < kTimedSteps; ++step) {
    for (Tier& tier : tiers) tier.time_step();
  }
  fmt::print("{:<6}{:>9}{:>15}{:>13}{:>10}\n", "tier", "context", "fragmentation", "pages moved",
             "step ms");
  for (const Tier& tier : tiers) tier.print();
}

}  // namespace
}  // namespace tacit

int main(int argc, char** argv) {
  if (argc != 2) {
    fmt::print(stderr, "usage: defrag_bench MODEL\n");
    return 2;
  }
  try {
    tacit::run(argv[1]);
  } catch (const std::exception& error) {
    tacit::log::error("{}", error.what());
    return 1;
  }
}
