#include "grammar/speller.h"

#include <algorithm>
#include <vector>

#include "grammar/regex.h"
#include "tokenizer/tokenizer.h"

namespace tacit::grammar {
namespace {

const CharSet& unescaped_in_json() {
  static const CharSet kSet = CharSet({{0, 0x1f}, {'"', '"'}, {'\\', '\\'}}).complement();
  return kSet;
}

// The characters that are spelled as one byte.
const CharSet& single_bytes(Spelling spelling) {
  static const CharSet kRaw({{0, 0x7f}});
  static const CharSet kJson = kRaw & unescaped_in_json();
  return spelling == Spelling::kJson ? kJson : kRaw;
}

Edge bytes_edge(CodeRange bytes, NodeId target) {
  return {.kind = Edge::Kind::kBytes,
          .low = static_cast<uint8_t>(bytes.low),
          .high = static_cast<uint8_t>(bytes.high),
          .target = target};
}

// Calls `add` with each target of the state, and all the characters that lead there.
void for_each_target(const Dfa::State& state, FunctionRef<void(const CharSet&, int32_t)> add) {
  std::vector<Dfa::Arc> arcs = state.arcs;
  std::ranges::sort(arcs, {}, &Dfa::Arc::target);
  std::vector<CodeRange> ranges;
  for (size_t index = 0; index < arcs.size(); ++index) {
    ranges.push_back(arcs[index].characters);
    if (index + 1 < arcs.size() && arcs[index + 1].target == arcs[index].target) continue;
    add(CharSet(std::exchange(ranges, {})), arcs[index].target);
  }
}

}  // namespace

NodeId Speller::character(NodeId from, const CharSet& set) {
  const NodeId to = network_.add_node();
  add_single_edges(from, set, to, Spelling::kRaw);
  return to;
}

NodeId Speller::token(NodeId from, TokenId id) {
  const std::string_view piece = tokens_.tokenizer().piece(id);
  if (piece.empty()) fail("the vocabulary has no token {}", id);
  return tokens_.is_special(id) ? network_.token(from, id) : network_.text(from, piece);
}

NodeId Speller::markup(NodeId from, std::string_view text) {
  from = network_.text(from, "");
  while (!text.empty()) {
    const std::optional<TokenId> special = tokens_.leading_special(text);
    from = special ? network_.token(from, *special) : network_.text(from, text.substr(0, 1));
    text.remove_prefix(special ? tokens_.tokenizer().piece(*special).size() : 1);
  }
  return from;
}

bool Speller::has_special_token(std::string_view text) const {
  for (; !text.empty(); text.remove_prefix(1)) {
    if (tokens_.leading_special(text)) return true;
  }
  return false;
}

// A marker that has a special token in it cannot be mistaken for text.
Dfa Speller::texts_before(std::string_view marker) {
  if (has_special_token(marker)) return Dfa::any_text();
  marker.remove_prefix(std::min(marker.find_first_not_of(" \n"), marker.size()));
  marker = marker.substr(0, marker.find_last_not_of(" \n") + 1);
  return texts_without(std::vector{std::string(marker)}, network_.budget());
}

NodeId Speller::embedded_rule(const Dfa& dfa, const Embedding& embedding) {
  if (embedding.within == nullptr) return rule(dfa, embedding.spelling);
  return rule(dfa.intersect(*embedding.within, network_.budget()), embedding.spelling);
}

// A state may be entered only while enough characters are left to reach the end from it.
NodeId Speller::rule(const Dfa& dfa, Spelling spelling, int32_t max_length) {
  for (const Dfa::State& state : dfa.states()) network_.budget().spend(1 + std::ssize(state.arcs));
  const bool counted = max_length != kUnbounded;
  const std::vector<int32_t> distances = counted ? dfa.distances() : std::vector<int32_t>();
  if (dfa.empty() || (counted && distances[0] > max_length)) return network_.add_node();
  std::vector<NodeId> nodes(dfa.states().size());
  for (size_t id = 0; id < nodes.size(); ++id) {
    nodes[id] = network_.add_node(
        counted ? Counter{Counter::Unit::kEdges, 0, max_length - distances[id]} : Counter());
    if (dfa.states()[id].accepts) network_.set_final(nodes[id]);
  }
  for (size_t id = 0; id < nodes.size(); ++id) {
    for_each_target(dfa.states()[id], [&](const CharSet& set, int32_t target) {
      add_single_edges(nodes[id], set, nodes[target], spelling);
    });
  }
  return nodes[0];
}

// It makes no calls, since they would hide the count.
NodeId Speller::rule_within_tokens(const Dfa& dfa, int32_t max_tokens) {
  if (dfa.empty() || max_tokens == kUnbounded) return rule(dfa, Spelling::kRaw);
  std::vector<NodeId> nodes(dfa.states().size());
  for (NodeId& node : nodes) {
    node = network_.add_node({Counter::Unit::kTokens, 0, max_tokens});
    network_.set_final(node);
  }
  for (size_t id = 0; id < nodes.size(); ++id) {
    for_each_target(dfa.states()[id], [&](const CharSet& set, int32_t target) {
      add_utf8(nodes[id], set, nodes[target], {Counter::Unit::kTokens});
    });
  }
  return nodes[0];
}

// Each character is one edge, so that edges can be counted: a byte, or else a call.
void Speller::add_single_edges(NodeId from, const CharSet& set, NodeId to, Spelling spelling) {
  network_.budget().spend(std::ssize(set.ranges()));
  const CharSet bytes = set & single_bytes(spelling);
  for (const CodeRange range : bytes.ranges()) network_.add_edge(from, bytes_edge(range, to));
  if (bytes == set) return;

  const CharSet others = set & bytes.complement();
  auto entry = long_characters_.find({others, spelling});
  if (entry == long_characters_.end()) {
    const NodeId start = network_.add_node();
    const NodeId end = network_.add_node();
    network_.set_final(end);
    add_utf8(start, spelling == Spelling::kJson ? others & unescaped_in_json() : others, end, {});
    if (spelling == Spelling::kJson) add_escapes(start, others, end);
    entry = long_characters_.emplace(std::pair(others, spelling), start).first;
  }
  network_.add_edge(from, {.kind = Edge::Kind::kCall, .operand = entry->second, .target = to});
  if (spelling == Spelling::kJson && set == CharSet::all()) {
    network_.add_edge(from, {.kind = Edge::Kind::kCall, .operand = any_escape(), .target = to});
  }
}

void Speller::add_utf8(NodeId from, const CharSet& set, NodeId to, Counter between) {
  for (const BytePattern& pattern : utf8_patterns(set)) {
    NodeId node = from;
    for (size_t index = 0; index < pattern.size(); ++index) {
      const NodeId next = index + 1 == pattern.size() ? to : network_.add_node(between);
      network_.add_edge(std::exchange(node, next), bytes_edge(pattern[index], next));
    }
  }
}

// The shortest escape for each character that needs one.
void Speller::add_escapes(NodeId from, const CharSet& set, NodeId to) {
  constexpr std::string_view kShort = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  const NodeId backslash = network_.text(from, "\\");
  const NodeId zeros = network_.text(backslash, "u00");
  for (char code = 0; code <= '\\'; ++code) {
    if (!set.contains(code) || unescaped_in_json().contains(code)) continue;
    const size_t index = kShort.find(code);
    network_.link(index != std::string_view::npos
                      ? network_.text(backslash, kLetters.substr(index, 1))
                      : network_.text(zeros, fmt::format("{:02x}", static_cast<int>(code))),
                  to);
  }
}

// The escapes that JSON allows but never needs. Surrogates come only in pairs.
NodeId Speller::any_escape() {
  constexpr std::string_view kPattern =
      R"(\\(/|u([0-9a-cA-CefEF][0-9a-fA-F]{3}|[dD][0-7][0-9a-fA-F]{2})"
      R"(|[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})))";
  if (!any_escape_) any_escape_ = rule(whole_matches(kPattern, network_.budget()), Spelling::kRaw);
  return *any_escape_;
}

}  // namespace tacit::grammar
