// Requests to OpenAI's Responses API.

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <ranges>
#include <span>
#include <utility>

#include "chat/handoff/history.h"
#include "chat/handoff/outline.h"
#include "chat/handoff/quotes.h"
#include "chat/random_id.h"
#include "server/chat_job.h"
#include "server/openai/messages.h"
#include "server/output_format.h"
#include "server/responses/format.h"
#include "server/routes.h"
#include "server/sampling.h"

namespace tacit {
namespace {

using responses::Toolbox;

constexpr const char* kNothingStored = "is not supported: nothing is stored, so send all the input";
constexpr const char* kTrigger = "compaction_trigger";
constexpr int64_t kMostRetainedTokens = 20'000;

std::string read_text(const Field& content) {
  if (content.is_string()) return content.string();
  std::string text;
  for (const Field& part : content.items()) {
    const std::string& type = part["type"].string();
    if (type != "text" && type != "refusal" && !type.ends_with("_text")) reject_part(part["type"]);
    add_part(text, part[type == "refusal" ? "refusal" : "text"].string());
  }
  return text;
}

// Empty if it holds only what another server has encrypted.
std::string read_reasoning(const Field& item) {
  if (std::string text = read_text(item["content"]); !text.empty()) return text;
  const std::string sealed = item["encrypted_content"].optional_string().value_or("");
  if (sealed.starts_with(responses::kReasoningTag)) {
    return sealed.substr(responses::kReasoningTag.size());
  }
  return read_text(item["summary"]);
}

// One reply comes back as several items, which this joins into a message again.
class History {
 public:
  History(const Toolbox& toolbox, const ServedModel& model) : toolbox_(toolbox), model_(model) {}

  std::vector<Message> take() { return std::move(messages_); }

  void add(Role role, std::string text) {
    messages_.push_back({.role = role, .content = std::move(text)});
  }

  void add_item(const Field& item) {
    const std::string type = item["type"].optional_string().value_or("message");
    if (type == "message") {
      add_message(item);
    } else if (type == "reasoning") {
      add_reasoning(read_reasoning(item));
    } else if (type == "function_call") {
      const Field arguments = item["arguments"];
      add_call(item, arguments.is_object() ? arguments.object_text()
                                           : arguments.optional_string().value_or(""));
    } else if (type == "custom_tool_call") {
      add_call(item, Toolbox::arguments_for(item["input"].string()));
    } else if (type == "function_call_output" || type == "custom_tool_call_output") {
      add(Role::kTool, read_text(item["output"]));
      messages_.back().tool_call_id = item["call_id"].optional_string();
    } else if (type == "compaction") {
      add_compaction_item(item["encrypted_content"]);
    } else if (type == "item_reference") {
      item.reject_unsupported(kNothingStored);
    } else if (type != "web_search_call" && type != kTrigger) {
      item["type"].reject_unsupported(fmt::format("is '{:.40}', which is not supported", type));
    }
  }

 private:
  void add_message(const Field& item) {
    const std::string& role = item["role"].string();
    if (!item["content"] && role != "assistant") item["content"].reject("is required");
    std::string text = read_text(item["content"]);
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

  void add_call(const Field& item, std::string arguments) {
    reply().tool_calls.push_back({.id = item["call_id"].optional_string().value_or(""),
                                  .name = toolbox_.function_name(item),
                                  .arguments = std::move(arguments)});
  }

  void add_compaction_item(const Field& sealed) {
    const std::optional<Compaction> compaction = unseal(sealed.string());
    if (!compaction) {
      sealed.reject_unsupported(
          "is damaged, or was written by another kind of server or a later version of this one");
    }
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

  const Toolbox& toolbox_;
  const ServedModel& model_;
  std::vector<Message> messages_;
};

bool has_instructions(const Field& body) {
  return body["instructions"] && !body["instructions"].string().empty();
}

Conversation read_conversation(const Field& body, const Toolbox& toolbox,
                               const ServedModel& model) {
  History history(toolbox, model);
  if (has_instructions(body)) history.add(Role::kSystem, body["instructions"].string());
  const Field input = body["input"];
  if (input.is_string()) {
    history.add(Role::kUser, input.string());
  } else {
    if (input.size() == 0) input.reject("must not be empty");
    for (const Field& item : input.items()) history.add_item(item);
  }
  const auto name_of = [&](const Field& tool) { return toolbox.function_name(tool); };
  Conversation conversation{.messages = history.take(),
                            .tools = toolbox.functions(),
                            .tool_choice = openai::read_tool_choice(body, name_of),
                            .keep_system_in_place = true};
  check_tool_choice(conversation, body["tool_choice"]);
  read_reasoning_options(body, conversation);
  return conversation;
}

std::optional<CompactionRule> read_compaction_rule(const Field& body) {
  const Field input = body["input"];
  if (input.is_array() && input.item(input.size() - 1)["type"].optional_string() == kTrigger) {
    return CompactionRule();
  }
  if (!body["context_management"].is_array()) return std::nullopt;
  for (const Field& entry : body["context_management"].items()) {
    if (entry["type"].optional_string() != "compaction") continue;
    const Field threshold = entry["compact_threshold"];
    return CompactionRule{.threshold = threshold ? threshold.integer(0) : Field::kUnbounded};
  }
  return std::nullopt;
}

ChatRequest read_request(const routes::Request& incoming, const Toolbox& toolbox,
                         const ServedModel& model) {
  const Field& body = incoming.body;
  for (const char* name : {"previous_response_id", "conversation"}) {
    if (const Field field = body[name]) field.reject_unsupported(kNothingStored);
  }
  if (const Field flag = body["background"]; flag.boolean_or(false)) {
    flag.reject_unsupported("is not supported");
  }
  ChatRequest request{.source = body["input"],
                      .conversation = read_conversation(body, toolbox, model),
                      .options = read_reply_options(incoming, model),
                      .format = read_output_format(body, body["text"]["format"]),
                      .wants_handoff = read_handoff_flag(body),
                      .compaction = read_compaction_rule(body)};
  const Field limit = body["max_output_tokens"];
  request.options.generation.max_tokens = limit ? limit.integer(1) : Field::kUnbounded;
  return request;
}

}  // namespace

routes::Outcome routes::compact(const Request& incoming, const ServedModel& model) {
  const Field& body = incoming.body;
  ChatRequest request = read_request(incoming, Toolbox(body["tools"]), model);
  request.compaction.emplace();
  const std::vector<Message>& messages = request.conversation.messages;
  std::vector<Message> kept;
  bool has_begun = false;  // later system messages are notices, which the handoff stands for
  for (const Message& message : std::span(messages).subspan(has_instructions(body) ? 1 : 0)) {
    has_begun = has_begun || message.role == Role::kAssistant;
    if (message.role == Role::kUser || (message.role == Role::kSystem && !has_begun)) {
      kept.push_back(message);
    }
  }
  Job job = make_chat_job(std::move(request), 1, model);
  job.id = random_id("resp_");
  job.format = responses::make_compaction_format(job.id, kept);
  return job;
}

routes::Outcome routes::responses(const Request& incoming, const ServedModel& model) {
  const Field& body = incoming.body;
  Toolbox toolbox(body["tools"]);
  ChatRequest request = read_request(incoming, toolbox, model);
  const std::string id = random_id("resp_");
  const bool stream = body["stream"].boolean_or(false);
  std::unique_ptr<WireFormat> wire = responses::make_format(id, body, std::move(toolbox), model);
  try {
    Job job = make_chat_job(std::move(request), 1, model);
    job.id = id;
    job.stream = stream;
    job.format = std::move(wire);
    return job;
  } catch (const ApiError& error) {
    if (!stream || error.code != kContextOverflow) throw;
    // Codex compacts its history only if it finds this error in a stream.
    const std::string start = wire->stream_start();
    return HttpResponse{.body = start + wire->stream_error(error),
                        .headers = {{"Content-Type", "text/event-stream; charset=utf-8"}}};
  }
}

}  // namespace tacit
