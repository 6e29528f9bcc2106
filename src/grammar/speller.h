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

// How the texts of a grammar are written where they are a part of something else.
struct Embedding {
  Spelling spelling = Spelling::kRaw;
  const Dfa* within = nullptr;  // if set, what a regular expression matches must be among these
};

// Adds characters and texts to a network, as bytes and special tokens.
class Speller {
 public:
  Speller(NetworkBuilder& network, const TokenIndex& tokens) : network_(network), tokens_(tokens) {}

  NetworkBuilder& network() { return network_; }

  // These append to a path, as NetworkBuilder's functions do.
  NodeId character(NodeId from, const CharSet& set);
  NodeId token(NodeId from, TokenId id);  // an ordinary one stands for its text
  NodeId markup(NodeId from, std::string_view text);

  const TokenIndex& tokens() const { return tokens_; }

  // The texts in which the markup `marker` cannot be seen too soon.
  Dfa texts_before(std::string_view marker);

  NodeId embedded_rule(const Dfa& dfa, const Embedding& embedding);

  // A rule for the texts of `dfa` that have at most `max_length` characters.
  NodeId rule(const Dfa& dfa, Spelling spelling, int32_t max_length = kUnbounded);

  // A rule for the texts of `dfa`, which must accept in every state, within `max_tokens` tokens.
  NodeId rule_within_tokens(const Dfa& dfa, int32_t max_tokens);

 private:
  bool has_special_token(std::string_view text) const;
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
