#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include "grammar/char_set.h"
#include "grammar/dfa.h"
#include "grammar/network.h"
#include "grammar/token_index.h"

namespace tacit::grammar {

enum class Spelling : uint8_t {
  kRaw,   // UTF-8
  kJson,  // as between the quotes of a JSON string
};

// Adds characters and texts to a network, as bytes and special tokens.
class Speller {
 public:
  Speller(NetworkBuilder& network, const TokenIndex& tokens) : network_(network), tokens_(tokens) {}

  NetworkBuilder& network() { return network_; }

  // These append to a path, as NetworkBuilder's functions do.
  NodeId character(NodeId from, const CharSet& set);
  NodeId markup(NodeId from, std::string_view text);

  bool has_special_token(std::string_view text) const;

  // A rule for the texts of `dfa` that have at most `max_length` characters.
  NodeId rule(const Dfa& dfa, Spelling spelling, int32_t max_length = kUnbounded);

  // A rule for the texts of `dfa`, which must accept in every state, within `max_tokens` tokens.
  NodeId rule_within_tokens(const Dfa& dfa, int32_t max_tokens);

 private:
  void add_utf8(NodeId from, const CharSet& set, NodeId to, Counter between);
  void add_escapes(NodeId from, const CharSet& set, NodeId to);
  void add_single_edges(NodeId from, const CharSet& set, NodeId to, Spelling spelling);
  NodeId any_escape();

  NetworkBuilder& network_;
  const TokenIndex& tokens_;
  std::map<std::pair<CharSet, Spelling>, NodeId> long_characters_;  // rules
  std::optional<NodeId> any_escape_;
};

}  // namespace tacit::grammar
