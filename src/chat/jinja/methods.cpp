// The methods of Python's str, list and dict. As in transformers' sandbox, those that would change
// a list or a dict do not exist.

#include <algorithm>

#include "base/error.h"
#include "chat/jinja/access.h"
#include "chat/jinja/builtins.h"
#include "chat/jinja/format.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/strings.h"

namespace tacit::jinja {
namespace {

template <auto kFunction>
Value text_method(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return kFunction(self.text());
}

template <bool (*kMatches)(char32_t)>
bool consists_of(const Text& text) {
  for (size_t offset = 0; offset < text.size();) {
    Budget::spend();
    if (!kMatches(read_character(text.view(), offset))) return false;
  }
  return !text.empty();
}

template <Side kSide>
Value strip_method(const Value& self, const Arguments& arguments) {
  const auto [characters] = arguments.bind({{"chars", None{}}});
  return strip(self.text(), characters, kSide);
}

template <auto kSplit>
Value split_method(const Value& self, const Arguments& arguments) {
  const auto [separator, limit] = arguments.bind({{"sep", None{}}, {"maxsplit", -1}});
  return kSplit(self.text(), separator, limit.integer());
}

Value splitlines_method(const Value& self, const Arguments& arguments) {
  const auto [keep_ends] = arguments.bind({{"keepends", false}});
  return split_lines(self.text(), keep_ends.truthy());
}

size_t find_from(Side side, const Text& text, const Text& needle) {
  return side == Side::kLeft ? find(text.view(), needle.view())
                             : find_last(text.view(), needle.view());
}

template <Side kSide>
Value partition_method(const Value& self, const Arguments& arguments) {
  const auto [separator] = arguments.bind({{"sep"}});
  const Text& text = self.text();
  if (separator.text().empty()) fail("the separator is empty");
  size_t begin = find_from(kSide, text, separator.text());
  size_t end = begin + separator.text().size();
  if (begin == std::string_view::npos) begin = end = kSide == Side::kLeft ? text.size() : 0;
  return List(List::Kind::kTuple,
              {text.between(0, begin), text.between(begin, end), text.from(end)});
}

bool has_affix(const Text& text, const Text& affix, Side side) {
  Budget::spend_on_bytes(affix.size());
  return side == Side::kLeft ? text.view().starts_with(affix.view())
                             : text.view().ends_with(affix.view());
}

// What `find` and its kin look for, and the part of the string in which they look.
struct Search {
  Value needle;
  Text window;
  int64_t start;  // the index of the window in the string

  Search(const Value& self, const Arguments& arguments) {
    const auto [sub, first, end] = arguments.bind({{"sub"}, {"start", None{}}, {"end", None{}}});
    needle = sub;
    window = get_slice(self, first, end, None{}).text();
    start = self.text().length() - get_slice(self, first, None{}, None{}).text().length();
  }
};

template <Side kSide>
Value affix_method(const Value& self, const Arguments& arguments) {
  const Search search(self, arguments);
  if (!search.needle.is<List>()) return has_affix(search.window, search.needle.text(), kSide);
  for (const Value& affix : Sequence(search.needle)) {
    if (has_affix(search.window, affix.text(), kSide)) return true;
  }
  return false;
}

template <Side kSide>
Value remove_affix_method(const Value& self, const Arguments& arguments) {
  const auto [affix] = arguments.bind({{"affix"}});
  const Text& text = self.text();
  const size_t size = has_affix(text, affix.text(), kSide) ? affix.text().size() : 0;
  return kSide == Side::kLeft ? text.from(size) : text.between(0, text.size() - size);
}

template <Side kSide>
Value find_substring_method(const Value& self, const Arguments& arguments) {
  const Search search(self, arguments);
  const size_t offset = find_from(kSide, search.window, search.needle.text());
  return offset == std::string_view::npos ? -1 : search.start + search.window.index_at(offset);
}

template <Side kSide>
Value index_substring_method(const Value& self, const Arguments& arguments) {
  Value index = find_substring_method<kSide>(self, arguments);
  if (index.integer() < 0) fail("the substring is not found");
  return index;
}

Value count_substring_method(const Value& self, const Arguments& arguments) {
  const Search search(self, arguments);
  const std::string_view needle = search.needle.text().view();
  if (needle.empty()) return search.window.length() + 1;
  int64_t count = 0;
  for (size_t at = find(search.window.view(), needle); at != std::string_view::npos; ++count) {
    at = find(search.window.view(), needle, at + needle.size());
  }
  return count;
}

Value replace_method(const Value& self, const Arguments& arguments) {
  const auto [old, replacement, limit] = arguments.bind({{"old"}, {"new"}, {"count", -1}});
  return replace(self.text(), old.text(), replacement.text(), limit.integer());
}

Value join_method(const Value& self, const Arguments& arguments) {
  const auto [strings] = arguments.bind({{"iterable"}});
  return join(self.text(), strings);
}

Value format_method(const Value& self, const Arguments& arguments) {
  return format_braces(self.text(), arguments);
}

template <Side kSide>
Value pad_method(const Value& self, const Arguments& arguments) {
  const auto [width, fill] = arguments.bind({{"width"}, {"fillchar", " "}});
  return pad(self.text(), width.integer(), fill.text(), kSide);
}

Value zfill_method(const Value& self, const Arguments& arguments) {
  const auto [width] = arguments.bind({{"width"}});
  const Text& text = self.text();
  const int sign = text.view().starts_with('-') || text.view().starts_with('+') ? 1 : 0;
  const int64_t digits = std::max<int64_t>(width.integer(), 0) - sign;
  return concatenate(text.between(0, sign), pad(text.from(sign), digits, Text("0"), Side::kLeft));
}

Value copy_method(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return self;
}

Value count_item_method(const Value& self, const Arguments& arguments) {
  const auto [wanted] = arguments.bind({{"value"}});
  int64_t count = 0;
  for (const Value& item : Sequence(self)) count += equal(item, wanted) ? 1 : 0;
  return count;
}

Value index_item_method(const Value& self, const Arguments& arguments) {
  const auto [wanted] = arguments.bind({{"value"}});
  const Sequence items(self);
  for (int64_t i = 0; i < items.size(); ++i) {
    if (equal(items[i], wanted)) return i;
  }
  fail("the item is not in the list");
}

Value get_method(const Value& self, const Arguments& arguments) {
  const auto [key, fallback] = arguments.bind({{"key"}, {"default", None{}}});
  const Value* value = self.dict().find(key);
  return value != nullptr ? *value : fallback;
}

Value items_method(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return dict_items(self.dict());
}

template <Value Dict::Entry::* kPart>
Value column_method(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  List column;
  for (const Dict::Entry& entry : self.dict().entries()) column.push_back(entry.*kPart);
  return column;
}

}  // namespace

Builtin find_method(const Value& receiver, std::string_view name) {
  static const BuiltinTable kStringMethods = {
      {"capitalize", text_method<capitalize>},
      {"center", pad_method<Side::kBoth>},
      {"count", count_substring_method},
      {"endswith", affix_method<Side::kRight>},
      {"find", find_substring_method<Side::kLeft>},
      {"format", format_method},
      {"index", index_substring_method<Side::kLeft>},
      {"isalnum", text_method<consists_of<is_alphanumeric>>},
      {"isalpha", text_method<consists_of<is_letter>>},
      {"isdecimal", text_method<consists_of<is_digit>>},
      {"isdigit", text_method<consists_of<is_digit>>},
      {"islower", text_method<is_lowercase>},
      {"isspace", text_method<consists_of<is_space>>},
      {"isupper", text_method<is_uppercase>},
      {"join", join_method},
      {"ljust", pad_method<Side::kRight>},
      {"lower", text_method<lower>},
      {"lstrip", strip_method<Side::kLeft>},
      {"partition", partition_method<Side::kLeft>},
      {"removeprefix", remove_affix_method<Side::kLeft>},
      {"removesuffix", remove_affix_method<Side::kRight>},
      {"replace", replace_method},
      {"rfind", find_substring_method<Side::kRight>},
      {"rindex", index_substring_method<Side::kRight>},
      {"rjust", pad_method<Side::kLeft>},
      {"rpartition", partition_method<Side::kRight>},
      {"rsplit", split_method<split_from_right>},
      {"rstrip", strip_method<Side::kRight>},
      {"split", split_method<split>},
      {"splitlines", splitlines_method},
      {"startswith", affix_method<Side::kLeft>},
      {"strip", strip_method<Side::kBoth>},
      {"title", text_method<python_title>},
      {"upper", text_method<upper>},
      {"zfill", zfill_method},
  };
  static const BuiltinTable kListMethods = {
      {"copy", copy_method},
      {"count", count_item_method},
      {"index", index_item_method},
  };
  static const BuiltinTable kDictMethods = {
      {"copy", copy_method},
      {"get", get_method},
      {"items", items_method},
      {"keys", column_method<&Dict::Entry::first>},
      {"values", column_method<&Dict::Entry::second>},
  };
  if (receiver.is<Text>()) return find_in(kStringMethods, name);
  if (receiver.is<List>()) return find_in(kListMethods, name);
  return receiver.as_dict() != nullptr ? find_in(kDictMethods, name) : nullptr;
}

}  // namespace tacit::jinja
