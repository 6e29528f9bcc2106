// Counting the tokens of experts, and moving experts between ranks, which are threads here.

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

#include "checkpoint/checkpoint.h"
#include "models/placement_search.h"
#include "models/rank_runs.h"
#include "support/errors.h"
#include "support/files.h"

namespace tacit::test {
namespace {

template <class T>
double imbalance_of(const std::vector<T>& loads) {
  return static_cast<double>(std::ranges::max(loads)) * static_cast<double>(loads.size()) /
         std::accumulate(loads.begin(), loads.end(), 0.0);
}

std::unique_ptr<Backend> backend_for(const Parallelism& parallelism, BackendOptions options = {}) {
  options.threads = 1;
  options.parallelism = parallelism;
  return create_backend(options);
}

// A tiny GLM-5 with only its first layer of experts, so that the ranks' totals are that layer's.
class FirstLayers final : public ModelSource {
 public:
  FirstLayers() { config_.layers.resize(2); }

  const ModelConfig& config() const override { return config_; }
  Tensor tensor(std::string_view name, const Shape& shape) const override {
    return checkpoint_.tensor(name, shape);
  }

 private:
  Checkpoint checkpoint_ = Checkpoint::open(data_path("models/glm5-tiny/split"));
  ModelConfig config_ = checkpoint_.config();
};

TEST(Balancing, EvensOutSkewedRoutingWhileServing) {
  constexpr int kRows = 128;
  constexpr int kSteps = 16;
  const FirstLayers layers;
  const SkewedModel model(layers, {1, 0.2F});
  for (const Experts experts : {Experts::kWhole, Experts::kBalanced}) {
    on_ranks(4, experts, [&](const Parallelism& parallelism) {
      Traffic traffic(model, backend_for(parallelism), kRows);
      traffic.run(2);
      EXPECT_GE(imbalance_of(traffic.load().rank_tokens), 1.5);

      traffic.run(kSteps);
      const ExpertLoad before = traffic.load();
      traffic.run(kSteps);
      const ExpertLoad after = traffic.load();
      std::vector<int64_t> tokens(parallelism.ranks());
      std::ranges::transform(after.rank_tokens, before.rank_tokens, tokens.begin(), std::minus());
      EXPECT_EQ(std::reduce(tokens.begin(), tokens.end()),
                int64_t{kSteps} * kRows * model.config().experts->used);
      if (experts == Experts::kBalanced) {
        EXPECT_LT(imbalance_of(tokens), 1.15);
        EXPECT_LT(after.imbalance, before.imbalance);
      } else {
        EXPECT_GE(imbalance_of(tokens), 1.5);
        EXPECT_NEAR(after.imbalance, imbalance_of(tokens), 0.1);
        EXPECT_EQ(after.moves, 0);
      }
    });
  }
}

// The logits and the load that rank 0 sees.
std::pair<std::vector<float>, ExpertLoad> serve(const ModelSource& model, int ranks,
                                                Experts experts, const BackendOptions& options) {
  std::pair<std::vector<float>, ExpertLoad> seen;
  on_ranks(ranks, experts, [&](const Parallelism& parallelism) {
    Traffic traffic(model, backend_for(parallelism, options), 24);
    std::vector<float> logits = traffic.run(10);
    if (parallelism.rank() == 0) seen = {std::move(logits), traffic.load()};
  });
  return seen;
}

// The second model's experts each have a factor, which must move with them.
TEST(Balancing, ChangesNoBitOfADeterministicModel) {
  for (const char* name : {"models/glm5-tiny/split", "models/deepseek32-nvfp4/hf"}) {
    const Checkpoint checkpoint = Checkpoint::open(data_path(name));
    const SkewedModel model(checkpoint, {1, 0.3F});
    for (BackendOptions options : {BackendOptions{},
                                   {.residency = none_in_ram()},
                                   {.residency = {.experts = {{.in_ram = {0, 2}}}}},
                                   {.isa = "reference"}}) {
      options.deterministic = true;
      const auto [logits, load] = serve(model, 3, Experts::kBalanced, options);
      const auto [fixed_logits, fixed_load] = serve(model, 3, Experts::kWhole, options);
      EXPECT_GT(load.moves, 0) << name;
      EXPECT_TRUE(logits == fixed_logits) << name;
      EXPECT_EQ(load.tokens, fixed_load.tokens) << name;
    }
  }
}

TEST(Balancing, OtherwiseChangesOnlyRoundingAndCountsAsOneRankDoes) {
  const Checkpoint checkpoint = Checkpoint::open(data_path("models/glm5-tiny/split"));
  const SkewedModel model(checkpoint, {1, 0.3F});
  const BackendOptions options{.precision = Precision::kFloat32};
  const auto [logits, load] = serve(model, 4, Experts::kBalanced, options);
  const auto [alone_logits, alone_load] = serve(model, 1, Experts::kSplit, options);
  EXPECT_GT(load.moves, 0);
  EXPECT_LT(largest_difference(logits, alone_logits), 1e-3);
  EXPECT_EQ(load.tokens, alone_load.tokens);

  EXPECT_THAT(alone_load.layers, ::testing::ElementsAre(1, 2));
  EXPECT_EQ(alone_load.tokens.at(0), 240) << "every token takes the favourite";
  EXPECT_EQ(alone_load.tokens.at(alone_load.experts), 240);
  EXPECT_THAT(alone_load.rank_tokens, ::testing::IsEmpty());
}

int64_t reads_between(const ExpertPlacement& before, const ExpertPlacement& after) {
  int64_t reads = 0;
  for (int64_t place = 0; place < after.places(); ++place) reads += after.is_new_at(place, before);
  return reads;
}

TEST(Placement, FollowsALongTailedLoadAtGlm5sSizeInAFewBoundedMoves) {
  constexpr int64_t kMostReads = 16;
  std::vector<double> loads(256);
  for (size_t i = 0; i < loads.size(); ++i) loads[i] = 1e5 / static_cast<double>(i + 1);
  ExpertPlacement placement(256, 8, 8);
  for (int shift = 0; shift < 2; ++shift) {
    EXPECT_GT(imbalance_of(placement.rank_loads(loads)), 1.5);
    for (int round = 0; round < 5; ++round) {
      const ExpertPlacement next = improve_placement(placement, loads, kMostReads);
      EXPECT_LE(reads_between(placement, next), kMostReads);
      placement = next;
    }
    EXPECT_LT(imbalance_of(placement.rank_loads(loads)), 1.05);
    for (int32_t expert = 0; expert < 256; ++expert) EXPECT_GT(placement.copies_of(expert), 0);
    std::ranges::reverse(loads);
  }
}

TEST(Placement, WithoutSparePlacesSwapsExperts) {
  const std::vector<double> loads{900, 900, 100, 100};
  EXPECT_THAT(improve_placement({4, 2, 0}, loads, 4).rank_loads(loads), ::testing::Each(1000));
}

TEST(Placement, StaysPutForAnImbalanceThatIsSmallOrCouldBeChance) {
  const ExpertPlacement placement(4, 2, 2);
  for (const std::vector<double>& loads :
       {std::vector<double>{0, 0, 0, 0}, {6, 6, 1, 1}, {52e3, 52e3, 48e3, 48e3}}) {
    EXPECT_TRUE(improve_placement(placement, loads, 4) == placement);
  }
}

TEST(Placement, GivesEveryRankAPlaceAndNoneMoreThanItCanUse) {
  EXPECT_EQ(ExpertPlacement(2, 5, 0).places_of(4).size(), 1);
  EXPECT_EQ(ExpertPlacement(4, 2, 1000).places(), 8);
  EXPECT_THAT([] { ExpertPlacement(4, 2, -1); }, fails_with("spare experts"));
}

}  // namespace
}  // namespace tacit::test
