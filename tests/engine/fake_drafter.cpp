#include "engine/fake_drafter.h"

#include <gtest/gtest.h>

#include "engine/fake_executor.h"
#include "engine/sequence.h"

namespace tacit::test {

void FakeDrafter::grow(std::span<Draft* const> drafts) {
  for (Draft* draft : drafts) {
    if (as_model_) {
      const PageTable& table = draft->sequence->table;
      EXPECT_GT(std::ssize(table.pages) * kPageSlots, table.size + std::ssize(draft->expanded));
      add_children(*draft, draft->tip);
      continue;
    }
    for (int32_t node = kRoot; std::ssize(draft->nodes) < draft->most_nodes;) {
      node = add_children(*draft, node);
    }
  }
}

void FakeDrafter::follow(const VerifiedStep& verified) {
  const Step& step = verified.step;
  ASSERT_EQ(std::ssize(verified.next_tokens), step.rows());
  end_rows_.clear();
  for (const auto& [id, end] : verified.ends) end_rows_[id] = end;
  if (step.rows() == 0) return;
  // Whatever row ends a sequence, each of its ancestors in the step is followed by the next.
  for (const auto& [id, end] : verified.ends) {
    const int64_t first = step.row_offsets[step.sequence_of(end)];
    const int32_t base = step.positions[first];
    for (int32_t position = base; position < step.positions[end]; ++position) {
      EXPECT_EQ(verified.next_tokens[first + step.place_seen(end, position) - base],
                step.tokens[first + step.place_seen(end, position + 1) - base]);
    }
  }
}

std::optional<int64_t> FakeDrafter::end_row(RequestId id) const {
  return end_rows_.contains(id) ? std::optional(end_rows_.at(id)) : std::nullopt;
}

int32_t FakeDrafter::add_children(Draft& draft, int32_t parent) {
  std::vector<TokenId> history = draft.sequence->tokens;
  for (int32_t node = parent; node != kRoot; node = draft.nodes[node].parent) {
    history.insert(history.begin() + draft.known_tokens, draft.nodes[node].token);
  }
  const auto children = static_cast<int32_t>(1 + random_() % draft.most_children);
  const auto favourite = static_cast<int32_t>(random_() % children);
  const bool right = std::bernoulli_distribution(accuracy_)(random_);
  const TokenId first = fake_next_token(history) + (right ? kPoisonToken - favourite : 1);
  for (int32_t child = 0; child < children; ++child) {
    draft.nodes.push_back({(first + child) % kPoisonToken, parent, 0.8F});
  }
  return static_cast<int32_t>(draft.nodes.size()) - children + favourite;
}

Drafters fake_drafters(double accuracy, bool as_model) {
  Drafters drafters;
  drafters.push_back(std::make_unique<FakeDrafter>(accuracy, as_model));
  return drafters;
}

}  // namespace tacit::test
