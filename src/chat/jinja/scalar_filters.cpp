// The filters of strings, numbers and values as a whole.

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "chat/jinja/builtins.h"
#include "chat/jinja/format.h"
#include "chat/jinja/numbers.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/print.h"
#include "chat/jinja/strings.h"

namespace tacit::jinja {
namespace {

template <Text (*kConvert)(const Text&)>
Value convert_text(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return kConvert(to_text(subject));
}

Text unchanged(const Text& text) {
  return text;
}

Text mark_safe(const Text& text) {
  return text.as_markup();
}

Text force_escape(const Text& text) {
  return escape_html(text.as_markup(false));
}

// A string as it is, or a number of spaces.
Text indentation(const Value& width) {
  return width.is<Text>() ? width.text() : repeat(Text(" "), width.integer());
}

Value default_filter(const Value& subject, const Arguments& arguments) {
  const auto [fallback, if_false] = arguments.bind({{"default_value", ""}, {"boolean", false}});
  const bool missing = subject.is<Undefined>() || (if_false.truthy() && !subject.truthy());
  return missing ? fallback : subject;
}

Value trim_filter(const Value& subject, const Arguments& arguments) {
  const auto [characters] = arguments.bind({{"chars", None{}}});
  return strip(to_text(subject), characters, Side::kBoth);
}

Value replace_filter(const Value& subject, const Arguments& arguments) {
  const auto [old, replacement, count] = arguments.bind({{"old"}, {"new"}, {"count", None{}}});
  return replace(to_text(subject), to_text(old), to_text(replacement),
                 count.is<None>() ? -1 : count.integer());
}

Value center_filter(const Value& subject, const Arguments& arguments) {
  const auto [width] = arguments.bind({{"width", 80}});
  return pad(to_text(subject), width.integer(), Text(" "), Side::kBoth);
}

Value indent_filter(const Value& subject, const Arguments& arguments) {
  const auto [width, first, blank] =
      arguments.bind({{"width", 4}, {"first", false}, {"blank", false}});
  const Text prefix = indentation(width);
  Text terminated = subject.text();
  terminated.append("\n");
  const List lines = split_lines(terminated, false);
  Text result;
  for (int64_t i = 0; i < lines.size(); ++i) {
    if (i > 0) result.append("\n");
    if (i == 0 ? first.truthy() : blank.truthy() || lines[i].truthy()) result.append(prefix);
    result.append(lines[i].text());
  }
  return result;
}

Value truncate_filter(const Value& subject, const Arguments& arguments) {
  const auto [length, split_words, end, leeway] =
      arguments.bind({{"length", 255}, {"killwords", false}, {"end", "..."}, {"leeway", 5}});
  const Text& text = subject.text();
  if (length.integer() < end.text().length() || leeway.integer() < 0) {
    fail("the length or leeway to truncate to is too small");
  }
  if (text.length() <= add(length, leeway).integer()) return text;
  size_t size = text.offset_of(length.integer() - end.text().length());
  if (!split_words.truthy()) size = std::min(size, find_last(text.view().substr(0, size), " "));
  return concatenate(text.between(0, size), end);
}

Value wordcount_filter(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  const Text words = to_text(subject).map_characters([](std::string& out, char32_t c, size_t) {
    out += is_alphanumeric(c) || c == '_' ? 'w' : ' ';
  });
  return split(words, None{}, -1).size();
}

Value format_filter(const Value& subject, const Arguments& arguments) {
  if (arguments.named.size() == 0) return format_percent(to_text(subject), arguments.positional);
  if (arguments.positional.size() > 0) fail("format takes positional or named values, not both");
  return format_percent(to_text(subject), std::move(arguments.after(0).named));
}

// The filter that transformers puts in place of Jinja's: json.dumps, with no escaping for HTML.
Value tojson_filter(const Value& subject, const Arguments& arguments) {
  const auto [ensure_ascii, indent, separators, sort_keys] = arguments.bind(
      {{"ensure_ascii", false}, {"indent", None{}}, {"separators", None{}}, {"sort_keys", false}});
  JsonStyle style{.ensure_ascii = ensure_ascii.truthy(), .sort_keys = sort_keys.truthy()};
  if (!indent.is<None>()) {
    style.indent = indentation(indent);
    style.item_separator = Text(",");
  }
  if (!separators.is<None>()) {
    const Sequence pair(separators);
    if (pair.size() != 2) fail("expected 2 separators, not {}", pair.size());
    style.item_separator = pair[0].text();
    style.key_separator = pair[1].text();
  }
  return to_json(subject, style);
}

std::optional<double> to_float(const Value& value) {
  value.require_defined();
  if (value.is_number()) return value.number();
  return value.is<Text>() ? parse_float(value.text().view()) : std::nullopt;
}

Value float_filter(const Value& subject, const Arguments& arguments) {
  const auto [fallback] = arguments.bind({{"default", 0.0}});
  const std::optional<double> number = to_float(subject);
  return number ? *number : fallback;
}

Value int_filter(const Value& subject, const Arguments& arguments) {
  const auto [fallback, base] = arguments.bind({{"default", 0}, {"base", 10}});
  if (subject.is_integer()) return subject.integer();
  if (subject.is<uint64_t>()) return subject;
  if (const auto* text = subject.as<Text>()) {
    if (const auto integer = parse_integer(text->view(), base.integer())) return *integer;
  }
  const std::optional<double> number = to_float(subject);
  return number && std::isfinite(*number) ? truncate_to_integer(*number) : fallback;
}

Value abs_filter(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return std::signbit(subject.number()) ? negate(subject) : add(subject, 0);
}

Value round_filter(const Value& subject, const Arguments& arguments) {
  const auto [precision, method] = arguments.bind({{"precision", 0}, {"method", "common"}});
  const int64_t digits = std::clamp<int64_t>(precision.integer(), -300, 300);
  const double scale = std::pow(10.0, static_cast<double>(digits));
  const std::string_view direction = method.text().view();
  // Adding zero turns -0.0 into the 0.0 that Python's integer ceil() leads to.
  if (direction == "ceil") return std::ceil(subject.number() * scale) / scale + 0.0;
  if (direction == "floor") return std::floor(subject.number() * scale) / scale;
  if (direction != "common") fail("unknown rounding method {}", in_quotes(direction));
  if (digits < 0) {
    const double unit = std::pow(10.0, static_cast<double>(-digits));
    const double rounded = std::nearbyint(subject.number() / unit) * unit;
    return subject.is_integer() ? Value(truncate_to_integer(rounded)) : rounded;
  }
  if (subject.is_integer()) return subject.integer();
  // Printing rounds the exact decimal value, which scaling would disturb.
  return *parse_float(fmt::format("{:.{}f}", subject.number(), digits));
}

}  // namespace

Builtin find_scalar_filter(std::string_view name) {
  static const BuiltinTable kFilters = {
      {"abs", abs_filter},
      {"capitalize", convert_text<capitalize>},
      {"center", center_filter},
      {"d", default_filter},
      {"default", default_filter},
      {"e", convert_text<escape_html>},
      {"escape", convert_text<escape_html>},
      {"float", float_filter},
      {"forceescape", convert_text<force_escape>},
      {"format", format_filter},
      {"indent", indent_filter},
      {"int", int_filter},
      {"lower", convert_text<lower>},
      {"replace", replace_filter},
      {"round", round_filter},
      {"safe", convert_text<mark_safe>},
      {"string", convert_text<unchanged>},
      {"title", convert_text<jinja_title>},
      {"tojson", tojson_filter},
      {"trim", trim_filter},
      {"truncate", truncate_filter},
      {"upper", convert_text<upper>},
      {"wordcount", wordcount_filter},
  };
  return find_in(kFilters, name);
}

}  // namespace tacit::jinja
