#include "chat/template_check.h"

#include <nlohmann/json.hpp>

#include <cctype>
#include <optional>
#include <utility>

#include "chat/json.h"
#include "chat/template_traits.h"
#include "chat/white_space.h"

namespace tacit {
namespace {

// Digits, which no filter changes.
constexpr const char* kSampleMessage = "2718281828";

bool is_web_page(std::string_view text) {
  constexpr size_t kHeadBytes = 1024;
  std::string head(text.substr(0, kHeadBytes));
  for (char& c : head) c = static_cast<char>(std::tolower(static_cast<uint8_t>(c)));
  return head.starts_with('<') &&
         (head.find("<html") != std::string::npos || head.starts_with("<!doctype html"));
}

// JSON and a web page may quote a template, and then print the message amid their own text.
std::optional<std::string_view> other_kind_of(std::string_view source) {
  const std::string_view text = trimmed(source);
  if (text.empty()) return "empty";
  if (text.starts_with("version https://git-lfs")) {
    return "a Git LFS pointer, not the file itself (git lfs pull fetches that)";
  }
  if (is_web_page(text)) return "a web page, not the raw file";
  const bool opens_an_object = text.starts_with('{') && trimmed(text.substr(1)).starts_with('"');
  if (opens_an_object || try_parse_json(text)) return "JSON, not Jinja";
  return std::nullopt;
}

std::string render_sample(const ChatTemplate& chat_template, const std::string& variables) {
  Conversation sample{.messages = {{.content = kSampleMessage}}, .template_variables = variables};
  try {
    return render_conversation(sample, chat_template, {}).text;
  } catch (const Error&) {  // some insist on a system message, or on tools
    sample.messages.insert(sample.messages.begin(), {.role = Role::kSystem, .content = "Help."});
    sample.tools = {sample_tool()};
    return render_conversation(sample, chat_template, {}).text;
  }
}

}  // namespace

ChatTemplate checked_template(std::string_view source,
                              std::map<std::string, std::string> special_tokens,
                              const std::string& variables) {
  if (const std::optional<std::string_view> kind = other_kind_of(source)) {
    throw NotAChatTemplate(fmt::format("the chat template is {}", *kind));
  }
  ChatTemplate chat_template(source, std::move(special_tokens));
  if (render_sample(chat_template, variables).find(kSampleMessage) == std::string::npos) {
    throw NotAChatTemplate("the chat template does not print the user's message");
  }
  return chat_template;
}

}  // namespace tacit
