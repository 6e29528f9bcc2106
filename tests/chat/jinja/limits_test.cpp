#include <gtest/gtest.h>

#include "chat/jinja/template.h"
#include "support/errors.h"

namespace tacit::jinja {
namespace {

using test::fails_with;

constexpr Limits kSmall{.steps = 500'000, .text_bytes = 1 << 20, .memory_bytes = 4 << 20};

std::string render_limited(const std::string& source, const Limits& limits = kSmall) {
  return Template(source).render({}, {}, limits).text;
}

std::string repeated(std::string_view piece, int count) {
  std::string text;
  while (count-- > 0) text += piece;
  return text;
}

// Sets n.v to `step`, `count` times over, and then prints `result`.
std::string iterated(std::string_view start, std::string_view step, int count,
                     std::string_view result = "'done'") {
  return fmt::format(
      "{{% set n = namespace(v={}) %}}{{% for i in range({}) %}}{{% set n.v = {} %}}"
      "{{% endfor %}}{{{{ {} }}}}",
      start, count, step, result);
}

TEST(JinjaLimits, StopRunawayTemplates) {
  const std::pair<std::string, const char*> cases[] = {
      {"{{ " + repeated("(", 10'000) + "1 }}", "nested"},
      {"{{ " + repeated("not ", 10'000) + "1 }}", "nested"},
      {"{{ " + repeated("-", 10'000) + "1 }}", "nested"},
      {"{% set " + repeated("(", 10'000) + "a %}", "nested"},
      {repeated("{% if 1 %}", 10'000), "nested"},
      {"{{ 1" + repeated("+1", 100'000) + " }}", "nested"},
      {repeated("0123456789", 200'000), "longer than"},
      {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nested"},
      {"{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}", "nested"},
      {iterated("0", "[n.v]", 1000), "nested"},
      {iterated("0", "{'a': n.v}.get", 1000), "nested"},
      {"{{ range(10 ** 12) }}", "a range has more than"},
      {iterated("0", "i", 10'000'000), "steps"},
      {iterated("0", "[n.v, n.v]", 100, "n.v == n.v"), "steps"},
      {iterated("0", "(n.v, n.v)", 100, "{n.v: 1}"), "steps"},
      {iterated("'a' * 100000", "n.v if 'b' not in n.v", 1000), "steps"},
      {iterated("'a'", "n.v + n.v", 100), "longer than"},
      {"{{ 'a' * 10 ** 18 }}", "longer than"},
      {"{{ 1 | center(10 ** 18) }}", "longer than"},
      {"{{ '%999999999d' % 1 }}", "format"},
      {"{{ [0] * 10 ** 18 }}", "memory"},
      {iterated("[]", "n.v + ['a' * 500000]", 100), "memory"},
  };
  for (const auto& c : cases) {
    EXPECT_THAT([&] { render_limited(c.first); }, fails_with(c.second)) << c.first.substr(0, 120);
  }
}

// Copying what has been gathered at each pass would take hundreds of times the steps allowed.
TEST(JinjaLimits, AccumulatingAndIndexingAreLinear) {
  EXPECT_EQ(render_limited(iterated("''", "n.v + 'abcdefghi' ~ 'é'", 10'000, "n.v | length")),
            "100000");
  EXPECT_EQ(render_limited(iterated("[]", "n.v + [[i]]", 10'000, "n.v | length")), "10000");
  EXPECT_EQ(
      render_limited(iterated("'é' * 99999 ~ 'x'", "n.v[10:] if n.v[-1] == 'x'", 9999, "n.v[8:]")),
      "éx");
}

// A budget aborts if a value outlives it, so these also show that nothing leaks.
TEST(JinjaLimits, CyclesAndLongChainsAreFreed) {
  EXPECT_EQ(render_limited(iterated("0", "[n, loop]", 3)), "done");
  EXPECT_EQ(render_limited(iterated("[0]", "n.v + [n.v]", 10)), "done");
  EXPECT_EQ(render_limited(iterated("0", "loop.changed(loop)", 3)), "done");
  EXPECT_EQ(render_limited(iterated("0", "namespace(next=n.v)", 100'000), Limits{}), "done");
}

TEST(JinjaLimits, AMacroCannotOutliveItsScope) {
  const std::string source =
      "{% set n = namespace() %}{% for x in [1] %}{% macro m() %}{{ x }}{% endmacro %}"
      "{% set n.m = m %}{% endfor %}{{ n.m() }}";
  EXPECT_THAT([&] { render_limited(source); }, fails_with("after the end of the block"));
}

}  // namespace
}  // namespace tacit::jinja
