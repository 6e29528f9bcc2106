#include "server/anthropic/history.h"

#include <map>
#include <optional>
#include <utility>

#include "chat/handoff/history.h"
#include "chat/white_space.h"
#include "server/anthropic/tools.h"
#include "server/chat_request.h"
#include "server/content.h"

namespace tacit::anthropic {
namespace {

// Without it, a tool that fails in silence looks like one that succeeds.
constexpr const char* kFailure = "The tool call failed.";

// The content counts, rather than the sealed copy, since a client may have edited it or another
// server written it.
Compaction read_compaction(const Field& block) {
  const Field content = block["content"];
  if (is_blank(content.string())) content.reject("must not be empty");
  Compaction compaction =
      unseal(block["encrypted_content"].optional_string().value_or("")).value_or(Compaction());
  compaction.handoff = content.string();
  return compaction;
}

class HistoryReader {
 public:
  HistoryReader(const Field& body, const ServedModel& model) : model_(model) {
    for (const Field& tool : body["tools"].items()) add_tool(tool, false);
    add_system(body["system"]);
    for (const Field& message : body["messages"].items()) add_message(message);
  }

  Conversation take() { return {.messages = std::move(messages_), .tools = std::move(tools_)}; }

 private:
  void add_tool(const Field& field, bool is_late) {
    std::optional<Tool> tool = read_tool(field);
    if (!tool) return;
    tool->deferred = tool->deferred || is_late;
    const auto [place, is_new] = places_.emplace(tool->name, tools_.size());
    if (is_new || !is_late) {
      tools_.push_back(std::move(*tool));
    } else if (tools_[place->second].deferred) {
      tools_[place->second] = std::move(*tool);
    }
  }

  void add_message(const Field& message) {
    const std::string& role = message["role"].string();
    if (role == "user") {
      add_user(message["content"]);
    } else if (role == "assistant") {
      add_assistant(message["content"]);
    } else if (role == "system") {
      add_system(message["content"]);
    } else {
      message["role"].reject("must be user, assistant or system");
    }
  }

  // Text, or the loading of a tool.
  void add_block(const Field& block, Message& message) {
    const std::string type = block.is_string() ? "text" : block["type"].string();
    const Field added = type == "tool_addition" ? block["tool"] : Field();
    if (type == "tool_reference") {
      message.loaded_tools.push_back(block["tool_name"].string());
    } else if (const Field definition = added["definition"]; definition["name"]) {
      add_tool(definition, true);
      message.loaded_tools.push_back(definition["name"].string());
    } else if (added["name"]) {
      message.loaded_tools.push_back(added["name"].string());
    } else {
      const std::string text = read_part(block, model_);
      const bool starts_system = message.role == Role::kSystem && message.content.empty();
      add_part(message.content, starts_system ? without_billing_line(text) : text);
    }
  }

  void add_blocks(const Field& content, Message& message) {
    if (content.is_string()) return add_block(content, message);
    for (const Field& block : content.items()) add_block(block, message);
  }

  void add_system(const Field& content) {
    Message message{.role = Role::kSystem};
    add_blocks(content, message);
    if (message.content.empty() && message.loaded_tools.empty()) return;
    messages_.push_back(std::move(message));
  }

  void add_assistant(const Field& content) {
    Message message{.role = Role::kAssistant};
    if (content.is_string()) {
      message.content = content.string();
      return messages_.push_back(std::move(message));
    }
    bool ends_with_compaction = false;
    for (const Field& block : content.items()) {
      const std::string& type = block["type"].string();
      if (type == "compaction" && !block["content"]) continue;  // one that failed
      ends_with_compaction = type == "compaction";
      if (type == "compaction") {
        add_compaction(messages_, read_compaction(block));
        message = {.role = Role::kAssistant};
      } else if (type == "thinking") {
        message.reasoning = message.reasoning.value_or("") + block["thinking"].string();
      } else if (type == "tool_use") {
        const Field input = block["input"];
        message.tool_calls.push_back({.id = block["id"].optional_string().value_or(""),
                                      .name = block["name"].string(),
                                      .arguments = input.is_object()
                                                       ? input.object_text()
                                                       : input.optional_string().value_or("")});
      } else if (type == "text") {
        message.content += block["text"].string();
      } else if (type != "redacted_thinking") {
        add_part(message.content, read_part(block, model_));
      }
    }
    if (!ends_with_compaction) messages_.push_back(std::move(message));
  }

  // Each tool result is a message of its own, and any text follows them as the user's.
  void add_user(const Field& content) {
    if (!content) content.reject("is required");
    if (content.is_string()) return messages_.push_back({.content = content.string()});
    Message own;
    bool has_more_than_text = false;
    for (const Field& block : content.items()) {
      const std::string& type = block["type"].string();
      if (type == "tool_result") {
        add_result(block);
        has_more_than_text = true;
      } else if (type != "compaction") {
        add_block(block, own);
      } else if (block["content"]) {
        add_compaction(messages_, read_compaction(block));
        own = {};
        has_more_than_text = true;
      }
    }
    const bool says_nothing = handoff::is_empty_text(own.content) && own.loaded_tools.empty();
    if (!has_more_than_text || !says_nothing) messages_.push_back(std::move(own));
  }

  void add_result(const Field& block) {
    Message result{.role = Role::kTool, .tool_call_id = block["tool_use_id"].optional_string()};
    if (block["is_error"].boolean_or(false)) result.content = kFailure;
    add_blocks(block["content"], result);
    messages_.push_back(std::move(result));
  }

  const ServedModel& model_;
  std::vector<Message> messages_;
  std::vector<Tool> tools_;
  std::map<std::string, size_t> places_;  // in tools_
};

}  // namespace

Conversation read_history(const Field& body, const ServedModel& model) {
  if (body["messages"].size() == 0) body["messages"].reject("must not be empty");
  Conversation conversation = HistoryReader(body, model).take();
  if (conversation.messages.empty()) body["messages"].reject("must not be empty");
  return conversation;
}

}  // namespace tacit::anthropic
