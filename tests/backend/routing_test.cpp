// Routing, on cases worked by hand.

#include <gmock/gmock.h>

#include <cmath>

#include "backend/harness.h"
#include "support/errors.h"

namespace tacit::test {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatEq;

struct Routed {
  std::vector<int32_t> experts;
  std::vector<float> weights;
};

Routed route(const BackendOptions& options, const std::vector<float>& logits,
             const std::vector<float>& bias, const ExpertsConfig& config) {
  Bench bench(options);
  bench->load(0, {});
  const Rows rows = bench.rows_of(logits, config.count);
  const int64_t chosen = rows.count * config.used;
  const Routing out{bench->allocate_array<int32_t>(chosen), bench->allocate_array<float>(chosen),
                    config.used};
  bench->route(rows, bias.empty() ? Vector{} : bench->upload(bias), config, out);
  return {bench.read(out.experts, chosen), bench.read(out.weights, chosen)};
}

TEST_P(OpTest, InRoutingTheBiasChoosesButDoesNotWeigh) {
  const Routed routed = route(options(), {9, 0, 0, 1}, {0, 34.6F, 34.5F, 0},
                              {.count = 4, .used = 2, .normalise = false, .scale = 3});
  EXPECT_THAT(routed.experts, ElementsAre(1, 2));
  EXPECT_THAT(routed.weights, ElementsAre(FloatEq(1.5F), FloatEq(1.5F)));
}

TEST_P(OpTest, InRoutingTiesGoToTheLowerExpert) {
  const Routed routed = route(options(), {0, 1, 1, 1}, {7, 7, 7, 7},
                              {.count = 4, .used = 2, .normalise = true, .scale = 2.5F});
  EXPECT_THAT(routed.experts, ElementsAre(1, 2));
  EXPECT_THAT(routed.weights, ElementsAre(FloatEq(1.25F), FloatEq(1.25F)));
}

TEST_P(OpTest, InRoutingAGroupCountsItsTwoBest) {
  const Routed routed = route(options(), {0, 0, 0, 0, 0, 0}, {9, 0, 0, 0, 5, 6},
                              {.count = 6, .used = 2, .groups = 2, .groups_used = 1});
  EXPECT_THAT(routed.experts, ElementsAre(5, 4));
}

TEST_P(OpTest, InRoutingSoftmaxSpansAllExpertsAndNeedsNoBias) {
  const std::vector<float> logits{std::log(1.0F), std::log(4.0F), std::log(2.0F), std::log(1.0F)};
  ExpertsConfig config{.count = 4, .used = 2, .gating = ExpertsConfig::Gating::kSoftmax};
  const Routed routed = route(options(), logits, {}, config);
  EXPECT_THAT(routed.experts, ElementsAre(1, 2));
  EXPECT_THAT(routed.weights, ElementsAre(FloatEq(0.5F), FloatEq(0.25F)));

  config.normalise = true;
  EXPECT_THAT(route(options(), logits, {}, config).weights,
              ElementsAre(FloatEq(2 / 3.0F), FloatEq(1 / 3.0F)));
}

TEST(CreateBackend, NamesTheInstructionSetsWhenAskedForAnother) {
  EXPECT_THAT([] { create_backend({.isa = "mmx"}); }, fails_with("mmx", "portable"));
}

}  // namespace
}  // namespace tacit::test
