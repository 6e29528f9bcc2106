// Drawing tokens on the card, against probabilities worked out here.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "backend/harness.h"

namespace tacit::test {
namespace {

// Of each token, by the definition in token_drawer.h.
std::vector<double> probabilities(const std::vector<float>& logits, const Draw& draw) {
  std::vector<int> ranked(logits.size());
  std::iota(ranked.begin(), ranked.end(), 0);
  std::ranges::stable_sort(ranked, [&](int a, int b) { return logits[a] > logits[b]; });
  if (draw.top_k > 0) ranked.resize(draw.top_k);
  const auto weight = [&](int token) {
    return std::exp((double{logits[token]} - logits[ranked[0]]) / draw.temperature);
  };
  while (weight(ranked.back()) < draw.min_p) ranked.pop_back();
  double mass = 0;
  for (const int token : ranked) mass += weight(token);

  std::vector<double> result(logits.size());
  double kept = 0;
  for (const int token : ranked) {
    if (kept >= draw.top_p * mass) break;
    kept += result[token] = weight(token);
  }
  for (double& probability : result) probability /= kept;
  return result;
}

class Drawer {
 public:
  explicit Drawer(const BackendOptions& options) : bench_(options) { bench_->load(0, {}); }

  // A row for each draw, all with the same logits.
  std::vector<TokenId> draw(const std::vector<float>& logits, const std::vector<Draw>& draws) {
    const Rows rows{bench_.array(logits), std::ssize(draws), std::ssize(logits), 0};
    bench_->token_drawer()->start(rows, draws);
    const std::span tokens = bench_->token_drawer()->finish();
    return {tokens.begin(), tokens.end()};
  }

 private:
  Bench bench_;
};

std::vector<Draw> with_keys(Draw draw, int count) {
  std::vector<Draw> draws(count, draw);
  for (int i = 0; i < count; ++i) draws[i].key = i;
  return draws;
}

void expect_distribution(const std::vector<TokenId>& tokens, const std::vector<double>& expected) {
  std::vector<int> counts(expected.size());
  for (const TokenId token : tokens) ++counts.at(token);
  for (size_t token = 0; token < expected.size(); ++token) {
    const double mean = static_cast<double>(tokens.size()) * expected[token];
    // Four deviations, and a little for tokens too rare for that to hold.
    const double allowed = mean == 0 ? 0 : 4 * std::sqrt(mean * (1 - expected[token])) + 2;
    EXPECT_LE(std::abs(counts[token] - mean), allowed) << "token " << token << ", mean " << mean;
  }
}

TEST_P(OpTest, DrawsFollowTheDistributionAfterEachCut) {
  if (GetParam().precision == Precision::kFloat32) GTEST_SKIP() << "the same as in auto";
  // A few likely tokens, with a tie, spread among unlikely ones.
  std::vector<float> logits(1500, -9);
  const std::array likely{1.0F, 2.0F, 0.5F, 1.0F, 1.5F, 0.0F, -1.0F};
  for (size_t i = 0; i < likely.size(); ++i) logits[249 * i + 5] = likely[i];
  Drawer drawer(options());
  int number = 0;
  for (const Draw& draw : {Draw{.temperature = 1},
                           {.temperature = 0.5F, .min_p = 0.1F},
                           {.temperature = 2, .top_k = 3},
                           {.temperature = 1, .top_p = 0.6F},
                           {.temperature = 1.5F, .min_p = 0.01F, .top_p = 0.8F, .top_k = 5}}) {
    SCOPED_TRACE(::testing::Message() << "setting " << number++);
    expect_distribution(drawer.draw(logits, with_keys(draw, 300)), probabilities(logits, draw));
  }
}

TEST_P(OpTest, ADrawDependsOnItsKeyAlone) {
  Bench source(kReference);
  const std::vector<float> logits = source.results(source.rows(1, 5000));
  const std::vector<Draw> draws = with_keys({.temperature = 1, .top_p = 0.9F}, 12);
  Drawer drawer(options());
  std::vector<TokenId> reversed = drawer.draw(logits, {draws.rbegin(), draws.rend()});
  std::ranges::reverse(reversed);
  EXPECT_EQ(drawer.draw(logits, draws), reversed);
  EXPECT_EQ(drawer.draw(logits, {draws[7]})[0], reversed[7]);
  EXPECT_LT(std::ranges::count(reversed, reversed[0]), 3);
}

TEST_P(OpTest, TheBestTokenIsTheLowerOfATieInAWholeVocabulary) {
  Bench source(kReference);
  std::vector<float> logits = source.results(source.rows(1, 154'881));
  logits[77'001] = logits[154'880] = 7;
  const std::vector<Draw> greedy{
      {}, {.temperature = 1, .top_k = 1, .key = 1}, {.temperature = 1, .top_p = 1e-6F, .key = 2}};
  Drawer drawer(options());
  EXPECT_EQ(drawer.draw(logits, greedy), std::vector(3, 77'001));
  logits[154'880] = 8;
  EXPECT_EQ(drawer.draw(logits, greedy), std::vector(3, 154'880));
  for (const float flaw : {NAN, INFINITY}) {
    logits[9] = flaw;
    EXPECT_EQ(drawer.draw(logits, greedy), std::vector(3, TokenDrawer::kNotFinite));
  }
}

TEST_P(OpTest, TheNextStepEmbedsTokensThatTheHostHasNotSeen) {
  const auto embedded = [](const std::vector<TokenId>& tokens) {
    Bench bench(options());
    const Matrix* table = bench.matrix(WeightType::kQ8_0, {4, 64}, MatrixUse::kLookup);
    bench->load(kPageSlots, {});
    const Rows first = bench.rows_of({0, 0, 1, 0, 0, NAN, 0, 0, 0, 0, 0, 1}, 4);
    const Rows second = bench.rows_of({0, 1, 0, 0}, 4);
    const Rows out = bench.rows(4, 64);
    Step step;
    step.add_sequence(std::array{0}, tokens, 0);

    TokenDrawer& drawer = *bench->token_drawer();
    drawer.start(first, std::vector<Draw>(3));
    bench->begin_step(step);
    bench->enqueue(op::Embed{table, 0, out});
    drawer.start(second, std::vector<Draw>(1));
    EXPECT_TRUE(std::ranges::equal(drawer.finish(), std::array{2, TokenDrawer::kNotFinite, 3}));
    EXPECT_TRUE(std::ranges::equal(drawer.finish(), std::array{1}));
    return bench.results(out);
  };
  EXPECT_EQ(embedded({drawn_token(2), 1, drawn_token(0), drawn_token(1)}), embedded({3, 1, 2, 0}));
}

}  // namespace
}  // namespace tacit::test
