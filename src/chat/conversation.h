#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tacit {

enum class Role { kSystem, kUser, kAssistant, kTool };

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // JSON text, unless the model that wrote it went wrong
};

struct Message {
  Role role = Role::kUser;
  std::string content;
  std::optional<std::string> name;
  std::optional<std::string> reasoning;     // of an assistant
  std::vector<ToolCall> tool_calls;         // by an assistant
  std::optional<std::string> tool_call_id;  // of the call that a tool answers
};

// Everything that decides a chat prompt, whichever API it came through.
struct Conversation {
  std::vector<Message> messages;
  std::vector<std::string> tools;         // each the JSON text of {"type": "function", ...}
  std::string template_variables = "{}";  // the JSON text of an object
  bool add_generation_prompt = true;
};

}  // namespace tacit
