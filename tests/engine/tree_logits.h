#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <memory>
#include <random>
#include <vector>

#include "backend/backend.h"
#include "checkpoint/checkpoint.h"
#include "models/runner.h"

namespace tacit::test {

// Runs a random tree after a prompt of `cached` tokens, and then each node alone after its path.
// Both must fit 64 places.
inline void expect_logits_of_paths(const Checkpoint& checkpoint, std::unique_ptr<Backend> backend,
                                   int32_t cached, int32_t nodes) {
  constexpr std::array kPages{2, 0, 3, 1};
  const int64_t vocabulary = checkpoint.config().vocabulary;
  ModelRunner runner(checkpoint, std::move(backend), {64, nodes + 1});
  runner.load(kPages.size());

  std::mt19937 random(cached);
  std::vector<TokenId> tokens(cached + 1 + nodes);
  for (TokenId& token : tokens) token = static_cast<TokenId>(random() % vocabulary);
  Step prompt;
  prompt.add_sequence(kPages, std::span(tokens).first(cached), 0);
  runner.run(prompt);

  // Depth first, so that a row's ancestors are the last to have been decoded at their positions.
  std::vector<int32_t> parents;
  std::vector<int32_t> path{0};
  for (int32_t row = 1; row <= nodes; ++row) {
    while (path.size() > 1 && random() % 5 < 2) path.pop_back();
    parents.push_back(path.back());
    path.push_back(row);
  }
  Step tree;
  tree.add_sequence(kPages, std::span(tokens).subspan(cached), cached);
  tree.branch(parents);
  ASSERT_LT(std::ranges::max(tree.positions), cached + nodes) << "the tree has no branch";
  for (int32_t row = 0; row <= nodes; ++row) tree.output_rows.push_back(row);
  const std::span<const float> shown = runner.run(tree);
  const std::vector<float> logits(shown.begin(), shown.end());

  for (int32_t row = 0; row <= nodes; ++row) {
    Step alone{.output_rows = {0}};
    alone.add_sequence(kPages, std::span(tree.tokens).subspan(row, 1), tree.positions[row]);
    EXPECT_TRUE(std::ranges::equal(runner.run(alone),
                                   std::span(logits).subspan(row * vocabulary, vocabulary)))
        << "row " << row << " after " << cached;
  }
}

}  // namespace tacit::test
