#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "base/error.h"
#include "engine/engine.h"
#include "engine/fake_drafter.h"
#include "engine/recorder.h"
#include "engine/simulation.h"
#include "engine/speculation/ngram_drafter.h"

namespace tacit::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;

constexpr SchedulerLimits kDraftLimits{.pages = 600, .sequences = 8, .rows = 64, .output_rows = 64};

// Each node's token and parent.
std::vector<std::pair<TokenId, int32_t>> look_up(NgramDrafter& drafter, const Sequence& sequence,
                                                 int64_t nodes, int64_t children = 4) {
  Draft draft{.sequence = &sequence, .most_nodes = nodes, .most_children = children};
  drafter.grow(std::array{&draft});
  std::vector<std::pair<TokenId, int32_t>> tree;
  tree.reserve(draft.nodes.size());
  for (const DraftNode& node : draft.nodes) tree.emplace_back(node.token, node.parent);
  return tree;
}

auto look_up(std::vector<TokenId> tokens, int64_t nodes, int64_t children = 4) {
  NgramDrafter drafter;
  return look_up(drafter, Sequence(1, {.prompt = std::move(tokens)}), nodes, children);
}

TEST(NgramDrafter, ProposesWhatFollowedTheSameTokensBefore) {
  EXPECT_THAT(look_up({1, 2, 3, 4, 5, 9, 1, 2}, 3),
              ElementsAre(Pair(3, kRoot), Pair(4, 0), Pair(5, 1)));
  EXPECT_THAT(look_up({1, 2, 3, 4, 5, 9, 2}, 3), IsEmpty());
  EXPECT_THAT(look_up({1}, 3), IsEmpty());
}

TEST(NgramDrafter, GoesOnWithARepetitionPastItsEnd) {
  EXPECT_THAT(look_up({7, 8, 7, 8}, 3), ElementsAre(Pair(7, kRoot), Pair(8, 0), Pair(7, 1)));
}

TEST(NgramDrafter, BranchesWherePlacesDisagreeAndPrefersTheLongerMatch) {
  const std::vector<TokenId> tokens{0, 1, 2, 3, 4, 30, 31, 9, 1, 2, 3, 4, 40, 41, 0, 1, 2, 3, 4};
  EXPECT_THAT(look_up(tokens, 3), ElementsAre(Pair(30, kRoot), Pair(31, 0), Pair(40, kRoot)));
  EXPECT_THAT(look_up(tokens, 3, 1), ElementsAre(Pair(30, kRoot), Pair(31, 0), Pair(9, 1)));
}

TEST(NgramDrafter, FindsADistantPlaceAsTheSequenceGrows) {
  // With four kinds of token, every short run has occurred many times since.
  std::mt19937 random(1);
  std::vector<TokenId> file(3000);
  for (TokenId& token : file) token = static_cast<TokenId>(random() % 4);
  NgramDrafter drafter;
  Sequence sequence(1, {.prompt = file});
  for (int64_t copied = 0; copied < 2000; ++copied) {
    const auto tree = look_up(drafter, sequence, 1);
    if (copied >= 30) {
      ASSERT_THAT(tree, ElementsAre(Pair(file[copied], kRoot))) << copied;
    }
    sequence.tokens.push_back(file[copied]);
  }
}

TEST(StepCost, TellsTheCostOfANodeFromNoiseAndDrift) {
  for (const double per_node : {0.03, 0.2, 0.8}) {
    std::mt19937 random(1);
    StepCost cost(1);
    for (int step = 0; step < 300; ++step) {
      const auto nodes = static_cast<int64_t>(random() % 8);
      const double plain = 5 * (1 + step / 300.0);
      const double noise = step % 50 == 0 ? 10 : std::lognormal_distribution(0.0, 0.05)(random);
      cost.learn(1, nodes, plain * (1 + per_node * static_cast<double>(nodes)) * noise);
    }
    EXPECT_NEAR(cost.per_node(), per_node, 0.01 + 0.2 * per_node);
    EXPECT_NEAR(cost.plain(), 10, 1.5);
  }
}

TEST(StepCost, ForgetsAHighCostThatIsNoLongerMeasured) {
  StepCost cost(1);
  for (int step = 0; step < 40; ++step) cost.learn(1, step % 2, step % 2 == 0 ? 1 : 5);
  EXPECT_GT(cost.per_node(), 0.95);
  for (int step = 0; step < 1000; ++step) cost.learn(1, 0, 1);
  EXPECT_LT(cost.per_node(), 0.5);
}

// In the simulation's costs.
double speedup(double accuracy, int64_t streams, SpeculationPolicy policy = {.children = 1}) {
  const auto time_with = [&](Drafters drafters) {
    Simulation simulation(kDraftLimits, {.speculation = policy}, nullptr, std::move(drafters));
    for (TokenId stream = 0; stream < streams; ++stream) simulation.add(request_of(3, 400, stream));
    simulation.drain();
    std::ranges::for_each(simulation.outcomes, expect_as_if_alone);
    return simulation.clock;
  };
  return time_with({}) / time_with(fake_drafters(accuracy));
}

TEST(Speculator, SizesDraftsByWhatTheyBring) {
  // At best, 15 nodes give 11.2 tokens for 26 / 11 of a step, and 2 give 1.75 for 13 / 11. The
  // first reply is over after 40 steps, many of which go to learning that.
  EXPECT_GT(speedup(0.95, 1), 0.75 * 11.2 * 11 / 26);
  EXPECT_GT(speedup(0.5, 1), 0.9 * 1.75 * 11 / 13);
  EXPECT_GT(speedup(0, 1), 0.97);
  EXPECT_GT(speedup(0.3, 8), 0.97);
  EXPECT_LT(speedup(0, 1, {.always = true}), 0.93);
}

TEST(Chains, HaveTheLengthsThatTheFlagsAllow) {
  EXPECT_THAT(chain_lengths({}), ElementsAre(0, 1, 3));
  EXPECT_THAT(chain_lengths({.nodes = 2}), ElementsAre(0, 1, 2));
  EXPECT_THAT(chain_lengths({.nodes = 40}), ElementsAre(0, 1, 3, 7));
  EXPECT_THAT(chain_lengths({.always = true}), ElementsAre(1, 3));
  EXPECT_THAT(chain_lengths({.always = true, .nodes = 5}), ElementsAre(5));
  EXPECT_THAT(chain_lengths({.always = true, .nodes = 8}), IsEmpty());
}

struct ChainedRun {
  double speedup = 0;  // in the simulation's costs
  double share_chained = 0;
  double share_overlapped = 0;
};

// As --speculative auto: a drafter without a model, and a model that drafts on the device.
ChainedRun run_chained(double lookup_accuracy, double model_accuracy, int64_t streams) {
  constexpr int64_t kTokens = 600;
  Drafters drafters = fake_drafters(lookup_accuracy);
  drafters.push_back(std::make_unique<FakeDrafter>(model_accuracy, /*as_model=*/true));
  Simulation simulation(kDraftLimits, {.speculation = {.children = 1}}, nullptr,
                        std::move(drafters), {{0, 8}, {1, 8}, {3, 8}});
  simulation.executor.draws = true;
  simulation.executor.chain_accuracy = model_accuracy;
  for (TokenId stream = 0; stream < streams; ++stream)
    simulation.add(request_of(3, kTokens, stream));
  double steps = 0;
  for (; !simulation.scheduler.idle(); ++steps) simulation.step();
  std::ranges::for_each(simulation.outcomes, expect_as_if_alone);
  return {kTokens * Simulation::step_cost(streams) / simulation.clock,
          static_cast<double>(simulation.chained_steps) / steps,
          static_cast<double>(simulation.overlapped_steps) / steps};
}

TEST(Chains, AreAsLongAsPaysAndOverlapEvenWithoutDrafts) {
  // Three drafts give 2.95 tokens for 14 / 11 of a step, or with 8 streams, for 42 / 18.
  EXPECT_GT(run_chained(0, 0.8, 1).speedup, 0.9 * 2.95 * 11 / 14);
  EXPECT_GT(run_chained(0, 0.8, 8).speedup, 0.9 * 2.95 * 18 / 42);
  for (const int64_t streams : {1, 8}) {
    const ChainedRun hopeless = run_chained(0, 0, streams);
    EXPECT_GT(hopeless.speedup, 0.95);
    EXPECT_GT(hopeless.share_overlapped, 0.95);
  }
}

TEST(Chains, GiveWayToALookupThatPromisesMore) {
  EXPECT_LT(run_chained(0.98, 0.3, 1).share_chained, 0.3);
}

TEST(Speculator, VerifiesATreeInTheSameStepAsAPrompt) {
  Simulation simulation(kDraftLimits,
                        {.decode_share = 0, .speculation = {.always = true, .nodes = 9}}, nullptr,
                        fake_drafters(1));
  simulation.add(request_of(3, 40));
  simulation.step();
  simulation.add(request_of(200, 1, 2));
  const Step step = simulation.step();
  EXPECT_THAT(step.row_offsets, ElementsAre(0, 10, kDraftLimits.rows));
  EXPECT_EQ(std::ssize(step.ancestors), kDraftLimits.rows);
  simulation.drain();
  std::ranges::for_each(simulation.outcomes, expect_as_if_alone);
}

TEST(Speculator, AListenerCanStopInTheMiddleOfAPath) {
  Engine engine(std::make_unique<FakeExecutor>(kDraftLimits), {kDraftLimits, 100, kFakeVocabulary},
                {.speculation = {.always = true, .nodes = 20, .children = 1}}, nullptr,
                fake_drafters(1));
  const auto recorder = std::make_shared<Recorder>();
  recorder->go_on = [](size_t tokens) { return tokens < 5; };
  engine.submit({.prompt = {1}, .max_tokens = 12}, recorder);
  EXPECT_EQ(recorder->wait().finish, FinishReason::kStopped);
  EXPECT_EQ(recorder->reply, fake_reply({1}, 5));
  const EngineMetrics metrics = engine.metrics();
  EXPECT_EQ(metrics.generated_tokens, 5);
  EXPECT_EQ(metrics.speculation.drafts, 1);
  EXPECT_EQ(metrics.speculation.draft_tokens, 10);
  EXPECT_EQ(metrics.speculation.accepted_tokens, 10);
}

TEST(Speculator, ADraftModelThatFailsChangesNoReply) {
  struct FailsToGoDeeper final : Drafter {
    bool runs_model() const override { return true; }
    void grow(std::span<Draft* const> drafts) override {
      if (drafts.front()->expanded.size() == 2) fail("not enough GPU memory");
      working.grow(drafts);
    }
    FakeDrafter working{1, true};
  };
  Drafters drafters;
  drafters.push_back(std::make_unique<FailsToGoDeeper>());
  Engine engine(std::make_unique<FakeExecutor>(kDraftLimits), {kDraftLimits, 100, kFakeVocabulary},
                {.speculation = {.always = true, .nodes = 8, .children = 1}}, nullptr,
                std::move(drafters));
  const auto recorder = std::make_shared<Recorder>();
  engine.submit({.prompt = {1}, .max_tokens = 13}, recorder);
  EXPECT_EQ(recorder->wait().finish, FinishReason::kLength);
  EXPECT_EQ(recorder->reply, fake_reply({1}, 13));
  EXPECT_EQ(engine.metrics().speculation.accepted_tokens, 8);
}

}  // namespace
}  // namespace tacit::test
