// Routing, on cases worked by hand and against the reference.

#include <cmath>

#include "backend/harness.h"

namespace tacit::test {
namespace {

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

void expect_routed(const Routed& routed, const Routed& expected) {
  EXPECT_EQ(routed.experts, expected.experts);
  EXPECT_LT(relative_errors(routed.weights, expected.weights).largest, kFloatError / 2);
}

TEST_P(OpTest, InRoutingTheBiasChoosesButDoesNotWeigh) {
  const ExpertsConfig config{.count = 4, .used = 2, .normalise = false, .scale = 3};
  expect_routed(route(options(), {9, 0, 0, 1}, {0, 34.6F, 34.5F, 0}, config),
                {{1, 2}, {1.5F, 1.5F}});
}

TEST_P(OpTest, InRoutingTiesGoToTheLowerExpert) {
  const ExpertsConfig config{.count = 4, .used = 2, .normalise = true, .scale = 2.5F};
  expect_routed(route(options(), {0, 1, 1, 1}, {7, 7, 7, 7}, config), {{1, 2}, {1.25F, 1.25F}});
}

TEST_P(OpTest, InRoutingAGroupCountsItsTwoBest) {
  const ExpertsConfig config{.count = 6, .used = 2, .groups = 2, .groups_used = 1};
  expect_routed(route(options(), {0, 0, 0, 0, 0, 0}, {9, 0, 0, 0, 5, 6}, config),
                {{5, 4}, {0.5F, 0.5F}});
}

TEST_P(OpTest, InRoutingSoftmaxSpansAllExpertsAndNeedsNoBias) {
  const std::vector<float> logits{std::log(1.0F), std::log(4.0F), std::log(2.0F), std::log(1.0F)};
  ExpertsConfig config{.count = 4, .used = 2, .gating = ExpertsConfig::Gating::kSoftmax};
  expect_routed(route(options(), logits, {}, config), {{1, 2}, {0.5F, 0.25F}});
  config.normalise = true;
  expect_routed(route(options(), logits, {}, config), {{1, 2}, {2 / 3.0F, 1 / 3.0F}});
}

// This rank has places 2 and 3. Expert 0 is in places 0 and 3, expert 1 in 1, and expert 2 in 2.
TEST_P(OpTest, RoutingCountsEveryPlaceAndKeepsTheChoicesOfItsOwn) {
  Bench bench(options());
  bench->load(0, {});
  Step step;
  step.add_sequence(std::vector{0}, std::vector{0, 0, 0}, 0);
  const Rows logits = bench.rows_of({3, 2, 1, 3, 1, 2, 2, 1, 3}, 3);
  const Routing out{bench->allocate_array<int32_t>(6),
                    bench->allocate_array<float>(6),
                    2,
                    {.table = bench.array<int32_t>({2, 0, 3, 1, 1, 0, 1, 2, 0}),
                     .stride = 3,
                     .own_begin = 2,
                     .own_end = 4,
                     .counts = bench.array<uint32_t>({10, 0, 0, 0})}};
  bench->begin_step(step);
  bench->route(logits, {}, {.count = 3, .used = 2}, out);
  EXPECT_EQ(bench.read(out.experts, 6), (std::vector{-1, -1, 1, 0, 0, -1}));
  EXPECT_EQ(bench.read(out.places.counts, 4), (std::vector<uint32_t>{12, 1, 2, 1}));
}

TEST_P(OpTest, RoutingMatchesTheReferenceAtRealSizes) {
  constexpr auto kSoftmax = ExpertsConfig::Gating::kSoftmax;
  for (const ExpertsConfig& config :
       {ExpertsConfig{.count = 256, .used = 8, .normalise = true, .scale = 2.5F},
        {.count = 256, .used = 8, .groups = 8, .groups_used = 4, .normalise = true},
        {.count = 384, .used = 8},
        {.count = 128, .used = 8, .normalise = true, .gating = kSoftmax, .biased = false},
        {.count = 45, .used = 6, .groups = 3, .groups_used = 2}}) {
    SCOPED_TRACE(::testing::Message() << config.count << " experts, groups " << config.groups);
    Bench source(kReference);
    const std::vector<float> logits = source.results(source.rows(21, config.count));
    std::vector<float> bias = source.results(source.rows(1, config.count));
    for (float& value : bias) value /= 10;
    if (!config.biased) bias.clear();
    const Routed routed = route(options(), logits, bias, config);
    const Routed expected = route(kReference, logits, bias, config);
    EXPECT_EQ(routed.experts, expected.experts);
    EXPECT_LT(relative_errors(routed.weights, expected.weights).typical, kFloatError);
  }
}

}  // namespace
}  // namespace tacit::test
