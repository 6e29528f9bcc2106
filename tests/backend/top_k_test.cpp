#include "backend/cpu/top_k.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "backend/reference/maths.h"

namespace tacit::test {
namespace {

TEST(TopK, AgreesWithSortingWhateverTheScores) {
  const std::vector<float> awkward{0.F, -0.F, 1.F, 1.0001F, -1.F, INFINITY, -INFINITY, NAN, 1e-40F};
  std::mt19937 random(3);
  cpu::TopK top_k;
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<float> scores(1 + random() % 200);
    for (float& score : scores) {
      score = trial % 2 == 0 ? awkward[random() % awkward.size()]
                             : std::normal_distribution<float>()(random);
    }
    std::vector<int32_t> chosen(1 + random() % scores.size());
    top_k.choose(scores, chosen);
    std::vector<int32_t> expected = reference::best_indices(scores, std::ssize(chosen));
    std::ranges::sort(expected);
    ASSERT_EQ(chosen, expected) << "trial " << trial;
  }
}

}  // namespace
}  // namespace tacit::test
