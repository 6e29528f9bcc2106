#include "tokenizer/merge_queue.h"

#include <gtest/gtest.h>

#include <random>
#include <set>
#include <utility>

namespace tacit {
namespace {

TEST(MergeQueue, GivesTheLeastEntryWhateverTheLengthOfThePiece) {
  std::mt19937 random(1);
  MergeQueue queue;
  for (const size_t symbols : {10, 1'000'000, 10, 1'000'000}) {
    queue.expect(symbols);
    std::multiset<std::pair<uint32_t, uint32_t>> expected;
    const auto push = [&] {
      const auto entry = expected.emplace(random() % 20, random() % 50);
      queue.push({entry->first, entry->second});
    };
    for (int i = 0; i < 500; ++i) push();
    while (!expected.empty()) {
      ASSERT_FALSE(queue.empty());
      const auto [rank, position] = queue.pop();
      ASSERT_EQ(std::pair(rank, position), expected.extract(expected.begin()).value());
      if (random() % 3 > 0) push();
    }
    EXPECT_TRUE(queue.empty());
  }
}

}  // namespace
}  // namespace tacit
