// Every expected text is what Python's jinja2 renders in transformers' environment.

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "chat/jinja/json.h"
#include "chat/jinja/template.h"
#include "support/errors.h"

namespace tacit::jinja {
namespace {

struct Case {
  const char* source;
  const char* expected;
};

std::string render(const std::string& source) {
  const Value variables = from_request(nlohmann::ordered_json::parse(R"({
    "people": [{"name": "bo", "age": 30}, {"name": "Al", "age": 25, "pet": {"kind": "cat"}}],
    "schema": {"type": "array", "items": {"max": 18446744073709551615}, "z": [1.0, null, true]}})"));
  return Template(source).render(variables.dict(), {}).text;
}

void expect_renderings(std::initializer_list<Case> cases) {
  for (const auto& [source, expected] : cases) {
    SCOPED_TRACE(source);
    EXPECT_NO_THROW(EXPECT_EQ(render(source), expected));
  }
}

TEST(Jinja, ControlsWhiteSpace) {
  expect_renderings({
      {"a\n  {% if true %}\n  b\n  {% endif %}\nc\n", "a\n  b\nc"},
      {"a\r\n  {% if true %}\r\nb\r{% endif %}\r\n{{ 'c\r\nd' }}\r\n\r\n", "a\nb\nc\nd\n"},
      {"a \n {{- 1 -}} \n b {#- c -#} d", "a1bd"},
      {"  {%+ if true +%}\na {% endif %} {# b #}\n  {# c #}\n  {{ 1 }}\nd", "  \na    1\nd"},
      {"{% raw %}\n{{ a }}{% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw %}",
       "\n{{ a }}{% if %}\nbc"},
      {"{ {{ {'a': {'b': '}}'}} }} }", "{ {'a': {'b': '}}'}} }"},
  });
}

TEST(Jinja, ReadsLiterals) {
  expect_renderings({
      {R"({{ 'a\tb' "\x41\u00e9\101\d\"" }})", "a\tbAéA\\d\""},
      {"{{ 1_000, 0x1f, 1e3, 2.50, 1e16, 1e-5, 0.1 + 0.2, -0.0 }}",
       "(1000, 31, 1000.0, 2.5, 1e+16, 1e-05, 0.30000000000000004, -0.0)"},
      {"{{ [none, True, false, (), (1,), {1: 'a', (1, 2): [],}] }}",
       "[None, True, False, (), (1,), {1: 'a', (1, 2): []}]"},
      {R"({{ ["it's", '"\'', '\n\x00\xa0é\u200b😀'] }})",
       R"(["it's", '"\'', '\n\x00\xa0é\u200b😀'])"},
      {"{{ [[1, [2]]].0.1.0 }}", "2"},
  });
}

TEST(Jinja, ComputesAsPython) {
  expect_renderings({
      {"{{ 7 // -2, -7 % 3, 7 / 2, 7.5 // 2, -7.5 % 2, 2 ** 3 ** 2, 2 ** -1, true + 1 }}",
       "(-4, 2, 3.5, 3.0, 0.5, 64, 0.5, 2)"},
      {"{{ 1 + 2 * 3, 1 ~ 2 * 3, -2 | abs, not 1 == 2 }}", "(7, '16', 2, True)"},
      {"{{ 'ab' * 2, 2 * [0], 'a' * -1, [1] + [2], (1,) + (2,) }}",
       "('abab', [0, 0], '', [1, 2], (1, 2))"},
      {"{{ 1 < 2 < 3, 1 < 3 < 2, 1 == 1.0, [1, 2] < [1, 3], [1] == (1,), 'é' > 'z' }}",
       "(True, False, True, True, False, True)"},
      {"{{ {'a': 1, 'b': 2} == {'b': 2, 'a': 1}, x == y, x == none }}", "(True, True, False)"},
      {"{{ 0 or 'a', 1 and [], 'b' in 'abc', 2 not in [1], 'z' in schema, 1 in x }}",
       "('a', [], True, True, True, False)"},
      {"{{ 'a' if false }}|{{ 1 if false else 2 if false else 3 }}", "|3"},
      {"{{ '%s|%5s|%-3d|%+05d|%.2f|%x|%r|%e|%%' % ('a', 'é', 1, 2, 2.675, 255, 'b', 1234.5) }}",
       "a|    é|1  |+0002|2.67|ff|'b'|1.234500e+03|%"},
      {"{{ '%(a)s' % {'a': 1} }} {{ '%s' % [1] }} {{ '%d-%s' | format(1.9, none) }}",
       "1 [1] 1-None"},
      {"{{ '{} {{}} {b!r:>5} {:03d} {:,.1f} {:*^4}'.format(1, 2, 1234.56, 'x', b='c') }}",
       "1 {}   'c' 002 1,234.6 *x**"},
      {R"({{ 'a<' | safe + '<&' }} {{ 'a<' | safe ~ '<' }} {{ '"<' | e | e }})",
       "a<&lt;&amp; a<< &#34;&lt;"},
  });
}

TEST(Jinja, LooksIntoValues) {
  expect_renderings({
      {"{{ 'añ😀b'[2], 'añ😀b'[-3:-1], 'añ😀b'[::-1], 'añ😀b' | length, 'a'[5] is defined }}",
       "('😀', 'ñ😀', 'b😀ña', 4, False)"},
      {"{{ ('é' * 100 ~ 'xyz' ~ '😀' * 100)[50:][49:54] }}", "éxyz😀"},
      {"{% set a = [0, 1, 2, 3] %}"
       "{{ a[1:], a[:-1], a[::2], a[3:0:-2], a[9:], a[-9:1], a[2:1] }}",
       "([1, 2, 3], [0, 1, 2], [0, 2], [3, 1], [], [0], [])"},
      {"{{ schema['items'], schema.items is callable, people[0]['items'] is defined }}",
       "({'max': 18446744073709551615}, True, True)"},
      {"{{ people[0].pet }}|{{ none.a is defined }}|{{ x | length }}|{{ people.1.pet.kind }}",
       "|False|0|cat"},
      {"{{ range(3) | list, range(5, 0, -2) | list, range(2, 1) | list, range(9)[-1] }}",
       "([0, 1, 2], [5, 3, 1], [], 8)"},
      {"{{ dict([('a', 1)], b=2), dict(range(40) | batch(2))[38] }}", "({'a': 1, 'b': 2}, 39)"},
  });
}

TEST(Jinja, RunsLoops) {
  expect_renderings({
      {"{% for x in 'abc' %}{{ loop.index, loop.revindex0, loop.first, loop.last }}"
       "{% endfor %}",
       "(1, 2, True, False)(2, 1, False, False)(3, 0, False, True)"},
      {"{% for x in [1, 2, 3] %}{{ loop.previtem }}<{{ loop.nextitem }}"
       "{{ loop.cycle('a', 'b') }}{% endfor %}",
       "<2a1<3b2<a"},
      {"{% for x in [1, 1, 2] %}{{ loop.changed(x) }}{% endfor %}", "TrueFalseTrue"},
      {"{% for x in range(6) if x is odd %}{{ x }}/{{ loop.length }}{{ loop.last }}"
       " {% endfor %}",
       "1/3False 3/3False 5/3True "},
      {"{% set n = namespace(done=false) %}{% for x in 'ab' if not n.done %}{{ x }}"
       "{% set n.done = true %}{% endfor %}",
       "a"},
      {"{% for x in [] %}a{% else %}b{% endfor %}{% for x in [1] %}c{% else %}d{% endfor %}", "bc"},
      {"{% for x in range(9) %}{% if x == 1 %}{% continue %}{% elif x == 3 %}{% break %}"
       "{% endif %}{{ x }}{% endfor %}",
       "02"},
      {"{% for a, (b, c) in [(1, 'xy')] %}{{ a, b, c }}{% endfor %}{% for k in schema %}"
       "{{ k }}{% endfor %}",
       "(1, 'x', 'y')typeitemsz"},
      {"{% for x in [1, [2, [3]]] recursive %}"
       "{{ loop(x) if x is iterable else (x, loop.depth) }}{% endfor %}",
       "(1, 1)(2, 2)(3, 3)"},
  });
}

TEST(Jinja, ScopesVariables) {
  expect_renderings({
      {"{% set a = 1 %}{% for x in 'xy' %}{{ a }}{% set a = 2 %}{{ a }}{% endfor %}{{ a }}",
       "12121"},
      {"{% if true %}{% set a, b = 1, 2 %}{% endif %}{% with a = 3, c = a %}{{ a, c }}"
       "{% endwith %}{{ a }}",
       "(3, 1)1"},
      {"{% set a | upper | trim %} x{{ 1 }} {% endset %}{{ a }}{% filter title %}"
       "a b{% endfilter %}",
       "X1A B"},
      {"{% generation %}{% set a = 1 %}{{ a }}{% endgeneration %}{{ a }}", "1"},
      {"{% set a = 'x' ~ 1 %}{% set b = a ~ 'b' %}{% set c = a ~ 'c' %}{{ a, b, c, b + b }}",
       "('x1', 'x1b', 'x1c', 'x1bx1b')"},
      {"{% set a = [1] %}{% set b = a + [2] %}{% set c = a + [3] %}{{ a, b, c, b + [b] }}",
       "([1], [1, 2], [1, 3], [1, 2, [1, 2]])"},
      {"{% set comma = joiner() %}{% for x in 'ab' %}{{ comma() }}{{ x }}{% endfor %}", "a, b"},
  });
}

TEST(Jinja, CallsMacros) {
  expect_renderings({
      {"{% macro m(a, b=a + 1, c=none) %}{{ a, b, c }}{% endmacro %}{{ m(1) + m(1, c=3) }}",
       "(1, 2, None)(1, 2, 3)"},
      {"{% macro m(a) %}{{ a is defined }}{{ x }}{{ y }}{% endmacro %}{% set y = 2 %}"
       "{% for x in [1] %}{{ m() }}{% endfor %}",
       "False2"},
      {"{% macro m(n) %}{{ n }}{{ m(n - 1) if n }}{% endmacro %}{{ m(3) }}"
       " {{ m(100) | length }}",
       "3210 193"},
      {"{% macro m(a) %}{{ varargs, kwargs }}{% endmacro %}{{ m(*[1, 2], **{'b': 3}) }}",
       "((2,), {'b': 3})"},
      {"{% macro m() %}<{{ caller(1) }}>{% endmacro %}{% call(x) m() %}{{ x }}{% endcall %}",
       "<1>"},
  });
}

TEST(Jinja, FiltersScalars) {
  expect_renderings({
      {"{{ x | default('a'), none | d('a'), '' | default('a', true), 1 | string }}",
       "('a', None, 'a', '1')"},
      {R"({{ '\u3000 a\x1f\xa0' | trim, 'xax' | trim('x'), 'aaa' | replace('a', 1, 2) }})",
       "('a', 'a', '11a')"},
      {R"({{ 'straße ǆ' | upper, 'İ ΟΔΟΣ' | lower, 'ßA b' | capitalize, "it's a-b" | title }})",
       R"(('STRASSE Ǆ', 'i̇ οδος', 'Ssa b', "It's A-B"))"},
      {R"({{ 'a\n\nb\n' | indent(2) }}|{{ 'a\n\nb' | indent('>', first=true, blank=true) }})",
       "a\n\n  b\n|>a\n>\n>b"},
      {"{{ ' 12 ' | int, '1.9' | int, 'x' | int(7), 'ff' | int(base=16), '1e2' | float, "
       "none | float }}",
       "(12, 1, 7, 255, 100.0, 0.0)"},
      {"{{ 2.5 | round, 2.675 | round(2), 1.21 | round(1, 'ceil'), 1250 | round(-2), "
       "3 | round }}",
       "(2.0, 2.67, 1.3, 1200, 3)"},
      {"{{ 'one two three four' | truncate(12), 'a b_c, d' | wordcount, 'a' | center(4) }}",
       "('one two...', 3, ' a  ')"},
      {"{{ schema | tojson }}",
       R"({"type": "array", "items": {"max": 18446744073709551615}, "z": [1.0, null, true]})"},
      {"{{ {'b': [], 'a': [1, {}]} | tojson(indent=1, sort_keys=true) }}",
       "{\n \"a\": [\n  1,\n  {}\n ],\n \"b\": []\n}"},
      {R"({{ {1: 'é😀\x7f\n'} | tojson(ensure_ascii=true, separators=(',', ':')) }})"
       R"( {{ 'é<\x01"' | tojson }})",
       R"({"1":"\u00e9\ud83d\ude00\u007f\n"} "é<\u0001\"")"},
  });
}

TEST(Jinja, FiltersSequences) {
  expect_renderings({
      {"{{ people | map(attribute='name') | map('upper') | join(', ') }}", "BO, AL"},
      {"{{ people | map(attribute='pet.kind', default='no') | list }}", "['no', 'cat']"},
      {"{{ people | selectattr('age', '>', 26) | list, "
       "people | rejectattr('pet') | list | length }}",
       "([{'name': 'bo', 'age': 30}], 1)"},
      {"{{ [0, 1, 2] | select | list, [1, 2] | reject('in', [1]) | list, "
       "none | select | list }}",
       "([1, 2], [2], [])"},
      {"{{ 'true' if [] | select }}", "true"},
      {"{{ ['b', 'C', 'a'] | sort, ['b', 'C'] | sort(case_sensitive=true), [1, "
       "2] | sort(true) }}",
       "(['a', 'b', 'C'], ['C', 'b'], [2, 1])"},
      {"{{ people | sort(attribute='age,name') | join('', 'name'), people | sum('age') }}",
       "('Albo', 55)"},
      {"{{ {'b': 1, 'A': 2} | dictsort, {'b': 1, 'A': 2} | dictsort(by='value') }}",
       "([('A', 2), ('b', 1)], [('b', 1), ('A', 2)])"},
      {"{{ ['a', 'A', 1, 1.0] | unique | list, 'abc' | batch(2, '-') | list, "
       "x | items | list }}",
       "(['a', 1], [['a', 'b'], ['c', '-']], [])"},
      {"{{ 'ab' | first, [1, 2] | last, [] | first is defined, 'ab' | reverse, [1, "
       "2] | reverse | list }}",
       "('a', 2, False, 'ba', [2, 1])"},
      {"{{ [2, 1, 3] | min, ['a', 'B'] | max, (people | min(attribute='age')).name }}",
       "(1, 'B', 'Al')"},
  });
}

TEST(Jinja, TestsValues) {
  expect_renderings({
      {"{{ x is undefined, none is none, 0 is false, true is true, 'a' is not string }}",
       "(True, True, False, True, False)"},
      {"{{ true is number, true is integer, 1.0 is float, 1 is boolean, schema is mapping }}",
       "(True, False, True, False, True)"},
      {"{{ 'a' is iterable, schema is sequence, 1 is iterable, none is sequence, "
       "x is iterable }}",
       "(True, True, False, False, True)"},
      {"{{ 6 is divisibleby 3, 2 is even, 1 is in [1], 1 is ge(2), 1 is sameas true }}",
       "(True, True, True, False, False)"},
      {"{{ 'a1' is lower, '1' is upper, range is callable }}", "(True, False, True)"},
  });
}

TEST(Jinja, CallsMethods) {
  expect_renderings({
      {"{{ ' a  b c '.split(), ' a b c '.split(none, 1), 'a,,b'.split(','), ''.split(',') }}",
       "(['a', 'b', 'c'], ['a', 'b c '], ['a', '', 'b'], [''])"},
      {R"({{ 'aaa'.rsplit('aa'), ' a b c '.rsplit(maxsplit=1), 'a\r\nb\u2028\n'.splitlines() }})",
       "(['a', ''], [' a b', 'c'], ['a', 'b', ''])"},
      {R"({{ 'éaè'.strip('è'), ' a '.lstrip(), 'a\n\n'.rstrip('\n'), 'ab'.replace('', '-') }})",
       "('éa', 'a ', 'a', '-a-b-')"},
      {"{{ 'ab'.startswith(('x', 'a')), 'ab'.endswith('a'), 'ab'.startswith('b', 1) }}",
       "(True, False, True)"},
      {"{{ 'éabab'.find('b'), 'éabab'.rfind('a'), 'abab'.index('a', 1), 'a'.find('x'), "
       "'aaa'.count('aa') }}",
       "(2, 3, 2, -1, 1)"},
      {"{{ 'a=b=c'.partition('='), 'a'.rpartition('='), 'ab'.removeprefix('a'), "
       "'ab'.removesuffix('a') }}",
       "(('a', '=', 'b=c'), ('', '', 'a'), 'b', 'ab')"},
      {R"({{ '-'.join('ab'), "it's".title(), '-1'.zfill(4), 'a'.ljust(2, '.'), '12'.isdigit(), )"
       "''.isalpha() }}",
       R"(('a-b', "It'S", '-001', 'a.', True, False))"},
      {"{{ schema.get('x'), schema.get('x', 1), schema.keys() | list, "
       "people[0].values() | list }}",
       "(None, 1, ['type', 'items', 'z'], ['bo', 30])"},
      {"{{ people[0].items() | list, [1, 2, 1].count(1), [1, 2].index(2) }}",
       "([('name', 'bo'), ('age', 30)], 2, 1)"},
  });
}

TEST(Jinja, ErrorsNameTheLineAndTheCause) {
  const Case cases[] = {
      {"a\n{{ 1 + }}", "line 2: expected an expression, not '}}'"},
      {"a\r\nb\r\n{{ 'x }}", "line 3: a string is not closed"},
      {"{% if x %}\na\nb", "line 3: the block that starts on line 1 has no 'endif'"},
      {"{% for x in y %}\n{% endif %}", "line 2: unexpected tag 'endif'"},
      {"{% include 'x' %}", "unexpected tag 'include'"},
      {"{% for x in y %}{% macro m() %}{% break %}", "'break' is outside a loop"},
      {"{# a", "a comment is not closed"},
      {"{% raw %}a", "a raw block is not closed"},
      {"{{ a", "'}}' is expected"},
      {"{{ a ? b }}", "unexpected character '?'"},
      {R"({{ '\u12' }})", R"(malformed \u escape)"},
      {"{% macro m() %}\n\n{{ a.b }}{% endmacro %}\n{{ m() }}", "line 3: 'a' is undefined"},
      {"\n{{ raise_exception('no ' ~ 1) }}", "line 2: no 1"},
      {"{{ 'a' + people[0].pet }}", "'pet' is undefined"},
      {"{{ 'a' + none }}", "cannot add a string and none"},
      {"{{ 1 < 'a' }}", "cannot compare an integer and a string"},
      {"{{ 1 in 'a' }}", "expected a string, not an integer"},
      {"{% for x in none %}{% endfor %}", "expected something iterable, not none"},
      {"{% set a, b = [1] %}", "expected 2 values to unpack, not 1"},
      {"{% set schema.a = 1 %}", "expected a namespace, not a dict"},
      {"{{ people.append(1) }}", "'append' is undefined"},
      {"{{ 1 | nonesuch }}", "unknown filter or test 'nonesuch'"},
      {"{{ 'a' | trim(x=1) }}", "unexpected argument 'x'"},
      {"{{ 'a'.replace('a') }}", "missing argument 'new'"},
      {"{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}", "'m' takes at most 1 arguments"},
      {"{% macro m(a) %}{% endmacro %}{{ m(1, a=2) }}", "unexpected argument 'a' to 'm'"},
      {"{{ x | tojson }}", "'x' is undefined"},
      {"{{ {[]: 1} }}", "expected a hashable key"},
      {"{{ 1 // 0 }}", "division by zero"},
      {"{{ 2 ** 64 }}", "does not fit in 64 bits"},
      {"{{ (-9223372036854775807 - 1) // -1 }}", "does not fit in 64 bits"},
      {"{{ 'ab'[::0] }}", "step is zero"},
      {"{{ 'ab'.split('') }}", "separator is empty"},
      {"{{ '%s %s' % 1 }}", "too few values"},
  };
  for (const Case& c : cases) {
    EXPECT_THAT([&] { render(c.source); }, test::fails_with(c.expected)) << c.source;
  }
}

}  // namespace
}  // namespace tacit::jinja
