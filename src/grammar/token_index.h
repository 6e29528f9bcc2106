#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "grammar/char_set.h"
#include "grammar/state_table.h"
#include "grammar/token_mask.h"

namespace tacit {
class Tokenizer;
}

namespace tacit::grammar {

// A vocabulary, arranged to find the tokens that a state allows.
//
// A walk over a trie of the tokens leaves a branch at its first forbidden byte, so it is quick
// where little is allowed. Where nearly everything is, as in a string, most tokens are taken from a
// ready-made mask, and the walk covers only the others.
class TokenIndex {
 public:
  explicit TokenIndex(const Tokenizer& tokenizer);

  const Tokenizer& tokenizer() const { return tokenizer_; }
  bool is_special(TokenId token) const { return special_.allows(token); }

  // The longest special token that `text` starts with.
  std::optional<TokenId> leading_special(std::string_view text) const;

  // The ordinary tokens that `text` starts with, and those that have a '"'.
  std::vector<TokenId> leading_tokens(std::string_view text) const;
  const std::vector<TokenId>& quote_tokens() const { return quote_tokens_; }

  // Null if that takes more than `steps`.
  std::optional<TokenMask> allowed(StateTable& table, StateId state, int64_t steps) const;

  // Those of them that take about `steps` to find, single bytes first, and at least one.
  TokenMask some_allowed(StateTable& table, StateId state, int64_t steps) const;

 private:
  static constexpr TokenId kNoToken = -1;

  // A trie is its nodes in depth-first order.
  struct TrieNode {
    TokenId token = kNoToken;  // that ends with this byte
    int32_t end = 0;           // of the nodes below it
    uint32_t depth : 24 = 0;
    uint32_t byte : 8 = 0;
  };
  using Trie = std::vector<TrieNode>;

  // The short tokens that consist of certain characters.
  struct Slice {
    std::vector<BytePattern> characters;
    std::vector<TokenMask> up_to;  // [length in characters]
    Trie other_tokens;
  };

  Trie make_trie(std::span<const TokenId> sorted) const;
  Slice make_slice(const CharSet& characters, std::span<const TokenId> sorted) const;
  static std::vector<TokenId> leading(const Trie& trie, std::string_view text);

  // Leaves out the tokens that need a new transition after the table's step `last_step`.
  void walk(const Trie& trie, StateTable& table, StateId state, TokenMask& mask,
            int64_t last_step) const;

  const Tokenizer& tokenizer_;
  TokenMask special_;
  size_t longest_ = 0;  // token, in bytes
  Trie special_tokens_;
  Trie text_tokens_;
  std::vector<TokenId> quote_tokens_;
  std::vector<Slice> slices_;  // the largest first
};

}  // namespace tacit::grammar
