// Requests to Anthropic's Messages API.

#include <nlohmann/json.hpp>

#include <optional>
#include <utility>

#include "chat/handoff/history.h"
#include "chat/random_id.h"
#include "chat/white_space.h"
#include "server/anthropic/format.h"
#include "server/chat_job.h"
#include "server/output_format.h"
#include "server/routes.h"
#include "server/sampling.h"

namespace tacit {
namespace {

const std::string& read_text_block(const Field& block) {
  // A search for deferred tools answers with these. Every tool is in the prompt already.
  if (block["type"].string() == "tool_reference") return block["tool_name"].string();
  if (block["type"].string() != "text") reject_part(block["type"]);
  return block["text"].string();
}

std::string read_text(const Field& content, Role role) {
  std::string text;
  const auto add = [&](std::string_view part) {
    add_part(text, role == Role::kSystem && text.empty() ? without_billing_line(part) : part);
  };
  if (content.is_string()) {
    add(content.string());
  } else {
    for (const Field& block : content.items()) add(read_text_block(block));
  }
  return text;
}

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

void add_assistant(const Field& content, std::vector<Message>& messages) {
  Message message{.role = Role::kAssistant};
  if (content.is_string()) {
    message.content = content.string();
    return messages.push_back(std::move(message));
  }
  bool ends_with_compaction = false;
  for (const Field& block : content.items()) {
    const std::string& type = block["type"].string();
    if (type == "compaction" && !block["content"]) continue;  // one that failed
    ends_with_compaction = type == "compaction";
    if (type == "compaction") {
      add_compaction(messages, read_compaction(block));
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
    } else if (type != "redacted_thinking") {
      message.content += read_text_block(block);
    }
  }
  if (!ends_with_compaction) messages.push_back(std::move(message));
}

// Each tool result is a message of its own, and any text follows them as the user's.
void add_user(const Field& content, std::vector<Message>& messages) {
  if (!content) content.reject("is required");
  if (content.is_string()) return messages.push_back({.content = content.string()});
  std::string text;
  bool has_more_than_text = false;
  for (const Field& block : content.items()) {
    if (block["type"].string() == "compaction") {
      if (!block["content"]) continue;
      add_compaction(messages, read_compaction(block));
      text.clear();
      has_more_than_text = true;
      continue;
    }
    if (block["type"].string() != "tool_result") {
      add_part(text, read_text_block(block));
      continue;
    }
    has_more_than_text = true;
    messages.push_back({.role = Role::kTool,
                        .content = read_text(block["content"], Role::kTool),
                        .tool_call_id = block["tool_use_id"].optional_string()});
  }
  if (has_more_than_text && handoff::is_empty_text(text)) return;
  messages.push_back({.content = std::move(text)});
}

std::vector<Message> read_messages(const Field& body) {
  std::vector<Message> messages;
  const auto add_system = [&](const Field& content) {
    std::string text = read_text(content, Role::kSystem);
    if (!text.empty()) messages.push_back({.role = Role::kSystem, .content = std::move(text)});
  };
  add_system(body["system"]);
  if (body["messages"].size() == 0) body["messages"].reject("must not be empty");
  for (const Field& message : body["messages"].items()) {
    const std::string& role = message["role"].string();
    if (role == "user") {
      add_user(message["content"], messages);
    } else if (role == "assistant") {
      add_assistant(message["content"], messages);
    } else if (role == "system") {
      add_system(message["content"]);
    } else {
      message["role"].reject("must be user, assistant or system");
    }
  }
  if (messages.empty()) body["messages"].reject("must not be empty");
  return messages;
}

std::vector<Tool> read_tools(const Field& field) {
  std::vector<Tool> tools;
  for (const Field& tool : field.items()) {
    // The others are run by Anthropic's servers, or have schemas that only its models know.
    if (tool["type"].optional_string().value_or("custom") != "custom") continue;
    const Field name = tool["name"];
    if (name.string().empty()) name.reject("must not be empty");
    tools.push_back(make_tool(name.string(), tool["description"].optional_string().value_or(""),
                              tool["input_schema"].object_or_null(),
                              tool["strict"].boolean_or(false)));
  }
  return tools;
}

ToolChoice read_tool_choice(const Field& field) {
  using Mode = ToolChoice::Mode;
  const bool parallel = !field["disable_parallel_tool_use"].boolean_or(false);
  const std::string type = field ? field["type"].string() : "auto";
  if (type == "auto") return {.parallel = parallel};
  if (type == "none") return {.mode = Mode::kNone};
  if (type == "any") return {.mode = Mode::kRequired, .parallel = parallel};
  if (type != "tool") field["type"].reject("must be auto, any, tool or none");
  return {.mode = Mode::kRequired, .allowed = {field["name"].string()}, .parallel = false};
}

std::optional<CompactionRule> read_compaction_edit(const Field& body) {
  constexpr int64_t kDefaultThreshold = 150'000;
  if (!body["context_management"].is_object()) return std::nullopt;
  for (const Field& edit : body["context_management"]["edits"].items()) {
    if (edit["type"].optional_string() != "compact_20260112") continue;
    const Field trigger = edit["trigger"];
    if (trigger["type"].optional_string().value_or("input_tokens") != "input_tokens") {
      trigger["type"].reject_unsupported("must be 'input_tokens'");
    }
    return CompactionRule{.threshold = trigger ? trigger["value"].integer(0) : kDefaultThreshold,
                          .pauses = edit["pause_after_compaction"].boolean_or(false),
                          .instructions = edit["instructions"].optional_string().value_or("")};
  }
  return std::nullopt;
}

ChatRequest read_request(const routes::Request& incoming, const ServedModel& model) {
  const Field& body = incoming.body;
  Conversation conversation{.messages = read_messages(body),
                            .tools = read_tools(body["tools"]),
                            .tool_choice = read_tool_choice(body["tool_choice"]),
                            .keep_system_in_place = true};
  check_tool_choice(conversation, body["tool_choice"]);
  read_reasoning_options(body, conversation);
  const Message& last = conversation.messages.back();
  conversation.continue_final_message =
      last.role == Role::kAssistant && last.tool_calls.empty() && !last.is_handoff;

  const Field format = body["output_config"]["format"];
  ChatRequest request{.source = body["messages"],
                      .conversation = std::move(conversation),
                      .options = read_reply_options(incoming, model),
                      .format = read_output_format(body, format ? format : body["output_format"]),
                      .wants_handoff = read_handoff_flag(body),
                      .compaction = read_compaction_edit(body)};
  request.options.parsing.stop_strings = read_stop_strings(body["stop_sequences"]);
  request.options.parsing.id_prefix = "toolu_";
  return request;
}

}  // namespace

routes::Outcome routes::messages(const Request& incoming, const ServedModel& model) {
  const Field& body = incoming.body;
  const int64_t max_tokens = body["max_tokens"] ? body["max_tokens"].integer(1) : Field::kUnbounded;
  ChatRequest request = read_request(incoming, model);
  request.options.generation.max_tokens = max_tokens;

  Job job = make_chat_job(std::move(request), 1, model);
  job.id = random_id("msg_");
  job.stream = body["stream"].boolean_or(false);
  job.format = anthropic::make_format({.id = job.id,
                                       .model = model.name,
                                       .prompt_tokens = job.prompt_tokens,
                                       .max_tokens = max_tokens,
                                       .context = model.generator.max_model_len()});
  return job;
}

routes::Outcome routes::count_tokens(const Request& incoming, const ServedModel& model) {
  ChatRequest request = read_request(incoming, model);
  prepare_chat(request, model);
  const size_t count = request.options.generation.prompt.size();
  return HttpResponse{.body = json_text({{"input_tokens", count}})};
}

}  // namespace tacit
