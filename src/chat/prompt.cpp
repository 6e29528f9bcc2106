#include "chat/prompt.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "chat/json.h"

namespace tacit {
namespace {

// How a template takes the arguments of a tool call.
enum class ArgumentForm { kObject, kText };

Json arguments_json(const std::string& text, ArgumentForm form) {
  if (form == ArgumentForm::kText) return text.empty() ? "{}" : text;
  if (text.empty()) return Json::object();
  try {
    return parse_json(text);
  } catch (const Error&) {
    return text;  // many templates can print this as it is
  }
}

// Fields without a value are left out: templates test for their presence.
Json message_json(const Message& message, ArgumentForm form) {
  constexpr std::array kRoles = {"system", "user", "assistant", "tool"};
  Json json;
  json["role"] = kRoles[static_cast<size_t>(message.role)];
  json["content"] = message.content;
  if (message.name) json["name"] = *message.name;
  if (message.reasoning) json["reasoning_content"] = *message.reasoning;
  if (message.tool_call_id) json["tool_call_id"] = *message.tool_call_id;
  for (const ToolCall& call : message.tool_calls) {
    json["tool_calls"].push_back(
        {{"id", call.id},
         {"type", "function"},
         {"function", {{"name", call.name}, {"arguments", arguments_json(call.arguments, form)}}}});
  }
  return json;
}

RenderedPrompt render(const Conversation& conversation, const ChatTemplate& chat_template,
                      ArgumentForm form) {
  Json tools;
  for (const std::string& tool : conversation.tools) tools.push_back(parse_json(tool));
  Json messages = Json::array();
  for (const Message& message : conversation.messages) {
    messages.push_back(message_json(message, form));
  }
  Json variables = parse_json(conversation.template_variables);
  variables["add_generation_prompt"] = conversation.add_generation_prompt;
  variables["tools"] = std::move(tools);
  variables["messages"] = std::move(messages);
  return chat_template.render(variables);
}

// Templates do not declare the form, so each is tried on a sample call.
bool prints_arguments(const ChatTemplate& chat_template, ArgumentForm form) {
  const ToolCall call{.id = "call00001", .name = "f", .arguments = R"({"key": "sample-value"})"};
  const Conversation sample{.messages = {{.role = Role::kUser, .content = "a"},
                                         {.role = Role::kAssistant, .tool_calls = {call}}},
                            .add_generation_prompt = false};
  try {
    const std::string text = render(sample, chat_template, form).text;
    const bool as_python_dict = text.find("{'key'") != std::string::npos;
    return text.find("sample-value") != std::string::npos && !as_python_dict;
  } catch (const Error&) {
    return false;
  }
}

ArgumentForm argument_form(const Conversation& conversation, const ChatTemplate& chat_template) {
  const auto has_calls = [](const Message& message) { return !message.tool_calls.empty(); };
  const bool needs_text = std::ranges::any_of(conversation.messages, has_calls) &&
                          !prints_arguments(chat_template, ArgumentForm::kObject) &&
                          prints_arguments(chat_template, ArgumentForm::kText);
  return needs_text ? ArgumentForm::kText : ArgumentForm::kObject;
}

}  // namespace

std::vector<TokenId> build_prompt(const Conversation& conversation,
                                  const ChatTemplate& chat_template, const Tokenizer& tokenizer) {
  const RenderedPrompt prompt =
      render(conversation, chat_template, argument_form(conversation, chat_template));
  return tokenizer.encode(prompt.text, prompt.user_text);
}

}  // namespace tacit
