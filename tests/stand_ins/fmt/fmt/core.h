#pragma once

#include <cstdio>
#include <string>
#include <string_view>
#include <type_traits>

// Stands in for fmt, where it is not at hand. Fields take their arguments in order, and may give an
// alignment, a width, a precision and a type.
namespace fmt {

template <class... Args>
using format_string = std::string_view;

namespace detail {

template <class T>
std::string printed(const std::string& conversion, T value) {
  std::string text(std::snprintf(nullptr, 0, conversion.c_str(), value), ' ');
  std::snprintf(text.data(), text.size() + 1, conversion.c_str(), value);
  return text;
}

template <class T>
std::string field(std::string_view spec, const T& value) {
  constexpr bool kNumber =
      std::is_arithmetic_v<T> && !std::is_same_v<T, bool> && !std::is_same_v<T, char>;
  std::string conversion =
      spec.starts_with('<') || (!kNumber && !spec.starts_with('>')) ? "%-" : "%";
  if (spec.starts_with('<') || spec.starts_with('>')) spec.remove_prefix(1);
  char type = std::is_floating_point_v<T> ? 'g' : 'd';
  if (!spec.empty() && spec.back() > '9') {
    type = spec.back();
    spec.remove_suffix(1);
  }
  conversion += spec;
  if constexpr (std::is_floating_point_v<T>) {
    return printed(conversion + type, double{value});
  } else if constexpr (kNumber) {
    return printed(conversion + "ll" + type, static_cast<long long>(value));
  } else if constexpr (std::is_same_v<T, bool>) {
    return printed(conversion + 's', value ? "true" : "false");
  } else {
    std::string text;
    text += value;
    return printed(conversion + 's', text.c_str());
  }
}

// Moves the text before the next field to `out`, and returns that field's specification.
inline std::string_view advance(std::string_view& rest, std::string& out) {
  while (!rest.empty() && (!rest.starts_with('{') || rest.starts_with("{{"))) {
    out += rest.front();
    rest.remove_prefix(rest.starts_with("{{") || rest.starts_with("}}") ? 2 : 1);
  }
  if (rest.empty()) return {};
  const std::string_view inside = rest.substr(1, rest.find('}') - 1);
  rest.remove_prefix(inside.size() + 2);
  return inside.substr(inside.starts_with(':') ? 1 : 0);
}

}  // namespace detail

template <class... Args>
std::string format(std::string_view pattern, const Args&... args) {
  std::string out;
  ((out += detail::field(detail::advance(pattern, out), args)), ...);
  detail::advance(pattern, out);
  return out;
}

template <class... Args>
void print(std::FILE* file, std::string_view pattern, const Args&... args) {
  std::fputs(fmt::format(pattern, args...).c_str(), file);
}

template <class... Args>
void print(std::string_view pattern, const Args&... args) {
  fmt::print(stdout, pattern, args...);
}

}  // namespace fmt
