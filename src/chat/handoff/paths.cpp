#include "chat/handoff/paths.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <ranges>
#include <set>
#include <string_view>

#include "chat/json.h"
#include "tokenizer/unicode.h"

namespace tacit::handoff {
namespace {

constexpr size_t kLongestPath = 256;
constexpr size_t kBytesOfAllPaths = 16 << 10;
constexpr size_t kLongestExtension = 12;

constexpr std::array<std::string_view, 8> kBareNames = {
    "Makefile", "Dockerfile", "Gemfile", "Justfile", "LICENSE", "README", "BUILD", "WORKSPACE"};

bool is_letter(int32_t code) {
  return (code >= 'a' && code <= 'z') || (code >= 'A' && code <= 'Z');
}

bool is_digit(int32_t code) {
  return code >= '0' && code <= '9';
}

// Chinese, Japanese and Korean, in which a path may stand among words with no space around it.
bool is_unspaced_script(int32_t code) {
  return code >= 0x3040 && code < 0xd7b0;
}

bool is_path_character(int32_t code) {
  if (code >= 0x80) return (code >= 0xc0 && code < 0x2000) || is_unspaced_script(code);
  return is_letter(code) || is_digit(code) ||
         (code > 0 &&
          std::string_view("/\\._-~@+:").find(static_cast<char>(code)) != std::string_view::npos);
}

bool has_extension(std::string_view path) {
  const size_t dot = path.rfind('.');
  if (dot == std::string_view::npos) return false;
  const std::string_view extension = path.substr(dot + 1);
  return !extension.empty() && extension.size() <= kLongestExtension && is_letter(extension[0]) &&
         std::ranges::all_of(extension, [](char c) { return is_letter(c) || is_digit(c); });
}

bool has_drive(std::string_view path) {
  return path.size() > 2 && is_letter(path[0]) && path[1] == ':' &&
         (path[2] == '\\' || path[2] == '/');
}

bool has_separator(std::string_view path) {
  return path.find_first_of("/\\") != std::string_view::npos;
}

bool looks_like_path(std::string_view word) {
  if (std::ranges::count(kBareNames, word) > 0) return true;
  if (word == "e.g" || word == "E.g" || word == "i.e" || std::ranges::none_of(word, is_letter))
    return false;
  return has_extension(word) || word.find('/') != std::string_view::npos || has_drive(word);
}

// Whether a whole string, which may have spaces or brackets, is one path rather than a command.
bool is_one_path(std::string_view text) {
  if (text.size() > kLongestPath || !has_separator(text) || !has_extension(text)) return false;
  if (text.find(' ') < text.find_first_of("/\\") || text.find(" /") != std::string_view::npos)
    return false;
  if (text.find(" -") != std::string_view::npos ||
      text.find(':', has_drive(text) ? 2 : 0) != std::string_view::npos)
    return false;
  for (; !text.empty(); text.remove_prefix(first_character(text).size)) {
    const int32_t code = first_character(text).code;
    const bool is_extra = code == ' ' || code == '(' || code == ')' || code == '[' || code == ']';
    if (!is_path_character(code) && !is_extra) return false;
  }
  return true;
}

class PathFinder {
 public:
  std::vector<std::string> take() const { return {paths_.begin(), paths_.end()}; }

  void search_text(std::string_view text) {
    if (bytes_ >= kBytesOfAllPaths) return;
    search_quotations(text);
    search_words(text, is_path_character);
    search_words(
        text, [](int32_t code) { return is_path_character(code) && !is_unspaced_script(code); },
        /*needs_extension=*/true);
  }

  void search_arguments(const Json& value) {
    if (value.is_string()) {
      const auto& text = value.get_ref<const std::string&>();
      if (is_one_path(text)) add(text);
      search_text(text);
    } else if (value.is_structured()) {
      for (const Json& item : value) search_arguments(item);
    }
  }

 private:
  void search_quotations(std::string_view text) {
    for (size_t open = 0; (open = text.find_first_of("`\"'", open)) != std::string_view::npos;
         ++open) {
      const std::string_view rest = text.substr(open + 1, kLongestPath + 1);
      const size_t close = rest.find(text[open]);
      if (close != std::string_view::npos && is_one_path(rest.substr(0, close)))
        add(rest.substr(0, close));
    }
  }

  void search_words(std::string_view text, bool (*is_in_word)(int32_t),
                    bool needs_extension = false) {
    while (!text.empty()) {
      size_t size = 0;
      while (size < text.size()) {
        const Character character = first_character(text.substr(size));
        if (!is_in_word(character.code)) break;
        size += character.size;
      }
      if (size > 0) consider(text.substr(0, size), needs_extension);
      text.remove_prefix(size > 0 ? size : first_character(text).size);
    }
  }

  void consider(std::string_view word, bool needs_extension) {
    if (word.find("://") != std::string_view::npos) return;
    // A line number may follow, or the end of a sentence.
    word = word.substr(0, word.find(':', has_drive(word) ? 2 : 0));
    word = word.substr(0, word.find_last_not_of('.') + 1);
    if (looks_like_path(word) && (!needs_extension || has_extension(word))) add(word);
  }

  void add(std::string_view path) {
    if (path.size() > kLongestPath || bytes_ >= kBytesOfAllPaths) return;
    if (paths_.emplace(path).second) bytes_ += path.size();
  }

  std::set<std::string> paths_;
  size_t bytes_ = 0;
};

}  // namespace

std::vector<std::string> find_paths(std::span<const Message> messages) {
  PathFinder finder;
  for (const bool in_results : {false, true}) {
    for (const Message& message : std::views::reverse(messages)) {
      if (message.role == Role::kSystem || (message.role == Role::kTool) != in_results) continue;
      for (const ToolCall& call : message.tool_calls) {
        finder.search_arguments(arguments_object(call.arguments));
      }
      finder.search_text(message.content);
    }
  }
  return finder.take();
}

}  // namespace tacit::handoff
