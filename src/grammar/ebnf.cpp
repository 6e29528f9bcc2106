#include "grammar/ebnf.h"

#include <algorithm>
#include <map>

#include "grammar/scanner.h"

namespace tacit::grammar {
namespace {

constexpr std::string_view kNameCharacters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";

class EbnfParser {
 public:
  EbnfParser(std::string_view source, Speller& speller)
      : speller_(speller), network_(speller.network()), scanner_(source, network_.budget()) {}

  NodeId parse() {
    for (skip_space(); !scanner_.rest().empty();) {
      const std::string_view name = take_name();
      if (name.empty()) scanner_.refuse("expected the name of a rule");
      skip_space();
      scanner_.expect("::=");
      Rule& rule = rule_named(name);
      if (rule.defined) scanner_.refuse(fmt::format("the rule '{}' is defined twice", name));
      rule.defined = true;
      network_.set_final(choice(rule.start));
    }
    const NodeId root = rule_named("root").start;
    for (const auto& [name, rule] : rules_) {
      if (!rule.defined) fail("the rule '{}' is not defined", name);
    }
    return root;
  }

 private:
  struct Rule {
    NodeId start = 0;
    bool defined = false;
  };

  Rule& rule_named(std::string_view name) {
    const auto [entry, is_new] = rules_.try_emplace(name);
    if (is_new) entry->second.start = network_.add_node();
    return entry->second;
  }

  // Comments too.
  void skip_space() {
    for (std::string_view rest = scanner_.rest(); !rest.empty(); rest = scanner_.rest()) {
      const size_t size = rest[0] == '#' ? rest.find('\n') : rest.find_first_not_of(" \t\r\n");
      if (size == 0) return;
      scanner_.skip(std::min(size, rest.size()));
    }
  }

  std::string_view take_name() {
    const std::string_view rest = scanner_.rest();
    const std::string_view name = rest.substr(0, rest.find_first_not_of(kNameCharacters));
    scanner_.skip(name.size());
    return name;
  }

  // A rule runs on over lines, until the next begins.
  bool at_end_of_sequence() const {
    const std::string_view rest = scanner_.rest();
    if (rest.empty() || rest[0] == '|' || rest[0] == ')') return true;
    const size_t after_name = std::min(rest.find_first_not_of(kNameCharacters), rest.size());
    const size_t next = std::min(rest.find_first_not_of(" \t\r\n", after_name), rest.size());
    return rest.substr(next).starts_with("::=");
  }

  NodeId choice(NodeId from) {
    const Budget::Level level(network_.budget());
    const NodeId end = network_.add_node();
    do {
      NodeId node = from;
      for (skip_space(); !at_end_of_sequence(); skip_space()) node = repeated(node);
      network_.link(node, end);
    } while (scanner_.take("|"));
    return end;
  }

  NodeId repeated(NodeId from) {
    NodeId start = network_.add_node();
    NodeId end = atom(start);
    skip_space();
    for (; const std::optional<Bounds> bounds = scanner_.quantifier(); skip_space()) {
      const NodeId body = start;
      network_.set_final(end);
      start = network_.add_node();
      end = network_.repeat(start, body, bounds->min, bounds->max);
    }
    network_.link(from, start);
    return end;
  }

  NodeId atom(NodeId from) {
    if (scanner_.take("(")) {
      const NodeId end = choice(from);
      scanner_.expect(")");
      return end;
    }
    if (scanner_.take("\"")) {
      while (!scanner_.take("\""))
        from = speller_.character(from, CharSet::of(scanner_.character()));
      return from;
    }
    if (scanner_.take(".")) return speller_.character(from, CharSet::all());
    if (scanner_.rest().starts_with('[')) return speller_.character(from, scanner_.char_set());
    const std::string_view name = take_name();
    if (name.empty()) scanner_.refuse("expected a rule, a string, a class or a group");
    return network_.call(from, rule_named(name).start);
  }

  Speller& speller_;
  NetworkBuilder& network_;
  Scanner scanner_;
  std::map<std::string_view, Rule> rules_;
};

}  // namespace

NodeId add_ebnf(std::string_view source, Speller& speller) {
  return EbnfParser(source, speller).parse();
}

}  // namespace tacit::grammar
