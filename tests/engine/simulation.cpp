#include "engine/simulation.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "engine/defragmenter.h"

namespace tacit::test {
namespace {

void expect_prompt_scores(const Outcome& outcome) {
  const std::span<const TokenId> prompt = outcome.request.prompt;
  ASSERT_EQ(outcome.scores != nullptr, outcome.request.score_prompt);
  if (!outcome.scores) return;
  ASSERT_EQ(outcome.scores->size(), prompt.size() - 1);
  for (size_t i = 1; i < prompt.size(); ++i) {
    EXPECT_EQ((*outcome.scores)[i - 1].token, prompt[i]);
    EXPECT_EQ((*outcome.scores)[i - 1].logprob, fake_logprob(prompt.first(i)));
  }
}

}  // namespace

void expect_as_if_alone(const Outcome& outcome) {
  const GenerationRequest& request = outcome.request;
  std::vector<TokenId> expected = fake_reply(request.prompt, request.max_tokens);
  if (outcome.finish == FinishReason::kCancelled) {
    expected.resize(std::min(expected.size(), outcome.reply.size()));
    EXPECT_EQ(outcome.reply, expected);
    return;
  }
  const bool poisoned = request.prompt.front() == kPoisonToken && request.max_tokens > 0;
  ASSERT_EQ(outcome.failed, poisoned);
  if (poisoned) return;

  const auto stop = std::ranges::find_first_of(expected, request.stop_tokens);
  EXPECT_EQ(outcome.finish,
            stop == expected.end() ? FinishReason::kLength : FinishReason::kStopToken);
  if (stop != expected.end()) expected.erase(stop + 1, expected.end());
  EXPECT_EQ(outcome.reply, expected);
  expect_prompt_scores(outcome);
}

GenerationRequest request_of(int64_t prompt_size, int64_t max_tokens, TokenId fill) {
  return {.prompt = std::vector<TokenId>(prompt_size, fill), .max_tokens = max_tokens};
}

Simulation::Simulation(SchedulerLimits limits, EnginePolicy policy,
                       std::unique_ptr<BlockStore> store, Drafters drafters,
                       std::vector<ChainShape> chains)
    : executor(limits),
      cache(limits.pages, policy, executor),
      states(limits.states > 0 ? std::make_unique<StateCache>(limits.states, executor) : nullptr),
      disk(store ? std::make_unique<DiskTier>(std::move(store), cache, executor, states.get())
                 : nullptr),
      speculator(drafters.empty()
                     ? nullptr
                     : std::make_unique<Speculator>(std::move(drafters), policy.speculation,
                                                    std::move(chains))),
      scheduler(limits, policy, cache, disk.get(), speculator.get(), states.get()),
      moves_pages_(policy.defrag == Defrag::kMove) {}

RequestId Simulation::add(const GenerationRequest& request) {
  return add_together({request});
}

RequestId Simulation::add_together(const std::vector<GenerationRequest>& requests) {
  const RequestId first = outcomes.size();
  std::vector<Choice> choices;
  for (const GenerationRequest& request : requests) {
    choices.push_back({outcomes.size(), request});
    choices.back().request.sampling.seed = 0;
    outcomes.push_back({.request = request});
  }
  scheduler.add_together(std::move(choices));
  return first;
}

void Simulation::cancel(RequestId id) {
  scheduler.remove(id);
  if (!outcomes[id].ended()) outcomes[id].finish = FinishReason::kCancelled;
  EXPECT_TRUE(scheduler.audit());
}

Step Simulation::step() {
  const auto start = [&](const PlannedStep& planned) {
    in_flight_.push_back(planned);
    planned.start_on(executor);
  };
  if (!scheduler.has_step_in_flight()) start(scheduler.plan());
  if (const PlannedStep* next = executor.overlaps() ? scheduler.plan_ahead() : nullptr) {
    start(*next);
    ++overlapped_steps;
  }
  PlannedStep step = std::move(in_flight_.front());
  in_flight_.pop_front();
  chained_steps += step.chains ? 1 : 0;
  rows += step.rows();
  const double cost = step_cost(step.rows());
  clock += cost;
  for (const RequestUpdate& update : scheduler.commit(executor.finish(), cost)) record(update);
  if (moves_pages_) pages_moved += gather_pages(cache, scheduler.tables());
  EXPECT_TRUE(scheduler.audit());
  return std::move(step.step);
}

void Simulation::fail_step() {
  const PlannedStep* planned =
      scheduler.has_step_in_flight() ? scheduler.plan_ahead() : &scheduler.plan();
  executor.faulty = true;
  if (planned != nullptr) planned->start_on(executor);
  executor.faulty = false;
  executor.discard();
  in_flight_.clear();
  for (const RequestId id : scheduler.abandon()) cancel(id);
}

void Simulation::drain() {
  while (!scheduler.idle() && !::testing::Test::HasFailure()) step();
}

Outcome Simulation::serve(const GenerationRequest& request) {
  const RequestId id = add(request);
  drain();
  expect_as_if_alone(outcomes[id]);
  return outcomes[id];
}

void Simulation::record(const RequestUpdate& update) {
  Outcome& outcome = outcomes.at(update.id);
  EXPECT_FALSE(outcome.ended());
  if (update.cached_tokens) {
    EXPECT_TRUE(!outcome.cached_tokens && outcome.reply.empty());
    outcome.cached_tokens = update.cached_tokens;
  }
  if (update.prompt_scores) {
    EXPECT_TRUE(!outcome.scores && outcome.reply.empty());
    outcome.scores = update.prompt_scores;
  }
  if (update.token) outcome.reply.push_back(update.token->token);
  outcome.finish = update.finish;
  outcome.failed = update.non_finite;
}

}  // namespace tacit::test
