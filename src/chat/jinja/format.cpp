#include "chat/jinja/format.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "base/error.h"
#include "chat/jinja/numbers.h"
#include "chat/jinja/print.h"
#include "chat/jinja/strings.h"

namespace tacit::jinja {
namespace {

constexpr int64_t kMaxWidth = 10'000;

// How to write one field. A zero character or a negative precision was not given.
struct Field {
  Text fill{" "};
  char align = 0;  // <, >, ^, or = for padding between the sign and the digits
  char sign = 0;
  char grouping = 0;
  char type = 0;
  int64_t width = 0;
  int64_t precision = -1;
};

class Reader {
 public:
  explicit Reader(Text text) : rest_(std::move(text)) {}

  bool at_end() const { return rest_.empty(); }
  const Text& rest() const { return rest_; }

  Text take(size_t bytes) {
    Text taken = rest_.between(0, bytes);
    rest_ = rest_.from(bytes);
    return taken;
  }

  Text take_until(std::string_view stops) {
    const size_t bytes = std::min(rest_.view().find_first_of(stops), rest_.size());
    Budget::spend(1 + static_cast<int64_t>(bytes / 4));
    return take(bytes);
  }

  // The next byte if it is one of `choices`, or else zero.
  char accept(std::string_view choices) {
    Budget::spend();
    if (at_end() || choices.find(rest_.view()[0]) == std::string_view::npos) return 0;
    return take(1).view()[0];
  }

  int64_t number() {
    int64_t value = 0;
    while (const char digit = accept("0123456789")) {
      value = value * 10 + (digit - '0');
      if (value > kMaxWidth) fail("a number in a format is above {}", kMaxWidth);
    }
    return value;
  }

 private:
  Text rest_;
};

std::string unsigned_digits(const Value& value, const Field& field) {
  const int64_t precision = field.precision < 0 ? 6 : field.precision;
  Budget::spend(precision);
  const double real = std::abs(value.number());
  const std::string type(1, field.type);
  if (type.find_first_of("eEfFgG") == 0) {
    return fmt::format(fmt::runtime("{:.{}" + type + "}"), real, precision);
  }
  if (type == "%") return fmt::format("{:.{}f}%", real * 100, precision);
  if (field.type == 0 && value.is<double>()) {
    if (field.precision < 0) return std::string(to_text(real).view());
    return fmt::format("{:.{}g}", real, precision);
  }
  const auto bits = static_cast<uint64_t>(value.integer());
  const uint64_t magnitude = value.integer() < 0 ? 0 - bits : bits;
  if (type.find_first_of("xXob") == 0) {
    return fmt::format(fmt::runtime("{:" + type + "}"), magnitude);
  }
  return fmt::format("{:0{}}", magnitude, std::max<int64_t>(field.precision, 1));
}

Text align(const Text& text, const Field& field, char default_align) {
  const char side = field.align != 0 ? field.align : default_align;
  if (side != '^') {
    return pad(text, field.width, field.fill, side == '<' ? Side::kRight : Side::kLeft);
  }
  const Text left = pad(text, (field.width + text.length()) / 2, field.fill, Side::kLeft);
  return pad(left, field.width, field.fill, Side::kRight);
}

Text format_number(const Value& value, const Field& field) {
  std::string digits = unsigned_digits(value, field);
  if (field.grouping != 0) {
    size_t end = std::min(digits.find_first_not_of("0123456789"), digits.size());
    for (; end > 3; end -= 3) digits.insert(end - 3, 1, field.grouping);
  }
  std::string sign(field.sign == '+' || field.sign == ' ' ? 1 : 0, field.sign);
  if (std::signbit(value.number())) sign = "-";
  if (field.align != '=') return align(Text(sign + digits), field, '>');
  Text result(sign);
  result.append(pad(Text(digits), field.width - std::ssize(sign), field.fill, Side::kLeft));
  return result;
}

Text format_text(Text text, const Field& field, char default_align) {
  if (field.precision >= 0 && field.precision < text.length()) {
    text = text.between(0, text.offset_of(field.precision));
  }
  return align(text, field, default_align);
}

Text percent_field(Reader& reader, const Value& value) {
  std::string flags;
  while (const char flag = reader.accept("-+ 0")) flags += flag;
  const auto has = [&](char flag) { return flags.find(flag) != std::string::npos; };
  Field field;
  field.width = reader.number();
  if (reader.accept(".")) field.precision = reader.number();
  field.type = reader.accept("srdixXoeEfFgG");
  if (field.type == 0) fail("unsupported format at {}", in_quotes(reader.rest().view()));
  if (has('-')) field.align = '<';
  if (field.type == 's') return format_text(to_text(value), field, '>');
  if (field.type == 'r') return format_text(to_repr(value), field, '>');
  if (has('+') || has(' ')) field.sign = has('+') ? '+' : ' ';
  if (has('0') && !has('-')) {
    field.fill = Text("0");
    field.align = '=';
  }
  const bool truncates = (field.type == 'd' || field.type == 'i') && value.is<double>();
  return format_number(truncates ? Value(truncate_to_integer(value.number())) : value, field);
}

Text brace_field(const Text& specification, const Value& value) {
  if (specification.empty()) return to_text(value);
  Field field;
  Reader reader(specification);
  size_t first_size = 0;
  read_character(specification.view(), first_size);
  if (Reader(specification.from(first_size)).accept("<>^=")) field.fill = reader.take(first_size);
  field.align = reader.accept("<>^=");
  field.sign = reader.accept("+- ");
  if (reader.accept("0")) {
    field.fill = Text("0");
    if (field.align == 0 && value.is_number()) field.align = '=';
  }
  field.width = reader.number();
  field.grouping = reader.accept(",_");
  if (reader.accept(".")) field.precision = reader.number();
  field.type = reader.accept(value.is_number() ? "dxXobeEfFgG%" : "s");
  if (!reader.at_end()) fail("unsupported format {}", in_quotes(specification.view()));
  return value.is_number() ? format_number(value, field) : format_text(value.text(), field, '<');
}

const Value& named_value(const Dict& values, const Text& name) {
  const Value* value = values.find(name);
  if (value == nullptr) fail("the format has no value for {}", in_quotes(name.view()));
  return *value;
}

const Value& positional_value(const List& values, int64_t index) {
  if (index < 0 || index >= values.size()) fail("the format has too few values");
  return values[index];
}

}  // namespace

Text format_percent(const Text& pattern, const Value& values) {
  const auto* list = values.as<List>();
  const bool is_tuple = list != nullptr && list->kind() == List::Kind::kTuple;
  const List positional = is_tuple ? *list : List(List::Kind::kTuple, {values});
  int64_t used = 0;
  Text result;
  Reader reader(pattern);
  while (true) {
    result.append(reader.take_until("%"));
    if (!reader.accept("%")) break;
    if (reader.rest().view().starts_with('%')) {
      result.append(reader.take(1));
    } else if (reader.accept("(")) {
      const Value& value = named_value(values.dict(), reader.take_until(")"));
      reader.accept(")");
      result.append(percent_field(reader, value));
    } else {
      result.append(percent_field(reader, positional_value(positional, used++)));
    }
  }
  const bool may_go_unused = !is_tuple && !values.is<Text>() && Sequence::is_iterable(values);
  if (used < positional.size() && !may_go_unused) fail("the format has too many values");
  return result;
}

Text format_braces(const Text& pattern, const Arguments& arguments) {
  int64_t used = 0;
  Text result;
  Reader reader(pattern);
  while (true) {
    result.append(reader.take_until("{}"));
    const char brace = reader.accept("{}");
    if (brace == 0) return result;
    if (reader.rest().view().starts_with(brace)) {
      result.append(reader.take(1));
      continue;
    }
    const Text name = reader.take_until("!:}");
    const char conversion = reader.accept("!") ? reader.accept("rs") : '\0';
    const Text specification = reader.accept(":") ? reader.take_until("}") : Text();
    if (brace == '}' || !reader.accept("}")) fail("the format has a malformed field");

    const auto index = name.empty() ? used++ : parse_integer(name.view(), 10);
    Value value =
        index ? positional_value(arguments.positional, *index) : named_value(arguments.named, name);
    if (conversion != 0) value = conversion == 'r' ? to_repr(value) : to_text(value);
    result.append(brace_field(specification, value));
  }
}

}  // namespace tacit::jinja
