#include "grammar/schema/formats.h"

#include <algorithm>
#include <string>

#include "grammar/regex.h"
#include "grammar/schema/numerals.h"

namespace tacit::grammar {
namespace {

std::string date_pattern() {
  const std::string by_four = R"((0[48]|[2468][048]|[13579][26]))";
  return R"(([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8]))"
         R"(|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|(\d\d)" +
         by_four + "|" + by_four + "00)-02-29";
}

std::string duration_pattern() {
  const std::string time = "T(#H(#M(#S)?)?|#M(#S)?|#S)";
  const std::string outline = "P((#Y(#M(#D)?)?|#M(#D)?|#D)(" + time + ")?|" + time + "|#W)";
  std::string pattern;
  for (const char symbol : outline) {
    pattern += symbol == '#' ? std::string(R"(\d{1,9})") : std::string(1, symbol);
  }
  return pattern;
}

std::string ipv6_pattern() {
  const auto groups = [](int min, int max) {
    if (max == 0) return std::string();
    return fmt::format("({0}(:{0}){{{1},{2}}}){3}", "[0-9a-fA-F]{1,4}", std::max(min - 1, 0),
                       max - 1, min == 0 ? "?" : "");
  };
  std::string pattern = groups(8, 8);
  for (int before = 0; before <= 7; ++before) {
    pattern += "|" + groups(before, before) + "::" + groups(0, 7 - before);
  }
  return pattern;
}

std::optional<std::string> pattern_of(std::string_view name) {
  std::string time =
      R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,29}[a-zA-Z0-9])?";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string in_segment = R"(([\w.~!$&'()*+,;=:@-]|%[0-9a-fA-F]{2}))";
  const std::string path = "(/" + in_segment + "*)*";
  const std::string tail = fmt::format(R"((\?({0}|[/?])*)?(#({0}|[/?])*)?)", in_segment);
  const std::string web = R"(://[\w~-]+(\.[\w~-]+)*(:\d{1,4})?)" + path;
  std::string uri = "[a-zA-Z][a-zA-Z0-9+.-]*(" + web + "|:(//)?/" + in_segment + "+" + path +
                    "|:" + in_segment + "+" + path + ")" + tail;

  if (name == "date") return date_pattern();
  if (name == "time") return time;
  if (name == "date-time") return "(" + date_pattern() + ")T" + time;
  if (name == "duration") return duration_pattern();
  if (name == "hostname") return label + R"((\.)" + label + "){0,6}";
  if (name == "email" || name == "idn-email") {
    return R"([\w%+'-]+(\.[\w%+'-]+)*@()" + label + R"(\.)+[a-zA-Z]{2,24})";
  }
  if (name == "ipv4") return octet + R"((\.)" + octet + "){3}";
  if (name == "ipv6") return ipv6_pattern();
  if (name == "uuid") return "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}";
  if (name == "uri" || name == "iri") return uri;
  if (name == "url") return "https?" + web + tail;
  if (name == "uri-reference" || name == "iri-reference") {
    return uri + R"(|(/?[\w.~-]+)" + path + "|/)?" + tail;
  }
  if (name == "json-pointer") return "(/([^/~]|~[01])*)*";
  if (name == "byte") return "([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?";
  return std::nullopt;
}

}  // namespace

std::optional<Dfa> strings_of_format(std::string_view name, Budget& budget) {
  const std::optional<std::string> pattern = pattern_of(name);
  return pattern ? std::optional(whole_matches(*pattern, budget)) : std::nullopt;
}

std::optional<Dfa> numbers_of_format(std::string_view name, Budget& budget) {
  const bool is_unsigned = name.starts_with('u');
  if (is_unsigned) name.remove_prefix(1);
  for (const int bits : {8, 16, 32, 64}) {
    if (name != fmt::format("int{}", bits) && (name != "int" || bits != 64)) continue;
    const uint64_t max = UINT64_MAX >> (64 - bits + (is_unsigned ? 0 : 1));
    const Decimal low(is_unsigned ? "0" : fmt::format("-{}", max + 1));
    const Decimal high(std::to_string(max));
    return numbers_that_are(Relation::kAtLeast, low, budget)
        .intersect(numbers_that_are(Relation::kAtMost, high, budget), budget)
        .intersect(multiples_of(Decimal("1"), budget), budget);
  }
  return std::nullopt;
}

}  // namespace tacit::grammar
