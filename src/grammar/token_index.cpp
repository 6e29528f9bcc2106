#include "grammar/token_index.h"

#include <algorithm>
#include <utility>

#include "tokenizer/tokenizer.h"
#include "tokenizer/unicode.h"

namespace tacit::grammar {
namespace {

constexpr int kLongestPlainToken = 20;  // characters
constexpr size_t kWidestFrontier = 64;  // states; with more, walking every token is as quick

// What a JSON string takes unescaped, and a regular expression's dot matches.
CharSet plain_characters() {
  return CharSet({{0, 0x1f}, {'"', '"'}, {'\\', '\\'}, {0x2028, 0x2029}}).complement();
}

// In characters, if the token is plain.
std::optional<int> plain_length(std::string_view piece, const CharSet& plain) {
  int length = 0;
  for (; !piece.empty(); ++length) {
    const Character character = first_character(piece);
    if (length == kLongestPlainToken || !plain.contains(character.code)) return std::nullopt;
    piece.remove_prefix(character.size);
  }
  return length;
}

// Adds the states that the texts of `pattern` lead to, kDead included.
void add_successors(StateTable& table, StateId state, std::span<const CodeRange> pattern,
                    std::vector<StateId>& successors, Budget& budget) {
  if (pattern.empty() || state == StateTable::kDead) return successors.push_back(state);
  const auto& classes = table.network().byte_class;
  std::optional<StateId> previous;
  for (int byte = pattern[0].low; byte <= pattern[0].high; ++byte) {
    if (previous && classes[byte] == classes[byte - 1]) continue;
    const StateId next = table.after_byte(state, byte, budget);
    if (next != previous) add_successors(table, next, pattern.subspan(1), successors, budget);
    previous = next;
  }
}

}  // namespace

TokenIndex::TokenIndex(const Tokenizer& tokenizer)
    : tokenizer_(tokenizer),
      special_(tokenizer.size()),
      plain_patterns_(utf8_patterns(plain_characters())),
      plain_up_to_(kLongestPlainToken + 1, TokenMask(tokenizer.size())) {
  std::vector<std::pair<std::string_view, TokenId>> pieces;
  for (TokenId token = 0; token < tokenizer.size(); ++token) {
    const std::string_view piece = tokenizer.piece(token);
    if (!piece.empty()) pieces.emplace_back(piece, token);
    longest_ = std::max(longest_, piece.size());
  }
  std::sort(pieces.begin(), pieces.end());

  const CharSet plain = plain_characters();
  std::vector<TokenId> special;
  std::vector<TokenId> text;
  std::vector<TokenId> unplain;
  for (const auto& [piece, token] : pieces) {
    // Some vocabularies define runs of white space as special tokens, and mean them as text.
    const bool blank = leading_white_space(piece) == piece.size();
    if (tokenizer.is_control(token) || (tokenizer.find_special(piece) == token && !blank)) {
      special_.allow(token);
      special.push_back(token);
      continue;
    }
    text.push_back(token);
    const std::optional<int> length = plain_length(piece, plain);
    if (!length) unplain.push_back(token);
    for (int limit = kLongestPlainToken; length && limit >= *length; --limit) {
      plain_up_to_[limit].allow(token);
    }
  }
  special_tokens_ = make_trie(special);
  text_tokens_ = make_trie(text);
  unplain_tokens_ = make_trie(unplain);
}

// Of two tokens with the same bytes, the second gets a last node of its own.
TokenIndex::Trie TokenIndex::make_trie(std::span<const TokenId> sorted) const {
  Trie trie;
  std::vector<size_t> path;
  const auto shorten_path = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) {
      trie[path.back()].end = static_cast<int32_t>(trie.size());
    }
  };
  std::string_view previous;
  for (const TokenId token : sorted) {
    const std::string_view piece = tokenizer_.piece(token);
    const size_t common = std::ranges::mismatch(piece, previous).in1 - piece.begin();
    shorten_path(std::min(common, piece.size() - 1));
    while (path.size() < piece.size()) {
      const auto depth = static_cast<uint32_t>(path.size());
      path.push_back(trie.size());
      trie.push_back({.depth = depth, .byte = static_cast<uint8_t>(piece[depth])});
    }
    trie.back().token = token;
    previous = piece;
  }
  shorten_path(0);
  return trie;
}

std::optional<TokenId> TokenIndex::leading_special(std::string_view text) const {
  std::optional<TokenId> longest;
  for (size_t index = 0; index < special_tokens_.size();) {
    const TrieNode& node = special_tokens_[index];
    const bool matches =
        node.depth < text.size() && node.byte == static_cast<uint8_t>(text[node.depth]);
    if (matches && node.token != kNoToken) longest = node.token;
    index = matches ? index + 1 : node.end;
  }
  return longest;
}

// The number n, if there is one, for which the state allows every plain token of up to n characters
// and no longer one.
std::optional<int> TokenIndex::plain_reach(StateTable& table, StateId state, Budget& budget) const {
  std::vector<StateId> frontier{state};
  std::vector<StateId> next;
  for (int length = 0; length < kLongestPlainToken; ++length) {
    next.clear();
    for (const StateId from : frontier) {
      for (const BytePattern& pattern : plain_patterns_) {
        add_successors(table, from, pattern, next, budget);
      }
    }
    sort_distinct(next);
    if (next.back() == StateTable::kDead) return length;
    if (next.front() == StateTable::kDead || next.size() > kWidestFrontier) return std::nullopt;
    if (next == frontier) break;
    frontier.swap(next);
  }
  return kLongestPlainToken;
}

TokenMask TokenIndex::allowed(StateTable& table, StateId state, Budget& budget) const {
  const std::optional<int> reach = plain_reach(table, state, budget);
  TokenMask mask = plain_up_to_[reach.value_or(0)];
  const std::span<const TrieNode> trie = reach ? unplain_tokens_ : text_tokens_;
  std::vector<StateId> path(longest_ + 1);  // [depth]
  path[0] = state;
  for (size_t index = 0; index < trie.size();) {
    const TrieNode node = trie[index];
    const StateId next = table.after_byte(path[node.depth], node.byte, budget);
    if (next == StateTable::kDead) {
      index = node.end;
      continue;
    }
    path[node.depth + 1] = next;
    if (node.token != kNoToken) mask.allow(node.token);
    ++index;
  }
  for (const TokenId token : table.specials(state)) mask.allow(token);
  return mask;
}

}  // namespace tacit::grammar
