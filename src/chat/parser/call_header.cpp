#include "chat/parser/call_header.h"

#include <algorithm>
#include <charconv>

#include "chat/white_space.h"

namespace tacit {
namespace {

constexpr std::string_view kIdPunctuation = " .:_-/#";

std::string_view without_id_prefix(std::string_view id) {
  for (const std::string_view prefix : {"functions", "function"}) {
    if (!id.starts_with(prefix)) continue;
    return id.substr(std::min(id.size(), id.find_first_not_of(kIdPunctuation, prefix.size())));
  }
  return id;
}

}  // namespace

std::optional<std::string_view> header_attribute(std::string_view header, std::string_view name) {
  std::optional<std::string_view> found;
  for (size_t equals = 0; (equals = header.find('=')) != std::string_view::npos;) {
    const std::string_view key = trimmed(header.substr(0, equals));
    header = trimmed(header.substr(equals + 1));
    const size_t quotes = header.starts_with('"') || header.starts_with('\'') ? 1 : 0;
    const size_t end =
        quotes > 0 ? header.find(header.front(), 1) : std::min(header.find(' '), header.size());
    if (end == std::string_view::npos) return std::nullopt;
    const std::string_view value = header.substr(quotes, end - quotes);
    const bool is_flag = key == "string" && (value == "true" || value == "false");
    if ((key != "name" && !is_flag) || (key == name && found)) return std::nullopt;
    if (key == name) found = value;
    header.remove_prefix(end + quotes);
  }
  return is_blank(header) ? found : std::nullopt;
}

std::string_view name_in_tag(std::string_view header) {
  header = trimmed(header);
  const bool is_quoted = header.size() > 2 && header.starts_with('"') && header.ends_with('"');
  return header_attribute(header, "name")
      .value_or(is_quoted ? header.substr(1, header.size() - 2) : header);
}

std::optional<int64_t> number_in_id(std::string_view id) {
  const size_t colon = id.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  const std::string_view digits = trimmed(id.substr(colon + 1));
  int32_t number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc() || end != digits.data() + digits.size()) return std::nullopt;
  return number;
}

std::vector<std::string_view> names_in_id(std::string_view id, const ToolTypes& tools) {
  constexpr std::string_view kPrefix = "functions.";
  const bool has_prefix = id.starts_with(kPrefix);
  const bool has_number = number_in_id(id).has_value();
  std::string_view spelled = id.substr(has_prefix ? kPrefix.size() : 0);
  if (has_number) spelled = trimmed(spelled.substr(0, spelled.rfind(':')));
  if (tools.has(spelled) || (has_prefix && has_number)) return {spelled};

  std::vector<std::string_view> names;
  const size_t digits = id.find_last_not_of("0123456789") + 1;
  const size_t number = id.substr(0, digits).find_last_not_of(kIdPunctuation) + 1;
  for (size_t end = number; end <= (has_number ? number : id.size()); ++end) {
    const std::string_view start = id.substr(0, end);
    if (tools.has(start)) names.push_back(start);
    const std::string_view name = without_id_prefix(start);
    if (name != start && tools.has(name)) names.push_back(name);
  }
  if (names.empty()) names.push_back(spelled);
  return names;
}

bool is_nameless_id(std::string_view id) {
  id = without_id_prefix(id);
  if (id.find_first_not_of("0123456789:") == std::string_view::npos) return true;
  const bool is_foreign =
      id.starts_with("call_") || id.starts_with("toolu_") || id.starts_with("chatcmpl-");
  return is_foreign && !number_in_id(id);
}

std::optional<size_t> end_of_tool_name(std::string_view text, const ToolTypes& tools) {
  std::optional<size_t> only;
  for (size_t end = 1; end < text.size(); ++end) {
    if (!tools.of(text.substr(0, end)).named.contains(trimmed(text.substr(end)))) continue;
    if (only) return std::nullopt;
    only = end;
  }
  return only;
}

}  // namespace tacit
