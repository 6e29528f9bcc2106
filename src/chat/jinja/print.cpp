#include "chat/jinja/print.h"

#include <cmath>
#include <list>
#include <string>

#include "base/error.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/strings.h"

namespace tacit::jinja {
namespace {

std::string number_text(const Value& number) {
  if (const auto* integer = number.as<int64_t>()) return std::to_string(*integer);
  if (const auto* integer = number.as<uint64_t>()) return std::to_string(*integer);
  if (std::isnan(number.number())) return "nan";
  // fmt, like Python, prints the shortest exact digits, with an exponent outside [1e-4, 1e16).
  std::string text = fmt::format("{}", number.number());
  if (text.find_first_not_of("-0123456789") == std::string::npos) text += ".0";
  return text;
}

void append_hex_escape(std::string& out, char letter, char32_t c, int digits) {
  out += {'\\', letter};
  while (digits-- > 0) out += "0123456789abcdef"[c >> (4 * digits) & 0xf];
}

// Writes `c` as a backslash and the letter at its place in `characters`, if it has one.
bool append_short_escape(std::string& out, char32_t c, std::u32string_view characters,
                         std::string_view letters) {
  const size_t index = characters.find(c);
  if (index != std::u32string_view::npos) out += {'\\', letters[index]};
  return index != std::u32string_view::npos;
}

void write_string_repr(Text& out, const Text& text) {
  const auto has = [&](char c) { return text.view().find(c) != std::string_view::npos; };
  const std::string_view quote = has('\'') && !has('"') ? "\"" : "'";
  out.append(quote);
  out.append(text.map_characters([&](std::string& piece, char32_t c, size_t /*offset*/) {
    if (append_short_escape(piece, c, U"\\\n\r\t", "\\nrt")) return;
    if (c == static_cast<char32_t>(quote[0])) piece += '\\';
    if (is_printable(c)) return append_utf8(piece, c);
    if (c <= 0xff) return append_hex_escape(piece, 'x', c, 2);
    if (c <= 0xffff) return append_hex_escape(piece, 'u', c, 4);
    append_hex_escape(piece, 'U', c, 8);
  }));
  out.append(quote);
}

void write_repr(Text& out, const Value& value);

void write_list_repr(Text& out, const List& list) {
  const bool tuple = list.kind() == List::Kind::kTuple;
  out.append(tuple ? "(" : "[");
  for (int64_t i = 0; i < list.size(); ++i) {
    if (i > 0) out.append(", ");
    write_repr(out, list[i]);
  }
  if (tuple && list.size() == 1) out.append(",");
  out.append(tuple ? ")" : "]");
}

void write_dict_repr(Text& out, const Dict& dict) {
  out.append("{");
  std::string_view separator;
  for (const auto& [key, value] : dict.entries()) {
    out.append(std::exchange(separator, ", "));
    write_repr(out, key);
    out.append(": ");
    write_repr(out, value);
  }
  out.append("}");
}

void write_repr(Text& out, const Value& value) {
  if (const auto* text = value.as<Text>()) return write_string_repr(out, *text);
  if (const auto* list = value.as<List>()) return write_list_repr(out, *list);
  if (const Dict* dict = value.as_dict()) return write_dict_repr(out, *dict);
  if (value.is<bool>()) return out.append(value.truthy() ? "True" : "False");
  if (value.is_number()) return out.append(number_text(value));
  if (value.is<None>()) return out.append("None");
  if (value.is<Undefined>()) return out.append("Undefined");
  out.append(fmt::format("<{}>", value.type_name()));
}

class JsonWriter {
 public:
  JsonWriter(Text& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value, int64_t level) {
    if (const auto* text = value.as<Text>()) return write_string(*text);
    if (const auto* list = value.as<List>()) return write_list(*list, level);
    if (const Dict* dict = value.as_dict()) return write_dict(*dict, level);
    out_.append(scalar_text(value));
  }

 private:
  static std::string scalar_text(const Value& value) {
    if (value.is<None>()) return "null";
    if (value.is<bool>()) return value.truthy() ? "true" : "false";
    if (!value.is_number()) value.fail_expecting("something that JSON can hold");
    if (std::isnan(value.number())) return "NaN";
    if (std::isinf(value.number())) return value.number() < 0 ? "-Infinity" : "Infinity";
    return number_text(value);
  }

  void write_string(const Text& text) {
    const char32_t last_plain = style_.ensure_ascii ? '~' : 0x10ffff;
    out_.append("\"");
    out_.append(text.map_characters([&](std::string& piece, char32_t c, size_t /*offset*/) {
      if (c >= ' ' && c <= last_plain && c != '"' && c != '\\') return append_utf8(piece, c);
      if (append_short_escape(piece, c, U"\"\\\n\r\t\b\f", "\"\\nrtbf")) return;
      if (c <= 0xffff) return append_hex_escape(piece, 'u', c, 4);
      append_hex_escape(piece, 'u', 0xd800 + ((c - 0x10000) >> 10), 4);
      append_hex_escape(piece, 'u', 0xdc00 + (c & 0x3ff), 4);
    }));
    out_.append("\"");
  }

  void write_list(const List& list, int64_t level) {
    out_.append("[");
    for (int64_t i = 0; i < list.size(); ++i) {
      if (i > 0) out_.append(style_.item_separator);
      start_line(level + 1);
      write(list[i], level + 1);
    }
    if (list.size() > 0) start_line(level);
    out_.append("]");
  }

  void write_dict(const Dict& dict, int64_t level) {
    std::list<const Dict::Entry*> entries;
    for (const Dict::Entry& entry : dict.entries()) entries.push_back(&entry);
    if (style_.sort_keys) {
      entries.sort([](const Dict::Entry* a, const Dict::Entry* b) {
        return std::is_lt(compare(a->first, b->first));
      });
    }
    out_.append("{");
    for (const Dict::Entry* entry : entries) {
      if (entry != entries.front()) out_.append(style_.item_separator);
      start_line(level + 1);
      const auto& [key, value] = *entry;
      write_string(key.is<Text>() ? key.text() : Text(scalar_text(key)));
      out_.append(style_.key_separator);
      write(value, level + 1);
    }
    if (!entries.empty()) start_line(level);
    out_.append("}");
  }

  void start_line(int64_t level) {
    if (!style_.indent) return;
    out_.append("\n");
    out_.append(repeat(*style_.indent, level));
  }

  Text& out_;
  const JsonStyle& style_;
};

}  // namespace

Text to_text(const Value& value) {
  if (const auto* text = value.as<Text>()) return *text;
  return value.is<Undefined>() ? Text() : to_repr(value);
}

Text to_repr(const Value& value) {
  Text out;
  write_repr(out, value);
  return out;
}

Text to_json(const Value& value, const JsonStyle& style) {
  Text out;
  JsonWriter(out, style).write(value, 0);
  return out;
}

}  // namespace tacit::jinja
