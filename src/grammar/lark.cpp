#include "grammar/lark.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>

#include "grammar/named_rules.h"
#include "grammar/regex.h"
#include "grammar/scanner.h"

namespace tacit::grammar {
namespace {

constexpr std::string_view kLarkNameCharacters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

// The terminals of Lark's module `common`.
std::optional<std::string> common_terminal(std::string_view name) {
  const std::string decimal = R"((\d+\.\d*|\.\d+))";
  const std::string exponent = R"(([eE][+-]?\d+))";
  const std::string real = R"((\d+)" + exponent + "|" + decimal + exponent + "?)";
  const std::map<std::string_view, std::string> patterns{
      {"DIGIT", R"(\d)"},
      {"HEXDIGIT", R"([\da-fA-F])"},
      {"INT", R"(\d+)"},
      {"SIGNED_INT", R"([+-]?\d+)"},
      {"DECIMAL", decimal},
      {"FLOAT", real},
      {"SIGNED_FLOAT", "[+-]?" + real},
      {"NUMBER", R"(\d+|)" + real},
      {"SIGNED_NUMBER", R"([+-]?(\d+|)" + real + ")"},
      {"ESCAPED_STRING", R"("([^"\\\n]|\\[^\n])*")"},
      {"LCASE_LETTER", "[a-z]"},
      {"UCASE_LETTER", "[A-Z]"},
      {"LETTER", "[a-zA-Z]"},
      {"WORD", "[a-zA-Z]+"},
      {"CNAME", R"([a-zA-Z_]\w*)"},
      {"WS_INLINE", R"([ \t]+)"},
      {"WS", R"([ \t\f\r\n]+)"},
      {"CR", R"(\r)"},
      {"LF", R"(\n)"},
      {"NEWLINE", R"((\r?\n)+)"},
      {"SH_COMMENT", R"(#[^\n]*)"},
      {"CPP_COMMENT", R"(//[^\n]*)"},
      {"C_COMMENT", R"(/\*([^*]|\*+[^*/])*\*+/)"},
      {"SQL_COMMENT", R"(--[^\n]*)"}};
  const auto entry = patterns.find(name);
  return entry == patterns.end() ? std::nullopt : std::optional(entry->second);
}

bool names_terminal(std::string_view name) {
  const size_t first = name.find_first_not_of('_');
  return first != std::string_view::npos && name[first] >= 'A' && name[first] <= 'Z';
}

class LarkParser {
 public:
  LarkParser(std::string_view source, Speller& speller, const Embedding& embedding)
      : speller_(speller),
        network_(speller.network()),
        budget_(network_.budget()),
        embedding_(embedding),
        scanner_(source, budget_),
        ignored_(network_.add_node()) {}

  NodeId parse() {
    for (skip_lines(); !scanner_.rest().empty(); skip_lines()) {
      scanner_.take("%") ? directive() : definition();
      skip_blanks();
      if (!scanner_.rest().empty() && !scanner_.take("\n")) {
        scanner_.refuse("expected the end of the line");
      }
    }
    const NodeId start =
        rules_.start_of(rules_.contains("start") ? "start" : first_.value_or("start"));
    rules_.require_all_defined();
    network_.set_final(ignored_);
    const NodeId root = network_.add_node();
    network_.set_final(network_.call(network_.call(root, start), ignored_));
    return root;
  }

 private:
  void skip_lines() { scanner_.skip_space_and_comments({"//", "#"}, " \t\r\n"); }

  // A rule ends with its line, unless a bracket is open or the line ends with a backslash.
  void skip_blanks() {
    if (open_brackets_ > 0) return skip_lines();
    do {
      scanner_.skip_space_and_comments({"//", "#"}, " \t\r");
    } while (scanner_.take("\\\n") || scanner_.take("\\\r\n"));
  }

  bool take(std::string_view text) {
    skip_blanks();
    return scanner_.take(text);
  }

  std::string_view name(std::string_view expected) {
    skip_blanks();
    const std::string_view taken = scanner_.take_all_of(kLarkNameCharacters);
    if (taken.empty()) scanner_.refuse(fmt::format("expected {}", expected));
    return taken;
  }

  // The marks before a name and the priority after it only shape a parser's tree.
  void definition() {
    scanner_.take_all_of("?!");
    const std::string_view defined = name("the name of a rule");
    if (take(".")) scanner_.take_all_of("+-0123456789");
    if (take("{") || take("[")) scanner_.refuse("templates and attributes are not supported");
    if (!take(":")) scanner_.refuse("expected ':' as in Lark, or '::=' as in GBNF");
    in_terminal_ = names_terminal(defined);
    if (!in_terminal_ && !first_) first_ = defined;
    network_.set_final(choice(rules_.define(defined, scanner_)));
  }

  void directive() {
    const std::string_view kind = name("a directive");
    if (kind == "ignore") {
      in_terminal_ = true;
      network_.link(choice(ignored_), ignored_);
      return;
    }
    if (kind != "import") scanner_.refuse(fmt::format("%{} is not supported", kind));
    if (name("a module") != "common") scanner_.refuse("only 'common' can be imported from");
    if (take(".")) {
      const std::string_view terminal = name("a terminal");
      return import_common(terminal, take("->") ? name("a name") : terminal);
    }
    scanner_.expect("(");
    ++open_brackets_;
    do {
      const std::string_view terminal = name("a terminal");
      import_common(terminal, terminal);
    } while (take(","));
    scanner_.expect(")");
    --open_brackets_;
  }

  void import_common(std::string_view terminal, std::string_view alias) {
    const std::optional<std::string> pattern = common_terminal(terminal);
    if (!pattern) scanner_.refuse(fmt::format("'common' has no terminal '{}'", terminal));
    network_.set_final(match(rules_.define(alias, scanner_), whole_matches(*pattern, budget_)));
  }

  // The bar may start a later line.
  bool take_bar() {
    const size_t before = scanner_.rest().size();
    Scanner ahead = scanner_;
    ahead.skip_space_and_comments({"//", "#"}, " \t\r\n");
    if (!ahead.take("|")) return false;
    scanner_.skip(before - ahead.rest().size());
    return true;
  }

  bool at_end_of_sequence() {
    if (take("->")) name("an alias");
    skip_blanks();
    return scanner_.rest().empty() || scanner_.rest().substr(0, 1).find_first_of("|)]\n") == 0;
  }

  NodeId choice(NodeId from) {
    const Budget::Level level(budget_);
    const NodeId end = network_.add_node();
    do {
      NodeId node = from;
      while (!at_end_of_sequence()) node = repeated(node);
      network_.link(node, end);
    } while (take_bar());
    return end;
  }

  std::optional<Bounds> quantifier() {
    if (!take("~")) return scanner_.quantifier();
    const std::optional<int32_t> min = scanner_.count();
    const std::optional<int32_t> max = take("..") ? scanner_.count() : min;
    if (!min || !max || *min > *max) scanner_.refuse("expected a count, or a range such as 2..5");
    return Bounds{*min, *max};
  }

  NodeId repeated(NodeId from) {
    const NodeId start = network_.add_node();
    const NodeId end = atom(start);
    const std::optional<Bounds> bounds = quantifier();
    if (!bounds) {
      network_.link(from, start);
      return end;
    }
    network_.set_final(end);
    return network_.repeat(from, start, bounds->min, bounds->max);
  }

  NodeId group(NodeId from, std::string_view closer) {
    ++open_brackets_;
    const NodeId end = choice(from);
    scanner_.expect(closer);
    --open_brackets_;
    if (closer == "]") network_.link(from, end);
    return end;
  }

  NodeId atom(NodeId from) {
    if (take("(")) return group(from, ")");
    if (take("[")) return group(from, "]");
    const auto before_terminal = [&] {
      return in_terminal_ ? from : network_.call(from, ignored_);
    };
    if (take("/")) return match(before_terminal(), regex());
    if (scanner_.rest()[0] == '"' || scanner_.rest()[0] == '\'') {
      return match(before_terminal(), literal());
    }
    const std::string_view called = name("a rule, a string, a regular expression or a group");
    return network_.call(names_terminal(called) ? before_terminal() : from,
                         rules_.start_of(called));
  }

  NodeId match(NodeId from, const Dfa& texts) {
    return network_.call(from, speller_.embedded_rule(texts, embedding_));
  }

  // After the first slash.
  Dfa regex() {
    const std::string_view rest = scanner_.rest();
    size_t size = 0;
    while (size < rest.size() && rest[size] != '/') size += rest[size] == '\\' ? 2 : 1;
    if (size >= rest.size()) scanner_.refuse("the regular expression does not end");
    scanner_.skip(size + 1);
    RegexFlags flags{.dot = RegexFlags::Dot::kLineFeed};
    for (const char flag : scanner_.take_all_of("imslux")) {
      if (flag == 'i') flags.ignore_case = true;
      if (flag == 's') flags.dot = RegexFlags::Dot::kNoCharacter;
      if (flag == 'm' || flag == 'x') scanner_.refuse("the flags m and x are not supported");
    }
    try {
      return whole_matches(rest.substr(0, size), budget_, flags);
    } catch (const Error& error) {
      scanner_.refuse(fmt::format("{} of the regular expression that ends", error.what()));
    }
  }

  // As in Python, a backslash that starts no escape stands for itself.
  std::vector<int32_t> quoted() {
    const std::string_view quote = scanner_.rest().starts_with('\'') ? "'" : "\"";
    scanner_.expect(quote);
    std::vector<int32_t> codes;
    while (!scanner_.take(quote)) {
      const std::string_view rest = scanner_.rest();
      const bool lone =
          rest.starts_with('\\') && rest.substr(1, 1).find_first_of("\\\"'/nrtfxuU") != 0;
      codes.push_back(lone && scanner_.take("\\") ? '\\' : scanner_.character());
    }
    return codes;
  }

  // "text", "text"i or "a".."z".
  Dfa literal() {
    const std::vector<int32_t> codes = quoted();
    const RegexFlags flags{.ignore_case = scanner_.take("i")};
    std::string pattern;
    for (const int32_t code : codes) pattern += fmt::format("\\U{:08x}", code);
    if (take("..")) {
      skip_blanks();
      const std::vector<int32_t> last = quoted();
      if (codes.size() != 1 || last.size() != 1 || codes[0] > last[0]) {
        scanner_.refuse("a range must run from one character up to another");
      }
      pattern = fmt::format("[{}-\\U{:08x}]", pattern, last[0]);
    }
    return whole_matches(pattern, budget_, flags);
  }

  Speller& speller_;
  NetworkBuilder& network_;
  Budget& budget_;
  Embedding embedding_;
  Scanner scanner_;
  NodeId ignored_;  // a rule for any number of what %ignore names
  NamedRules rules_{network_};
  std::optional<std::string_view> first_;  // rule that is not a terminal
  bool in_terminal_ = false;
  int open_brackets_ = 0;
};

}  // namespace

NodeId add_lark(std::string_view source, Speller& speller, const Embedding& embedding) {
  return LarkParser(source, speller, embedding).parse();
}

}  // namespace tacit::grammar
