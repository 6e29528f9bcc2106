#include "chat/chat_template.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/error.h"
#include "chat/jinja/json.h"
#include "chat/jinja/template.h"

namespace tacit {
namespace {

using jinja::Dict;
using jinja::Text;
using jinja::Value;

constexpr std::string_view kStandardRoles[] = {"system", "developer", "user",   "assistant",
                                               "tool",   "function",  "ipython"};

Dict default_variables(const std::map<std::string, std::string>& special_tokens) {
  Dict variables;
  variables.set("tools", jinja::None{});
  variables.set("documents", jinja::None{});
  variables.set("add_generation_prompt", false);
  for (const auto& [name, token] : special_tokens) variables.set(Text(name), Text(token));
  return variables;
}

Text with_markup(const Text& content, std::span<const TextRange> markup) {
  Text text;
  for (const auto& [begin, end] : markup) {
    text.append(content.between(text.size(), begin));
    text.append(content.view().substr(begin, end - begin));
  }
  text.append(content.from(text.size()));
  return text;
}

Value with_trusted_parts(const Value& message, std::span<const TextRange> markup) {
  const Dict* fields = message.as_dict();
  const Value* role = fields != nullptr ? fields->find("role") : nullptr;
  if (role == nullptr || !role->is<Text>()) return message;
  const std::string_view name = role->text().view();
  if (std::ranges::count(kStandardRoles, name) == 0) return message;
  Dict trusted;
  trusted.update(*fields);
  trusted.set("role", Text(name));
  const Value* content = fields->find("content");
  if (!markup.empty() && content != nullptr && content->is<Text>()) {
    trusted.set("content", with_markup(content->text(), markup));
  }
  return trusted;
}

void trust_own_parts(Dict& variables, std::span<const std::vector<TextRange>> markup) {
  const Value* messages = variables.find("messages");
  if (messages == nullptr || !messages->is<jinja::List>()) return;
  jinja::List trusted;
  for (const Value& message : jinja::Sequence(*messages)) {
    std::span<const TextRange> ranges;
    if (trusted.size() < std::ssize(markup)) ranges = markup[trusted.size()];
    trusted.push_back(with_trusted_parts(message, ranges));
  }
  variables.set("messages", std::move(trusted));
}

}  // namespace

struct ChatTemplate::Implementation {
  std::string source;
  jinja::Template program;
  std::map<std::string, std::string> special_tokens;
};

ChatTemplate::ChatTemplate(std::string_view source,
                           std::map<std::string, std::string> special_tokens)
    : implementation_(new Implementation{std::string(source), jinja::Template(source),
                                         std::move(special_tokens)}) {}

ChatTemplate::~ChatTemplate() = default;
ChatTemplate::ChatTemplate(ChatTemplate&&) noexcept = default;
ChatTemplate& ChatTemplate::operator=(ChatTemplate&&) noexcept = default;

std::string_view ChatTemplate::source() const {
  return implementation_->source;
}

RenderedPrompt ChatTemplate::render(const nlohmann::ordered_json& request,
                                    std::chrono::system_clock::time_point now,
                                    std::span<const std::vector<TextRange>> markup) const {
  const Value given = jinja::from_request(request);
  if (given.as_dict() == nullptr) fail("the chat template's variables must be an object");
  Dict variables = default_variables(implementation_->special_tokens);
  variables.update(given.dict());
  trust_own_parts(variables, markup);
  auto [text, user_text] = implementation_->program.render(variables, now);
  return {std::move(text), std::move(user_text)};
}

std::string template_json(const nlohmann::ordered_json& value) {
  static const ChatTemplate printer("{{ value | tojson }}", {});
  return printer.render({{"value", value}}).text;
}

}  // namespace tacit
