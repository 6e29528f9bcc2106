#include "server/responses/history.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include "chat/handoff/history.h"
#include "chat/handoff/outline.h"
#include "chat/handoff/quotes.h"
#include "server/chat_request.h"
#include "server/content.h"
#include "server/responses/format.h"
#include "server/text_tool.h"

namespace tacit::responses {
namespace {

constexpr int64_t kMostRetainedTokens = 20'000;

// Empty if it holds only what another server has encrypted.
std::string read_reasoning(const Field& item, const ServedModel& model) {
  if (std::string text = read_parts(item["content"], model); !text.empty()) return text;
  const std::string sealed = item["encrypted_content"].optional_string().value_or("");
  if (sealed.starts_with(kReasoningTag)) return sealed.substr(kReasoningTag.size());
  return read_parts(item["summary"], model);
}

std::string read_shell_output(const Field& results) {
  std::string text;
  for (const Field& result : results.items()) {
    add_part(text, result["stdout"].optional_string().value_or(""));
    add_part(text, result["stderr"].optional_string().value_or(""));
    const Field code = result["outcome"]["exit_code"];
    add_part(text, code ? fmt::format("Exit code: {}", code.integer(INT64_MIN)) : "Timed out.");
  }
  return text;
}

// One reply comes back as several items, which this joins into a message again.
class History {
 public:
  History(Toolbox& toolbox, const ServedModel& model) : toolbox_(toolbox), model_(model) {}

  std::vector<Message> take() { return std::move(messages_); }

  void add(Role role, std::string text) {
    has_begun_ = has_begun_ || role == Role::kAssistant;
    messages_.push_back({.role = role, .content = std::move(text)});
  }

  void add_item(const Field& item) {
    const std::string type = item["type"].optional_string().value_or("message");
    if (type == "message") {
      add_message(item);
    } else if (type == "reasoning") {
      add_reasoning(read_reasoning(item, model_));
    } else if (type == "compaction") {
      add_compaction_item(item["encrypted_content"]);
    } else if (type == "additional_tools") {
      add_tools(item["tools"]);
    } else if (type == "configuration_update") {
      add_tools(item["tools"]["replace"]);
      add_tools(item["tools"]["add"]);
    } else if (type == "tool_search_output") {
      add_search_output(item);
    } else if (type.ends_with("_call_output")) {
      add_output(type, item);
    } else if (type == "function_call" || type == "custom_tool_call" ||
               (type.ends_with("_call") && item["call_id"])) {
      add_call(std::string_view(type).substr(0, type.rfind('_')), item);
    } else if (type != "web_search_call" && type != kTrigger) {
      add(Role::kSystem, record_of(item));
    }
  }

 private:
  void add_message(const Field& item) {
    const std::string& role = item["role"].string();
    if (!item["content"] && role != "assistant") item["content"].reject("is required");
    std::string text = read_parts(item["content"], model_);
    if (role == "user") return add(Role::kUser, std::move(text));
    if (role == "system" || role == "developer") return add(Role::kSystem, std::move(text));
    if (role != "assistant") item["role"].reject("must be system, developer, user or assistant");
    if (const Message& last = reply(); !last.content.empty() && last.tool_calls.empty()) {
      add(Role::kAssistant, "");
    }
    reply().content += text;
  }

  void add_reasoning(const std::string& text) {
    if (text.empty()) return;
    if (const Message& last = reply(); !last.content.empty() || !last.tool_calls.empty()) {
      add(Role::kAssistant, "");
    }
    std::optional<std::string>& reasoning = reply().reasoning;
    add_part(reasoning ? *reasoning : reasoning.emplace(), text);
  }

  // `kind` is the item's type, without its "_call".
  void add_call(std::string_view kind, const Field& item) {
    ToolCall call{.id = item["call_id"].optional_string().value_or("")};
    if (kind == "function") {
      const Field arguments = item["arguments"];
      call.name = toolbox_.function_name(item);
      call.arguments = arguments.is_object() ? arguments.object_text()
                                             : arguments.optional_string().value_or("");
    } else if (kind == "custom_tool") {
      call.name = toolbox_.function_name(item);
      call.arguments = text_tool::arguments_for(item["input"].string());
    } else if (const BuiltinTool* builtin = BuiltinTool::find(kind)) {
      call.name = toolbox_.function_name(*builtin);
      call.arguments = builtin->arguments_in(item);
    } else {
      call.name = kind;
      call.arguments = record_of(item);
    }
    reply().tool_calls.push_back(std::move(call));
  }

  void add_output(std::string_view type, const Field& item) {
    const Field output = item["output"];
    std::string text;
    if (type == "apply_patch_call_output") text = item["status"].optional_string().value_or("");
    add_part(text, type == "shell_call_output" && output.is_array() ? read_shell_output(output)
                                                                    : read_parts(output, model_));
    add(Role::kTool, std::move(text));
    // The output of a local shell has the call's id as its own.
    messages_.back().tool_call_id = item[item["call_id"] ? "call_id" : "id"].optional_string();
  }

  // Until the model has spoken, nothing is lost by listing them at the top.
  void add_tools(const Field& tools) {
    std::vector<std::string> names = toolbox_.add(tools, has_begun_);
    if (!has_begun_ || names.empty()) return;
    add(Role::kSystem, "");
    messages_.back().loaded_tools = std::move(names);
  }

  // A search that another server ran answers no call.
  void add_search_output(const Field& item) {
    if (!item["call_id"]) return add_tools(item["tools"]);
    std::vector<std::string> names = toolbox_.add(item["tools"], true);
    add(Role::kTool, names.empty() ? "No tool was found." : "");
    messages_.back().tool_call_id = item["call_id"].string();
    messages_.back().loaded_tools = std::move(names);
  }

  void add_compaction_item(const Field& sealed) {
    const std::optional<Compaction> compaction = unseal(sealed.string());
    if (!compaction && !sealed.string().starts_with("tacit-handoff-")) {
      return add(Role::kSystem, "[a summary of earlier turns was here, but you cannot see it]");
    }
    if (!compaction) sealed.reject_unsupported("is damaged, or was written by a later version");
    if (compaction->latest || compaction->handoff == handoff::kNothingToSummarise) {
      return add_compaction(messages_, *compaction);
    }
    messages_.push_back(handoff::make_message(compaction->handoff, retained_messages()));
  }

  // The user's messages that a client keeps before a compaction: as many of the latest as leave
  // room to go on. One that is too long for what is left gets half of that, so older ones stay.
  std::vector<std::string> retained_messages() const {
    int64_t room = std::min(kMostRetainedTokens, model_.generator.max_model_len() / 4);
    std::vector<std::string> retained;
    for (const Message& message : std::views::reverse(messages_)) {
      if (message.role == Role::kSystem) continue;
      if (message.role != Role::kUser) break;
      if (handoff::is_empty_text(message.content)) continue;
      const Tokenizer& tokenizer = model_.tokenizer;
      const bool fits = std::ssize(tokenizer.encode(message.content)) < room;
      std::string text =
          fits ? message.content : handoff::excerpt(message.content, room / 2, tokenizer);
      if (text.empty()) break;
      room -= 1 + std::ssize(tokenizer.encode(text));
      retained.push_back(std::move(text));
    }
    return {retained.rbegin(), retained.rend()};
  }

  Message& reply() {
    if (messages_.empty() || messages_.back().role != Role::kAssistant ||
        messages_.back().is_handoff) {
      add(Role::kAssistant, "");
    }
    return messages_.back();
  }

  Toolbox& toolbox_;
  const ServedModel& model_;
  std::vector<Message> messages_;
  bool has_begun_ = false;
};

}  // namespace

std::vector<Message> read_history(std::string_view instructions, std::span<const Field> items,
                                  Toolbox& toolbox, const ServedModel& model) {
  History history(toolbox, model);
  if (!instructions.empty()) history.add(Role::kSystem, std::string(instructions));
  for (const Field& item : items) history.add_item(item);
  return history.take();
}

}  // namespace tacit::responses
