#include "engine/sampler.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

namespace tacit {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

std::vector<float> random_logits(size_t size, float spread) {
  std::mt19937 random(size);
  std::normal_distribution<float> normal(0, spread);
  std::vector<float> logits(size);
  std::ranges::generate(logits, [&] { return normal(random); });
  return logits;
}

// The share of draws that gives each token. Seeds and positions both vary.
std::vector<double> frequencies(const std::vector<float>& logits, SamplingParams params) {
  constexpr int kDraws = 20000;
  const std::vector<TokenId> history(10);
  Sampler sampler(std::ssize(logits));
  std::vector<double> shares(logits.size());
  for (int draw = 0; draw < kDraws; ++draw) {
    params.seed = draw / 10;
    const OutputTask task{std::span(history).first(1 + draw % 10), 1, &params};
    shares[sampler.run(logits, task)->token] += 1.0 / kDraws;
  }
  return shares;
}

TEST(Sampler, DrawsFromTheFilteredDistribution) {
  std::vector<float> logits{10, 40, 4, 20, 10, 16};
  for (float& logit : logits) logit = std::log(logit);
  const struct {
    const char* name;
    SamplingParams params;
    std::vector<double> weights;
  } cases[] = {
      {"plain", {}, {10, 40, 4, 20, 10, 16}},
      {"greedy", {.temperature = 0}, {0, 1, 0, 0, 0, 0}},
      {"cold", {.temperature = 0.5f}, {100, 1600, 16, 400, 100, 256}},
      {"hottest", {.temperature = 3e38f}, {1, 1, 1, 1, 1, 1}},
      {"top-k", {.top_k = 2}, {0, 40, 0, 20, 0, 0}},
      {"top-k through a tie", {.top_k = 4}, {10, 40, 0, 20, 0, 16}},
      {"top-k past the vocabulary", {.top_k = 99}, {10, 40, 4, 20, 10, 16}},
      {"top-p keeps the token that crosses", {.top_p = 0.61f}, {0, 40, 0, 20, 0, 16}},
      {"top-p through a tie", {.top_p = 0.8f}, {10, 40, 0, 20, 0, 16}},
      {"least top-p", {.top_p = 1e-30f}, {0, 1, 0, 0, 0, 0}},
      {"min-p", {.min_p = 0.3f}, {0, 40, 0, 20, 0, 16}},
      {"min-p of 1", {.min_p = 1}, {0, 1, 0, 0, 0, 0}},
      {"min-p after temperature", {.temperature = 0.5f, .min_p = 0.2f}, {0, 4, 0, 1, 0, 0}},
      {"top-p after top-k", {.top_k = 3, .top_p = 0.7f}, {0, 40, 0, 20, 0, 0}},
      {"top-p after min-p", {.top_p = 0.7f, .min_p = 0.3f}, {0, 40, 0, 20, 0, 0}},
      {"bias", {.logit_bias = {{1, -100}, {2, std::log(10.f)}}}, {10, 0, 40, 20, 10, 16}},
      {"bias before top-k", {.top_k = 1, .logit_bias = {{2, 5}}}, {0, 0, 1, 0, 0, 0}},
  };
  for (const auto& [name, params, weights] : cases) {
    const std::vector<double> shares = frequencies(logits, params);
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (size_t token = 0; token < weights.size(); ++token) {
      EXPECT_NEAR(shares[token], weights[token] / total, weights[token] == 0 ? 0 : 0.014)
          << name << ", token " << token;
    }
  }
}

TEST(Sampler, AppliesBiasAndPenaltiesAsVllmDoes) {
  // The prompt is token 0. The reply has token 1 twice and token 2 once.
  const std::vector<TokenId> history{0, 1, 2, 1};
  const struct {
    const char* name;
    SamplingParams params;
    TokenId token;
    float before;
    float after;
  } cases[] = {
      {"repetition divides a positive logit", {.repetition_penalty = 2}, 1, 3, 1.5f},
      {"repetition multiplies a negative one", {.repetition_penalty = 2}, 2, -3, -6},
      {"repetition covers the prompt", {.repetition_penalty = 2}, 0, 3, 1.5f},
      {"presence counts once", {.presence_penalty = 0.5f}, 1, 3, 2.5f},
      {"frequency counts each time", {.frequency_penalty = 0.5f}, 1, 3, 2},
      {"those two spare the prompt",
       {.repetition_penalty = 2, .presence_penalty = 1, .frequency_penalty = 1},
       0,
       3,
       1.5f},
      {"bias, then repetition, then the rest",
       {.repetition_penalty = 2,
        .presence_penalty = 1,
        .frequency_penalty = 0.25f,
        .logit_bias = {{1, 5}}},
       1,
       3,
       2.5f},
  };
  Sampler sampler(4);
  for (auto [name, params, token, before, after] : cases) {
    params.temperature = 0;
    // Token 3 is never adjusted, so it finds the level at which the adjusted logit lies.
    for (const float margin : {-0.01f, 0.01f}) {
      std::vector<float> logits{-99, -99, -99, after + margin};
      logits[token] = before;
      EXPECT_EQ(sampler.run(logits, {history, 1, &params})->token, margin > 0 ? 3 : token) << name;
    }
  }
}

TEST(Sampler, SurvivesExtremePenalties) {
  const std::vector<TokenId> history{2};
  const SamplingParams params{.repetition_penalty = 1e-38f, .seed = 1};
  EXPECT_EQ(Sampler(3).run(std::vector{9.f, -3e38f, 50.f}, {history, 1, &params})->token, 2);
}

TEST(Sampler, GreedyTakesTheLowestTokenOfATie) {
  const SamplingParams params{.temperature = 0};
  EXPECT_EQ(Sampler(5).run(std::vector{1.f, 2.f, 5.f, 5.f, 5.f}, {.sampling = &params})->token, 2);
}

TEST(Sampler, DependsOnNothingButItsArguments) {
  const std::vector<float> logits = random_logits(1001, 2);
  const std::vector<TokenId> history(30, 5);
  const SamplingParams params{.top_p = 0.9f, .frequency_penalty = 0.1f, .seed = 42};
  const SamplingParams other{.top_k = 9, .repetition_penalty = 3, .seed = 1};
  Sampler busy(1001);
  for (size_t length = history.size(); length > 0; --length) {
    const OutputTask task{std::span(history).first(length), 1, &params};
    busy.run(logits, {history, 3, &other, 4});
    EXPECT_EQ(busy.run(logits, task)->token, Sampler(1001).run(logits, task)->token);
  }
}

TEST(Sampler, ReportsTheModelsOwnLogprobs) {
  const std::vector<float> logits = random_logits(154881, 3);
  double total = 0;
  for (const double logit : logits) total += std::exp(logit);
  std::vector<float> largest(20);
  std::ranges::partial_sort_copy(logits, largest, std::greater());

  Sampler sampler(std::ssize(logits));
  const SamplingParams params{.temperature = 0.3f, .logit_bias = {{77, 100}}, .seed = 1};
  const ScoredToken sampled = *sampler.run(logits, {.sampling = &params, .top_logprobs = 20});
  EXPECT_EQ(sampled.token, 77);
  EXPECT_NEAR(sampled.logprob, logits[77] - std::log(total), 1e-5);
  ASSERT_EQ(sampled.top.size(), largest.size());
  for (size_t rank = 0; rank < largest.size(); ++rank) {
    EXPECT_EQ(logits[sampled.top[rank].token], largest[rank]);
    EXPECT_NEAR(sampled.top[rank].logprob, largest[rank] - std::log(total), 1e-5);
  }

  const ScoredToken known =
      *sampler.run(logits, {.sampling = &params, .top_logprobs = 0, .known_token = 154880});
  EXPECT_EQ(known.token, 154880);
  EXPECT_NEAR(known.logprob, logits.back() - std::log(total), 1e-5);
  EXPECT_TRUE(known.top.empty());
  EXPECT_EQ(sampler.run(logits, {.sampling = &params})->logprob, 0);
}

TEST(Sampler, RefusesLogitsThatAreNotFinite) {
  const SamplingParams params{.temperature = 0};
  Sampler sampler(7);
  for (const float bad : {kInfinity, -kInfinity, std::nanf("")}) {
    for (size_t place = 0; place < 7; ++place) {
      std::vector<float> logits(7, 1);
      logits[place] = bad;
      EXPECT_FALSE(sampler.run(logits, {.sampling = &params})) << bad << " at " << place;
    }
  }
}

TEST(Logits, ExponentialIsAccurate) {
  std::vector<float> values(7999);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i) * -0.01f;
  values.insert(values.end(), {-81, -3e38f});
  std::vector<float> weights(values.size());
  exponentiate(values, 0, 1, weights);
  EXPECT_EQ(weights[0], 1);
  for (size_t i = 0; i < values.size(); ++i) {
    const double exact = values[i] < -80 ? 0 : std::exp(double{values[i]});
    ASSERT_NEAR(weights[i], exact, 4e-7 * exact) << values[i];
  }
}

TEST(Sampler, BansGiveWayOnlyWhereAMaskLeavesNothingElse) {
  const std::vector<float> logits{5, 4, 3, 2, 1};
  const std::vector<TokenId> history{2, 3};
  const std::vector<TokenId> stop{0};
  SamplingParams params{.temperature = 0};
  OutputTask task{.history = history, .prompt_size = 1, .sampling = &params, .top_logprobs = 0};
  Sampler sampler(5);
  task.withheld = stop;
  EXPECT_EQ(sampler.run(logits, task)->token, 1);
  using Words = std::vector<std::vector<TokenId>>;
  params.bad_words = std::make_shared<Words>(Words{{3, 1}, {2, 3, 2}});  // the 2 is the prompt's
  EXPECT_EQ(sampler.run(logits, task)->token, 2);
  params.allowed_tokens = std::make_shared<std::vector<TokenId>>(std::vector{0, 1, 4});
  EXPECT_EQ(sampler.run(logits, task)->token, 4);
  EXPECT_EQ(sampler.run(logits, task)->rank, 5);
  const std::vector<uint32_t> only_banned{0b01010};
  task.allowed = only_banned;
  EXPECT_EQ(sampler.run(logits, task)->token, 1);
}

TEST(Logits, FindBestAgreesWithAStableSort) {
  std::vector<float> logits = random_logits(500, 5);
  for (float& logit : logits) logit = std::round(logit);
  std::vector<TokenId> ranking(logits.size());
  std::iota(ranking.begin(), ranking.end(), 0);
  std::ranges::stable_sort(ranking, std::greater(), [&](TokenId token) { return logits[token]; });
  std::vector<Candidate> best;
  for (const int count : {0, 1, 2, 37, 250, 500, 900}) {
    find_best(logits, count, best);
    EXPECT_TRUE(std::ranges::equal(best, std::span(ranking).first(std::min(count, 500)), {},
                                   &Candidate::token))
        << count;
  }
}

}  // namespace
}  // namespace tacit
