#pragma once

#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include "base/token.h"

namespace tacit {

// The drafted rows that follow a stream's own in a step. That one is row 0 of the tree, and entry j
// of these is row j + 1, which comes after its parent.
struct DraftTree {
  static DraftTree chain_of(std::span<const TokenId> drafts) {
    DraftTree chain{{drafts.begin(), drafts.end()}, std::vector<int32_t>(drafts.size())};
    std::iota(chain.parents.begin(), chain.parents.end(), 0);
    return chain;
  }

  int64_t nodes() const { return std::ssize(tokens); }

  bool is_chain() const {
    for (int32_t node = 0; node < nodes(); ++node) {
      if (parents[node] != node) return false;
    }
    return true;
  }

  std::optional<int32_t> child(int32_t row, TokenId token) const {
    for (int32_t node = row; node < nodes(); ++node) {
      if (parents[node] == row && tokens[node] == token) return node + 1;
    }
    return std::nullopt;
  }

  int32_t depth(int32_t row) const {
    int32_t steps = 0;
    for (; row > 0; row = parents[row - 1]) ++steps;
    return steps;
  }

  std::vector<TokenId> tokens;
  std::vector<int32_t> parents;  // rows
};

}  // namespace tacit
