#include "server/openai/messages.h"

#include <utility>

#include "chat/prompt.h"
#include "server/api_error.h"

namespace tacit::openai {
namespace {

Role read_role(const Field& field) {
  const std::string& role = field.string();
  if (role == "system" || role == "developer") return Role::kSystem;
  if (role == "user") return Role::kUser;
  if (role == "assistant") return Role::kAssistant;
  if (role == "tool") return Role::kTool;
  field.reject("must be system, developer, user, assistant or tool");
}

const std::string& read_part(const Field& part) {
  if (part.is_string()) return part.string();
  const Field type = part["type"];
  if (type.string() == "text") return part["text"].string();
  if (type.string() == "refusal") return part["refusal"].string();
  type.reject_unsupported(fmt::format("is '{:.40}', but only text is supported", type.string()));
}

// Parts are joined with nothing between them, as by the templates that can take parts.
std::string read_content(const Field& content) {
  if (!content.is_array()) return content.optional_string().value_or("");
  std::string text;
  for (const Field& part : content.items()) text += read_part(part);
  return text;
}

void expect_function(const Field& tool) {
  if (const Field type = tool["type"]; type && type.string() != "function") {
    type.reject_unsupported("must be 'function'");
  }
}

ToolCall read_tool_call(const Field& field) {
  expect_function(field);
  ToolCall call;
  call.id = field["id"].optional_string().value_or("");
  call.name = field["function"]["name"].string();
  if (const Field arguments = field["function"]["arguments"]) {
    call.arguments = arguments.is_string() ? arguments.string() : arguments.object_text();
  }
  return call;
}

Message read_message(const Field& field) {
  Message message;
  message.role = read_role(field["role"]);
  if (message.role == Role::kUser && !field["content"]) field["content"].reject("is required");
  message.content = read_content(field["content"]);
  message.name = field["name"].optional_string();
  if (message.role == Role::kTool) message.tool_call_id = field["tool_call_id"].optional_string();
  if (message.role == Role::kAssistant) {
    message.reasoning = field["reasoning_content"].optional_string();
    if (!message.reasoning) message.reasoning = field["reasoning"].optional_string();
    for (const Field& call : field["tool_calls"].items()) {
      message.tool_calls.push_back(read_tool_call(call));
    }
  }
  return message;
}

std::string read_tool(const Field& tool) {
  expect_function(tool);
  const Field name = tool["function"]["name"];
  if (name.string().empty()) name.reject("must not be empty");
  return tool.object_text();
}

Conversation read_conversation(const Field& body) {
  Conversation conversation;
  const Field messages = body["messages"];
  if (messages.size() == 0) messages.reject("must not be empty");
  for (const Field& message : messages.items()) {
    conversation.messages.push_back(read_message(message));
  }
  for (const Field& tool : body["tools"].items()) conversation.tools.push_back(read_tool(tool));
  if (const Field choice = body["tool_choice"]; choice.is_string() && choice.string() == "none") {
    conversation.tools.clear();
  }
  if (const Field variables = body["chat_template_kwargs"]) {
    conversation.template_variables = variables.object_text();
  }
  conversation.add_generation_prompt = body["add_generation_prompt"].boolean_or(true);
  return conversation;
}

}  // namespace

std::vector<TokenId> read_chat_prompt(const Field& body, const ServedModel& model) {
  const Conversation conversation = read_conversation(body);
  if (model.chat_template == nullptr) {
    throw ApiError(400,
                   "this model has no chat template; start the server with --chat-template, or "
                   "use /v1/completions",
                   "no_chat_template", "messages");
  }
  std::vector<TokenId> prompt;
  try {
    prompt = build_prompt(conversation, *model.chat_template, model.tokenizer);
  } catch (const Error& error) {
    body["messages"].reject(fmt::format("do not suit the chat template: {}", error.what()));
  }
  // Templates write their own BOS.
  if (!body["add_special_tokens"].boolean_or(false)) return prompt;
  return model.tokenizer.with_boundary_tokens(std::move(prompt));
}

}  // namespace tacit::openai
