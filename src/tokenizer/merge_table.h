#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "base/token.h"
#include "tokenizer/flat_map.h"
#include "tokenizer/vocabulary.h"

namespace tacit {

struct Merge {
  uint32_t rank = 0;  // the lowest goes first
  TokenId result = 0;
};

// The look-ups of byte-pair encoding. None gives a control token, so no text can merge into one.
class MergeTable {
 public:
  // `vocabulary` must outlive the table. Throws an Error if a merge or a byte token is malformed.
  explicit MergeTable(const Vocabulary& vocabulary);

  std::optional<TokenId> find_token(std::string_view spelling) const;
  std::optional<TokenId> find_byte(uint8_t byte) const { return bytes_[byte]; }
  const Merge* find_merge(TokenId left, TokenId right) const {
    return merges_.find(pair_key(left, right));
  }

 private:
  static uint64_t pair_key(TokenId left, TokenId right) {
    return (static_cast<uint64_t>(left) + 1) << 32 | static_cast<uint64_t>(right);
  }

  bool is_text(TokenId token) const;
  void index_tokens();
  void index_bytes();
  void read_merges();
  void derive_merges_from_scores();

  const Vocabulary& vocabulary_;
  FlatMap<std::string_view, TokenId> tokens_;
  FlatMap<uint64_t, Merge> merges_;
  std::array<std::optional<TokenId>, 256> bytes_;
};

}  // namespace tacit
