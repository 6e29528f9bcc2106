#include "cli/divergence.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>

#include "support/errors.h"

namespace tacit {
namespace {

TEST(Divergence, MatchesACaseWorkedByHand) {
  const std::array three_to_one{std::log(3.F) + 100, 100.F};
  const std::array one_to_three{0.F, std::log(3.F)};
  Divergence divergence;
  divergence.add(three_to_one, one_to_three, 0);
  divergence.add(one_to_three, one_to_three, 1);
  EXPECT_NEAR(divergence.largest_kl(), std::log(3) / 2, 1e-5);
  EXPECT_NEAR(divergence.mean_kl(), std::log(3) / 4, 1e-5);
  EXPECT_NEAR(divergence.baseline_perplexity(), 4.0 / 3, 1e-5);
  EXPECT_NEAR(divergence.tested_perplexity(), 4 / std::sqrt(3), 1e-5);
  EXPECT_EQ(divergence.top1_agreement(), 0.5);
}

TEST(Divergence, RefusesLogitsThatAreNotFinite) {
  EXPECT_THAT([] { Divergence().add(std::array{0.F, 1.F}, std::array{0.F, NAN}, 0); },
              test::fails_with("not finite"));
}

}  // namespace
}  // namespace tacit
