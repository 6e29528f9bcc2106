#include <fmt/format.h>
#include <gmock/gmock.h>
#include <pcre2.h>

#include <future>
#include <string>
#include <vector>

#include "base/cancellation.h"
#include "grammar/compiler.h"
#include "grammar/walks.h"
#include "support/errors.h"

namespace tacit::test {
namespace {

using G = GrammarSpec;

auto compiling(G spec) {
  return [spec = std::move(spec)] { compile(spec); };
}

std::string repeated(std::string_view text, int count) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

class Pcre {
 public:
  explicit Pcre(const std::string& pattern) {
    int error = 0;
    size_t offset = 0;
    code_ = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                          PCRE2_UTF | PCRE2_ANCHORED | PCRE2_ENDANCHORED | PCRE2_DOLLAR_ENDONLY,
                          &error, &offset, nullptr);
    EXPECT_NE(code_, nullptr) << pattern;
  }
  ~Pcre() {
    pcre2_code_free(code_);
    pcre2_match_data_free(data_);
  }
  Pcre(const Pcre&) = delete;
  Pcre& operator=(const Pcre&) = delete;

  bool matches(const std::string& text) const {
    const auto* subject = reinterpret_cast<PCRE2_SPTR>(text.data());
    return pcre2_match(code_, subject, text.size(), 0, 0, data_, nullptr) >= 0;
  }

 private:
  pcre2_code* code_ = nullptr;
  pcre2_match_data* data_ = pcre2_match_data_create(1, nullptr);
};

// The same language in two notations.
struct Notations {
  std::string regex;
  std::string ebnf;
};

Notations random_expression(std::mt19937& random, int depth) {
  static const std::vector<Notations> kAtoms{
      {"a", R"("a")"},  {"b", R"("b")"},    {"(ab)", R"("ab")"},  {"é", R"("\u00e9")"},
      {"[ab]", "[ab]"}, {"[^a]", "[^a]"},   {R"(\d)", "[0-9]"},   {"[a-é]", "[a-é]"},
      {"()", R"("")"},  {R"([\s\S])", "."}, {R"(\n)", R"("\n")"}, {"[^\"]", "[^\"]"}};
  static const std::vector<std::string> kQuantifiers{"*", "+", "?", "{2}", "{1,3}", "{2,}", "{0}"};
  if (depth == 0) return kAtoms[random() % kAtoms.size()];
  const Notations a = random_expression(random, depth - 1);
  const Notations b = random_expression(random, static_cast<int>(random() % depth));
  const std::string& quantifier = kQuantifiers[random() % kQuantifiers.size()];
  const auto forms = {"({0}{1})", "({0}|{1})", "({0}{2})", "({1}{0}{2})"};
  const auto form = fmt::runtime(forms.begin()[random() % forms.size()]);
  return {fmt::format(form, a.regex, b.regex, quantifier),
          fmt::format(form, a.ebnf, b.ebnf, quantifier)};
}

TEST(Grammars, RandomExpressionsAgreeWithPcreInBothNotations) {
  std::mt19937 random(1);
  const std::vector<std::string> letters{"a", "b", "a", "b", "é", "1", "\n", "\"", "日"};
  int matched = 0;
  for (int round = 0; round < 250; ++round) {
    const Notations expression = random_expression(random, 1 + round % 4);
    SCOPED_TRACE(expression.regex);
    const Pcre oracle(expression.regex);
    for (const G& spec : {G::regex(expression.regex), G::ebnf("root ::= " + expression.ebnf)}) {
      const auto grammar = compile(spec);
      for (int walk = 0; walk < 4; ++walk) {
        const std::optional<std::string> reply = random_reply(grammar, random);
        EXPECT_TRUE(!reply || reply->size() > 24 || oracle.matches(*reply)) << *reply;
      }
      for (int attempt = 0; attempt < 30; ++attempt) {
        std::string text;
        for (int size = attempt % 6; size > 0; --size) text += letters[random() % letters.size()];
        matched += oracle.matches(text) ? 1 : 0;
        EXPECT_EQ(allows(grammar, text), oracle.matches(text)) << text;
      }
    }
  }
  EXPECT_GT(matched, 1000);  // the texts were not all mismatches
}

TEST(Regex, ReadsTheRestOfTheSyntax) {
  expect_language(G::regex(R"(^a$|^(?:b|(?<name>c))+?$)"), {"a", "bcb"}, {"", "ab"});
  expect_language(G::regex(R"(a^b|c$d|e)"), {"e"}, {"ab", "cd"});
  expect_language(G::regex(R"(\p{Lu}\P{L}[\p{Nd}_-])"), {"É1-", "A ٣"}, {"é1-", "Aa1"});
  expect_language(G::regex(R"(\x41\u{1F600}\uD83D\uDE00\.\/)"), {"A😀😀./"}, {"A😀😀a/"});
  expect_language(G::regex(R"([\w-.]a{,2}b{x})"), {"-b{x}", ".aab{x}"}, {",b{x}", "aaaab{x}"});
  expect_language(G::regex(R"(^(?!\.)(?!.*\.\.)(?=.*1).+)"), {"a.1"}, {".1", "a..1", "a"});
  expect_language(G::regex("(?i:é[^b])c(?s)."), {"Éac\n"}, {"éBc.", "éaC."});
  expect_language(G::regex("."), {"a", "😀"}, {"\n", "\xFF", "\xED\xA0\x80", "\xC0\x80", "\xC3"});
}

// These take most of each mask ready-made.
TEST(Regex, MasksCountTheCharactersOfLongTokens) {
  std::mt19937 random(1);
  for (const char* pattern : {"[a-zA-Z ]{2,5}1", R"([^"]{0,30}")", ".{3}"}) {
    const auto grammar = compile(G::regex(pattern));
    const Pcre oracle(pattern);
    for (int walk = 0; walk < 100; ++walk) {
      EXPECT_TRUE(oracle.matches(random_reply(grammar, random).value())) << pattern;
    }
  }
}

TEST(Regex, RefusesByName) {
  const std::pair<const char*, const char*> cases[] = {{R"((a)\1)", "backreference"},
                                                       {R"(\bword)", "word boundary"},
                                                       {"a(?=b)", "lookahead"},
                                                       {"^(?=a)a|b", "lookahead"},
                                                       {"(?<!a)b", "lookbehind"},
                                                       {"(?m)a", "flags"},
                                                       {"a**", "nothing to repeat"},
                                                       {"(a", "expected ')', at column 3"},
                                                       {"a)", "closes nothing"},
                                                       {"[a", "expected ']'"},
                                                       {"[b-a]", "out of order"},
                                                       {"a{3,2}", "out of order"},
                                                       {R"(\q)", R"(\q)"},
                                                       {"a\\", "ends too soon"},
                                                       {R"(\u12)", "hexadecimal"},
                                                       {R"(\p{Greek})", "general categories"},
                                                       {"[[:alpha:]]", "POSIX"},
                                                       {"[]", "nothing can satisfy"},
                                                       {"\xFF", "UTF-8"},
                                                       {".*a.{40}", "too large"},
                                                       {"((){9999}){999999}", "too large"}};
  for (const auto& [pattern, cause] : cases) {
    EXPECT_THAT(compiling(G::regex(pattern)), fails_with(cause)) << pattern;
  }
  EXPECT_THAT(compiling(G::regex(std::string(100000, '('))), fails_with("nested"));
}

TEST(Ebnf, ReadsRulesOverSeveralLinesWithComments) {
  const G query = G::ebnf(R"(
      root ::= "SELECT " column-list  # what to show
               ( " LIMIT " [1-9] [0-9]{0, 2} )?
      column-list ::= column ("," column)*
      column ::=
          "name"
        | "#" | )");
  expect_language(query, {"SELECT name,#", "SELECT , LIMIT 100"}, {"SELECT", "SELECT  LIMIT 1000"});
}

TEST(Ebnf, NamesTokens) {
  const G thought =
      G::ebnf(fmt::format("root ::= <think> !</think>* <[{}]> [[:]", special("</think>")));
  expect_language(thought, {"<think>a b</think>:"}, {"<think></think></think>:", "a</think>:"});
}

TEST(Ebnf, TakesLeftRecursionAndAmbiguity) {
  const G sums = G::ebnf(R"g(root ::= root "+" root | root "*" root | "(" root ")" | [0-9])g");
  expect_language(sums, {"1", "(1+2)*3", repeated("1+", 60) + "1"}, {"1+", "(1", "12"});
  const G hidden = G::ebnf(R"(root ::= maybe other "x" | "y"  other ::= root  maybe ::= "m"?)");
  expect_language(hidden, {"y", "yxx", "myxx", "mmyxx"}, {"mmyx", "x"});
  const G palindromes = G::ebnf(R"(root ::= "a" root "a" | "b" root "b" | "")");
  expect_language(palindromes, {"", "abba", "aabbaa"}, {"ab", "aba"});
}

TEST(Ebnf, AmbiguityWithoutRecursionCostsNoMoreInALongText) {
  const G lines = G::ebnf(R"(root ::= line+  line ::= word+ "\n"?  word ::= [a-z]+ " "?)");
  expect_language(lines, {repeated("abc ", 2000)}, {"a  b"});
}

TEST(Ebnf, NeverEntersARuleThatCannotEnd) {
  const auto grammar = compile(G::ebnf(R"(root ::= "a" endless | "b"  endless ::= "c" endless)"));
  std::mt19937 random(1);
  for (int walk = 0; walk < 10; ++walk) EXPECT_EQ(random_reply(grammar, random), "b");
}

TEST(Ebnf, RefusesByName) {
  const std::pair<const char*, const char*> cases[] = {
      {R"(start ::= "a")", "'root' is not defined"},
      {"root ::= missing", "'missing' is not defined"},
      {R"(root ::= "a" root ::= "b")", "defined twice"},
      {"\nroot = a", "or '::=' as in GBNF, at line 2, column 6"},
      {R"(root ::= "a)", "ends too soon"},
      {R"(root ::= ("a")", "expected ')'"},
      {R"(root ::= "a" (= "b"))", "expected a rule"},
      {"root ::= root", "nothing can satisfy"}};
  for (const auto& [rules, cause] : cases) {
    EXPECT_THAT(compiling(G::ebnf(rules)), fails_with(cause)) << rules;
  }
  EXPECT_THAT(compiling(G::ebnf("root ::= " + std::string(100000, '('))), fails_with("nested"));
}

TEST(Composition, ChoicesAreExactTexts) {
  expect_language(G::choice({"a", "ab", "日本", ".*", ""}), {"", "a", "ab", "日本", ".*"},
                  {"abc", "b", "日"});
  EXPECT_THAT(compiling(G::choice({})), fails_with("nothing can satisfy"));
}

TEST(Composition, SpecialTokensAreNeverText) {
  expect_language(G::text(), {"", "a\n<think"}, {"<think>", "<|end|>"});
  expect_language(G::literal("<think>"), {}, {"<think>"});
  expect_language(G::markup("a<think>\n<other>"), {"a<think>\n<other>"}, {"a\n<other>"});
  expect_language(G::sequence({G::token(special("<|end|>")), G::token('a')}),
                  {"<|end|>" + std::string(walk_tokenizer().piece('a'))}, {"<|end|>"});
  EXPECT_THAT(compiling(G::token(100000)), fails_with("no token 100000"));
}

TEST(Composition, FreeTextGivesWayToCalls) {
  const G call = G::sequence({G::literal("<c>"), G::regex("[0-9]"), G::markup("</tool_call>")});
  expect_language(G::sequence({G::text({"<c>"}), G::repeat(call, 0, 2)}),
                  {"a <c", "<<c>1</tool_call><c>2</tool_call>"},
                  {"<c>", "<c>x", repeated("<c>1</tool_call>", 3)});
}

TEST(Composition, FallsBackOrNamesThePartThatFails) {
  const G broken = G::named("tools[1]", G::regex("(?m)"));
  expect_language(G::or_else(broken, G::literal("b")), {"b"}, {""});
  expect_language(G::or_else(G::literal("a"), G::literal("b")), {"a"}, {"b"});
  EXPECT_THAT(compiling(G::any_of({G::literal("a"), broken})), fails_with("tools[1]: flags"));
}

TEST(Composition, TextEndsWhenItsTokensAreSpent) {
  const auto grammar = compile(G::sequence({G::text({"#"}, 3), G::literal("#"), G::text({}, 2)}));
  const auto after = [&](std::initializer_list<std::string_view> pieces) {
    Matcher matcher(grammar);
    for (const std::string_view piece : pieces) {
      TokenId token = 0;
      while (walk_tokenizer().piece(token) != piece) ++token;
      if (!matcher.allowed()->allows(token) || !matcher.advance(token)) return "refused";
    }
    return matcher.allowed()->none() ? "ended" : "open";
  };
  EXPECT_STREQ(after({"abc", "abc", "abc", "#", "a"}), "open");
  EXPECT_STREQ(after({"#", "abc", "abc"}), "ended");
  EXPECT_STREQ(after({"a", "a", "a", "a"}), "refused");
  EXPECT_STREQ(after({"a", "a", "\xE6", "\x97", "\xA5", "#"}), "open");
  EXPECT_STREQ(after({"a", "a", "\xE6", "\x97", "\xA5", "a"}), "refused");
}

TokenId letter(char byte) {
  return walk_tokenizer().encode(std::string(1, byte)).at(0);
}

TEST(Matchers, ACopyGoesItsOwnWay) {
  Matcher trunk(compile(G::regex("a(bb|c)")));
  ASSERT_TRUE(trunk.advance(letter('a')));
  Matcher branch = trunk;
  EXPECT_TRUE(branch.advance(letter('b')));
  EXPECT_FALSE(branch.advance(letter('c')));
  EXPECT_TRUE(trunk.advance(letter('c')) && trunk.complete());
  EXPECT_TRUE(branch.advance(letter('b')) && branch.complete());
}

// The replies reach more states than one memo holds.
TEST(Matchers, KeepTheirPlaceThroughLongRepliesOnSeveralThreads) {
  constexpr int kLength = 150000;
  const auto grammar = compile(G::ebnf(R"g(root ::= "(" root ")" | [a-z]{150000})g"));
  const auto run = [&](int depth) {
    Matcher matcher(grammar);
    const std::string text = repeated("(", depth) + repeated("x", kLength) + repeated(")", depth);
    std::optional<Matcher> early;
    for (const TokenId token : walk_tokenizer().encode(text)) {
      if (matcher.complete() || !matcher.advance(token)) return false;
      if (!early) early = matcher;
    }
    return matcher.complete() && matcher.allowed()->none() && early->advance(letter('('));
  };
  std::future<bool> other = std::async(std::launch::async, run, 5000);
  EXPECT_TRUE(run(3));
  EXPECT_TRUE(other.get());
}

TEST(Matchers, GoOnThroughAGrammarThatIsVeryAmbiguous) {
  Matcher matcher(compile(G::ebnf(R"(root ::= x "."  x ::= x x x | "a" | "aa")")));
  for (int length = 0; length < 201; ++length) {
    ASSERT_TRUE(matcher.allowed()->allows(letter('a')) && matcher.advance(letter('a')));
  }
  EXPECT_TRUE(matcher.allowed()->allows(letter('.')));
  EXPECT_TRUE(matcher.advance(letter('.')) && matcher.complete());
}

TEST(Compiler, BoundsWhatTheGrammarsInUseHoldTogether) {
  const GrammarCompiler compiler(walk_tokenizer(), 1 << 20);
  auto next = [&, length = 2000]() mutable {
    return compiler.compile(G::regex(fmt::format("[a-z]{{{}}}", ++length)));
  };
  std::vector<std::shared_ptr<const Grammar>> held;
  EXPECT_THROW(while (held.size() < 30) held.push_back(next()), NoRoomForGrammar);
  EXPECT_GT(held.size(), 5);
  held.clear();
  for (int count = 0; count < 30; ++count) EXPECT_NE(next(), nullptr);
}

TEST(Compiler, StopsWhenItIsCancelled) {
  std::stop_source source;
  source.request_stop();
  const Cancellable cancellable(source.get_token());
  EXPECT_THROW(compile(G::or_else(G::regex("b{100000}"), G::literal("a"))), Cancelled);
}

TEST(Compiler, RemembersAGrammar) {
  EXPECT_EQ(compile(G::choice({"a", "b"})), compile(G::choice({"a", "b"})));
  EXPECT_NE(compile(G::choice({"a", "b"})), compile(G::choice({"a1:b"})));
}

}  // namespace
}  // namespace tacit::test
