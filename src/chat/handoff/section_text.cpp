#include "chat/handoff/section_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace tacit::handoff {
namespace {

using G = GrammarSpec;

constexpr const char* kEnding = R"((\n(\n|##?)?)?)";
constexpr std::string_view kCutMark = "…";

std::string_view without_trailing_spaces(std::string_view line) {
  return line.substr(0, line.find_last_not_of(' ') + 1);
}

bool has_words(std::string_view line) {
  const size_t dash = line.find('-');
  return dash != std::string_view::npos && dash + 1 < without_trailing_spaces(line).size();
}

// Markdown would read some characters of a path as emphasis or as escapes.
std::string as_markdown(const std::string& path) {
  const bool is_plain = path.find_first_of("\\[ ~") == std::string::npos &&
                        path.find("/_") == std::string::npos && !path.starts_with('_');
  return is_plain ? path : '`' + path + '`';
}

}  // namespace

GrammarSpec prose_grammar() {
  const std::string item = fmt::format(R"( [^{0}\s]([^{0}]|#[^{0}]|##+[^{0}\s])*#*)",
                                       R"(\x00-\x1f\x7f-\x9f\u2028\u2029#)");
  return G::regex(fmt::format(R"({0}(\n( {{2,4}})?-{0})*{1})", item, kEnding));
}

GrammarSpec paths_grammar(std::span<const std::string> paths) {
  std::vector<std::string> items;
  items.reserve(paths.size());
  for (const std::string& path : paths) items.push_back(' ' + as_markdown(path));
  const G item = G::choice(std::move(items));
  const G list = G::sequence({item, G::repeat(G::sequence({G::literal("\n-"), item}), 0)});
  return G::sequence({G::any_of({list, G::literal(" None")}), G::regex(kEnding)});
}

std::string SectionText::push(std::string_view bytes) {
  std::string text;
  for (const char c : decoder_.push(bytes)) {
    if (ended_) return text;
    if (line_.empty() && (c == '\n' || c == '#')) {
      ended_ = true;
    } else if (c == '\n') {
      text += end_line();
    } else {
      line_ += c;
    }
  }
  return whole_items_ || may_be_repeat() ? text : text + show_line();
}

// A number or a name that the budget cut in two must not pass for the whole.
std::string SectionText::finish(bool cut_short) {
  if (cut_short && shown_ > 0) return std::string(kCutMark);
  const std::string text = cut_short ? "" : end_line();
  return items_.empty() ? fmt::format("- {}", cut_short ? kCutMark : "None") : text;
}

std::string SectionText::end_line() {
  const std::string item(without_trailing_spaces(line_));
  std::string text;
  if (!has_words(item) || std::ranges::count(items_, item) > 0) {
    ended_ = true;
  } else {
    text = show_line();
    items_.push_back(item);
  }
  line_.clear();
  shown_ = 0;
  return text;
}

std::string SectionText::show_line() {
  if (!has_words(line_)) return {};
  const std::string_view line = without_trailing_spaces(line_);
  const size_t from = std::exchange(shown_, line.size());
  return std::string(from == 0 && !items_.empty() ? "\n" : "").append(line.substr(from));
}

bool SectionText::may_be_repeat() const {
  const std::string_view line = without_trailing_spaces(line_);
  return std::ranges::any_of(items_,
                             [&](const std::string& item) { return item.starts_with(line); });
}

}  // namespace tacit::handoff
