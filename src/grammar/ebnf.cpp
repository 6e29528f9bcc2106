#include "grammar/ebnf.h"

#include <algorithm>
#include <charconv>

#include "grammar/named_rules.h"
#include "grammar/scanner.h"
#include "tokenizer/tokenizer.h"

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
      network_.set_final(choice(rules_.define(name, scanner_)));
    }
    const NodeId root = rules_.start_of("root");
    rules_.require_all_defined();
    return root;
  }

 private:
  void skip_space() { scanner_.skip_space_and_comments({"#"}, " \t\r\n"); }
  std::string_view take_name() { return scanner_.take_all_of(kNameCharacters); }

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
    if (scanner_.rest().starts_with('<')) return speller_.token(from, take_token());
    if (scanner_.take("!")) {  // text has no special token, and is read a character at a time
      if (!speller_.tokens().is_special(take_token())) {
        scanner_.refuse("only a special token can be excluded");
      }
      return speller_.character(from, CharSet::all());
    }
    const std::string_view name = take_name();
    if (name.empty()) scanner_.refuse("expected a rule, a string, a class or a group");
    return network_.call(from, rules_.start_of(name));
  }

  // <[12]> or <think>.
  TokenId take_token() {
    const std::string_view text = scanner_.rest().substr(0, scanner_.rest().find('>') + 1);
    std::optional<TokenId> token = speller_.tokens().tokenizer().find_special(text);
    if (text.starts_with("<[") && text.ends_with("]>")) {
      TokenId id = 0;
      const char* end = &text[text.size() - 2];
      if (const auto read = std::from_chars(&text[2], end, id);
          read.ptr == end && read.ec == std::errc())
        token = id;
    }
    if (!token) scanner_.refuse("expected a special token of this model, or an id such as <[12]>");
    scanner_.skip(text.size());
    return *token;
  }

  Speller& speller_;
  NetworkBuilder& network_;
  Scanner scanner_;
  NamedRules rules_{network_};
};

}  // namespace

bool is_ebnf(std::string_view source, Budget& budget) {
  Scanner scanner(source, budget);
  scanner.skip_space_and_comments({"#"}, " \t\r\n");
  scanner.take_all_of(kNameCharacters);
  scanner.skip_space_and_comments({"#"}, " \t\r\n");
  return scanner.take("::=");
}

NodeId add_ebnf(std::string_view source, Speller& speller) {
  return EbnfParser(source, speller).parse();
}

}  // namespace tacit::grammar
