#include "tokenizer/merge_table.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "tokenizer/spelling.h"

namespace tacit {

MergeTable::MergeTable(const Vocabulary& vocabulary)
    : vocabulary_(vocabulary), tokens_(vocabulary.tokens.size()) {
  index_tokens();
  index_bytes();
  if (vocabulary.scores.empty()) {
    read_merges();
  } else {
    derive_merges_from_scores();
  }
}

std::optional<TokenId> MergeTable::find_token(std::string_view spelling) const {
  const TokenId* token = tokens_.find(spelling);
  return token != nullptr && is_text(*token) ? std::optional(*token) : std::nullopt;
}

bool MergeTable::is_text(TokenId token) const {
  const TokenType type = vocabulary_.types[token];
  return type == TokenType::kNormal || type == TokenType::kUserDefined;
}

// A normal token wins over a special one of the same spelling.
void MergeTable::index_tokens() {
  for (const bool normal : {true, false}) {
    for (TokenId token = 0; token < vocabulary_.size(); ++token) {
      const std::string& spelling = vocabulary_.tokens[token];
      if ((vocabulary_.types[token] == TokenType::kNormal) == normal && !spelling.empty()) {
        tokens_.insert(spelling, token);
      }
    }
  }
}

void MergeTable::index_bytes() {
  for (TokenId token = 0; token < vocabulary_.size(); ++token) {
    if (vocabulary_.types[token] != TokenType::kByte) continue;
    const std::string& spelling = vocabulary_.tokens[token];
    const std::optional<uint8_t> byte = parse_byte_token(spelling);
    if (!byte) fail("token {} has the byte type, but is \"{}\"", token, spelling);
    bytes_[*byte] = token;
  }
  if (vocabulary_.kind != TokenizerKind::kByteLevel) return;
  for (size_t byte = 0; byte < bytes_.size(); ++byte) {
    std::string spelling;
    append_spelling(vocabulary_.kind, std::string(1, static_cast<char>(byte)), spelling);
    if (const std::optional<TokenId> token = find_token(spelling)) bytes_[byte] = token;
  }
}

void MergeTable::read_merges() {
  merges_ = FlatMap<uint64_t, Merge>(vocabulary_.merges.size());
  std::string joined;
  for (uint32_t rank = 0; const std::string_view merge : vocabulary_.merges) {
    const auto id_of = [&](std::string_view spelling) {
      const TokenId* token = tokens_.find(spelling);
      if (token == nullptr) fail("merge {} (\"{}\") needs the token \"{}\"", rank, merge, spelling);
      return *token;
    };
    const size_t space = merge.find(' ', 1);
    if (space == std::string_view::npos) fail("merge {} (\"{}\") is not a pair", rank, merge);
    const std::string_view left = merge.substr(0, space);
    const std::string_view right = merge.substr(space + 1);
    const uint64_t key = pair_key(id_of(left), id_of(right));
    const TokenId result = id_of(joined.assign(left).append(right));
    if (is_text(result)) merges_.insert(key, {rank, result});
    ++rank;
  }
}

void MergeTable::derive_merges_from_scores() {
  std::vector<float> ranked = vocabulary_.scores;
  std::ranges::sort(ranked, std::greater{});
  std::vector<std::pair<uint64_t, Merge>> merges;
  for (TokenId token = 0; token < vocabulary_.size(); ++token) {
    if (!is_text(token)) continue;
    // Equal scores get equal ranks, so that the leftmost pair wins among them.
    const auto rank = static_cast<uint32_t>(
        std::ranges::lower_bound(ranked, vocabulary_.scores[token], std::greater{}) -
        ranked.begin());
    const std::string_view spelling = vocabulary_.tokens[token];
    for (size_t cut = 1; cut < spelling.size(); ++cut) {
      const std::optional<TokenId> left = find_token(spelling.substr(0, cut));
      const std::optional<TokenId> right = left ? find_token(spelling.substr(cut)) : std::nullopt;
      if (right) merges.emplace_back(pair_key(*left, *right), Merge{rank, token});
    }
  }
  merges_ = FlatMap<uint64_t, Merge>(merges.size());
  for (const auto& [key, merge] : merges) merges_.insert(key, merge);
}

}  // namespace tacit
