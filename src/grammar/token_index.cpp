#include "grammar/token_index.h"

#include <algorithm>
#include <utility>

#include "tokenizer/tokenizer.h"
#include "tokenizer/unicode.h"

namespace tacit::grammar {
namespace {

constexpr int kLongestInSlice = 20;     // characters
constexpr size_t kWidestFrontier = 64;  // states; with more, walking every token is as quick

// In characters, if the token belongs to the slice.
std::optional<int> length_in_slice(std::string_view piece, const CharSet& characters) {
  int length = 0;
  for (; !piece.empty(); ++length) {
    const Character character = first_character(piece);
    if (length == kLongestInSlice || !characters.contains(character.code)) return std::nullopt;
    piece.remove_prefix(character.size);
  }
  return length;
}

// Adds the states that the texts of `pattern` lead to, kDead included.
void add_successors(StateTable& table, StateId state, std::span<const CodeRange> pattern,
                    std::vector<StateId>& successors, int64_t last_step) {
  if (pattern.empty() || state == StateTable::kDead) return successors.push_back(state);
  const auto& classes = table.network().byte_class;
  std::optional<StateId> previous;
  for (int byte = pattern[0].low; byte <= pattern[0].high; ++byte) {
    if (table.steps() > last_step) return;
    if (previous && classes[byte] == classes[byte - 1]) continue;
    const StateId next = table.after_byte(state, byte);
    if (next != previous) add_successors(table, next, pattern.subspan(1), successors, last_step);
    previous = next;
  }
}

// The number n, if there is one, for which the state allows every text of up to n of `characters`
// and no longer one.
std::optional<int> reach(std::span<const BytePattern> characters, StateTable& table, StateId state,
                         int64_t last_step) {
  std::vector<StateId> frontier{state};
  std::vector<StateId> next;
  for (int length = 0; length < kLongestInSlice; ++length) {
    next.clear();
    for (const StateId from : frontier) {
      for (const BytePattern& pattern : characters) {
        add_successors(table, from, pattern, next, last_step);
      }
    }
    if (table.steps() > last_step) return std::nullopt;
    sort_distinct(next);
    if (next.back() == StateTable::kDead) return length;
    if (next.front() == StateTable::kDead || next.size() > kWidestFrontier) return std::nullopt;
    if (next == frontier) break;
    frontier.swap(next);
  }
  return kLongestInSlice;
}

}  // namespace

TokenIndex::TokenIndex(const Tokenizer& tokenizer)
    : tokenizer_(tokenizer), special_(tokenizer.size()) {
  std::vector<std::pair<std::string_view, TokenId>> pieces;
  for (TokenId token = 0; token < tokenizer.size(); ++token) {
    const std::string_view piece = tokenizer.piece(token);
    if (!piece.empty()) pieces.emplace_back(piece, token);
    longest_ = std::max(longest_, piece.size());
  }
  std::sort(pieces.begin(), pieces.end());

  std::vector<TokenId> special;
  std::vector<TokenId> text;
  for (const auto& [piece, token] : pieces) {
    // Some vocabularies define runs of white space as special tokens, and mean them as text.
    const bool blank = leading_white_space(piece) == piece.size();
    if (tokenizer.is_control(token) || (tokenizer.find_special(piece) == token && !blank)) {
      special_.allow(token);
      special.push_back(token);
    } else {
      text.push_back(token);
      if (piece.find('"') != std::string_view::npos) quote_tokens_.push_back(token);
    }
  }
  special_tokens_ = make_trie(special);
  text_tokens_ = make_trie(text);
  // What both a JSON string and a regular expression's dot take; and English words.
  const CharSet awkward({{0, 0x1f}, {'"', '"'}, {'\\', '\\'}, {0x2028, 0x2029}});
  slices_.push_back(make_slice(awkward.complement(), text));
  slices_.push_back(make_slice(CharSet({{' ', ' '}, {'A', 'Z'}, {'a', 'z'}}), text));
}

TokenIndex::Slice TokenIndex::make_slice(const CharSet& characters,
                                         std::span<const TokenId> sorted) const {
  Slice slice{utf8_patterns(characters)};
  slice.up_to.resize(kLongestInSlice + 1, TokenMask(tokenizer_.size()));
  std::vector<TokenId> others;
  for (const TokenId token : sorted) {
    const std::optional<int> length = length_in_slice(tokenizer_.piece(token), characters);
    if (!length) others.push_back(token);
    for (int limit = kLongestInSlice; length && limit >= *length; --limit) {
      slice.up_to[limit].allow(token);
    }
  }
  slice.other_tokens = make_trie(others);
  return slice;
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

// The shortest first.
std::vector<TokenId> TokenIndex::leading(const Trie& trie, std::string_view text) {
  std::vector<TokenId> tokens;
  for (size_t index = 0; index < trie.size();) {
    const TrieNode& node = trie[index];
    const bool matches =
        node.depth < text.size() && node.byte == static_cast<uint8_t>(text[node.depth]);
    if (matches && node.token != kNoToken) tokens.push_back(node.token);
    index = matches ? index + 1 : node.end;
  }
  return tokens;
}

std::optional<TokenId> TokenIndex::leading_special(std::string_view text) const {
  const std::vector<TokenId> tokens = leading(special_tokens_, text);
  return tokens.empty() ? std::nullopt : std::optional(tokens.back());
}

std::vector<TokenId> TokenIndex::leading_tokens(std::string_view text) const {
  return leading(text_tokens_, text);
}

std::optional<TokenMask> TokenIndex::allowed(StateTable& table, StateId state,
                                             int64_t steps) const {
  const int64_t last_step = table.steps() + steps;
  TokenMask mask(tokenizer_.size());
  const Trie* remaining = &text_tokens_;
  for (const Slice& slice : slices_) {
    const std::optional<int> length = reach(slice.characters, table, state, last_step);
    if (!length) continue;
    mask = slice.up_to[*length];
    remaining = &slice.other_tokens;
    break;
  }
  walk(*remaining, table, state, mask, last_step);
  if (table.steps() > last_step) return std::nullopt;
  for (const TokenId token : table.specials(state)) mask.allow(token);
  return mask;
}

TokenMask TokenIndex::some_allowed(StateTable& table, StateId state, int64_t steps) const {
  const int64_t last_step = table.steps() + steps;
  for (int byte = 0; byte < 256 && table.steps() <= last_step; ++byte) {
    table.after_byte(state, byte);
  }
  TokenMask mask(tokenizer_.size());
  for (const TokenId token : table.specials(state)) mask.allow(token);
  for (int64_t more = 0;; more = steps) {
    const int64_t limit = table.steps() + more - 1;
    walk(text_tokens_, table, state, mask, limit);
    if (!mask.none() || table.steps() <= limit) return mask;
  }
}

void TokenIndex::walk(const Trie& trie, StateTable& table, StateId state, TokenMask& mask,
                      int64_t last_step) const {
  std::vector<StateId> path(longest_ + 1);  // [depth]
  path[0] = state;
  for (size_t index = 0; index < trie.size();) {
    const TrieNode node = trie[index];
    const StateId from = path[node.depth];
    const bool affordable = table.knows(from, node.byte) || table.steps() <= last_step;
    const StateId next = affordable ? table.after_byte(from, node.byte) : StateTable::kDead;
    if (next == StateTable::kDead) {
      index = node.end;
      continue;
    }
    path[node.depth + 1] = next;
    if (node.token != kNoToken) mask.allow(node.token);
    ++index;
  }
}

}  // namespace tacit::grammar
