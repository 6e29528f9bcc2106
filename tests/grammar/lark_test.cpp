#include <gmock/gmock.h>

#include <string>

#include "grammar/walks.h"
#include "support/errors.h"

namespace tacit::test {
namespace {

using G = GrammarSpec;

TEST(Lark, ReadsAGrammarOfPatches) {
  const G patch = G::lark(R"(start: begin hunk+ end
begin: "*** Begin Patch" LF
end: "*** End Patch" LF?

hunk: "*** Add File: " filename LF added+
    // or, on a line of its own
    | "*** Delete File: " filename LF
filename: /(.+)/
added: "+" /(.*)/ LF -> line

%import common.LF
)");
  const auto of = [](const std::string& hunks) {
    return "*** Begin Patch\n" + hunks + "*** End Patch";
  };
  expect_language(patch, {of("*** Add File: é\n+a\r\n+\n*** Delete File: b\n")},
                  {of(""), of("*** Add File: a\nb\n"), of("*** Delete File: \n")});
}

TEST(Lark, ReadsTheRestOfTheNotation) {
  expect_language(G::lark(R"(?start.2: "a".."c"~2..3 ["x"i] ('\d' |
                                       /\/./is)  # a comment)"),
                  {"ab\\d", "abcX/\n"}, {"a\\d", "abcc\\d", "ab1", "ad\\d"});
  expect_language(G::lark("start: N (\",\" N)* | WORD{2} CR\n%import common.SIGNED_NUMBER -> N\n"
                          "%import common (WORD, CR)"),
                  {"-1.5e3,.5", "ab\r"}, {"1,", "a\r"});
}

TEST(Lark, IgnoresOnlyBetweenTerminals) {
  expect_language(G::lark("start: PAIR \"=\" PAIR\nPAIR: \"a\" \"b\"\n%ignore \" \""),
                  {"ab=ab", " ab  = ab "}, {"a b=ab"});
}

TEST(Lark, IsTakenWhereGbnfIs) {
  expect_language(G::ebnf("# not GBNF\nanswer: \"::=\" | other\nother: \"b\""), {"::=", "b"}, {""});
}

TEST(Lark, RefusesByName) {
  const std::pair<const char*, const char*> cases[] = {
      {"", "'start' is not defined"},
      {"start: A", "'A' is not defined"},
      {"start: \"a\"\nstart: \"b\"", "defined twice"},
      {"start: /a", "does not end"},
      {"start: \"a", "ends too soon"},
      {"start: (\"a\"", "expected ')'"},
      {"start: \"a\")", "end of the line"},
      {R"(start: /(a)\1/)", "backreference"},
      {"start: \"a\"~3..2", "a range"},
      {"%import python.NAME", "only 'common'"},
      {"%declare A", "%declare is not supported"},
      {"list{x}: x", "templates"}};
  for (const auto& [rules, cause] : cases) {
    EXPECT_THAT([&] { compile(G::lark(rules)); }, fails_with(cause)) << rules;
  }
  EXPECT_THAT([] { compile(G::lark("start: " + std::string(100000, '('))); }, fails_with("nested"));
}

}  // namespace
}  // namespace tacit::test
