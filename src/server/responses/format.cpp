#include "server/responses/format.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <ctime>
#include <optional>
#include <utility>

#include "chat/random_id.h"
#include "server/openai/format.h"
#include "server/responses/text_logprobs.h"
#include "server/sampling.h"
#include "server/text_tool.h"

namespace tacit::responses {
namespace {

using Kind = Segment::Kind;

Json usage_json(const Usage& usage) {
  return {
      {"input_tokens", usage.prompt_tokens},
      {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
      {"output_tokens", usage.completion_tokens},
      {"output_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}},
      {"total_tokens", usage.prompt_tokens + usage.completion_tokens}};
}

// A response repeats the settings of its request.
Json response_head(const std::string& id, const Field& body, const ServedModel& model) {
  Json head = {{"id", id},
               {"object", "response"},
               {"created_at", std::time(nullptr)},
               {"model", model.name},
               {"status", "in_progress"},
               {"error", nullptr},
               {"incomplete_details", nullptr},
               {"output", Json::array()},
               {"usage", nullptr},
               {"store", true},
               {"tools", Json::array()},
               {"tool_choice", "auto"},
               {"parallel_tool_calls", true}};
  for (const char* name : {"instructions", "max_output_tokens", "metadata", "parallel_tool_calls",
                           "previous_response_id", "reasoning", "store", "temperature", "text",
                           "tool_choice", "tools", "top_logprobs", "top_p", "truncation"}) {
    if (const Field field = body[name]) head[name] = field.json();
  }
  return head;
}

bool includes(const Field& body, std::string_view what) {
  return std::ranges::any_of(body["include"].items(),
                             [&](const Field& item) { return item.string() == what; });
}

Json compaction_item(const Compaction& compaction) {
  return {
      {"id", random_id("cmp_")}, {"type", "compaction"}, {"encrypted_content", seal(compaction)}};
}

// One segment of the reply, as an item of the output.
struct Item {
  Item(const Segment& first, const Toolbox& toolbox)
      : segment{.kind = first.kind, .id = first.id, .name = first.name} {
    if (first.kind == Kind::kCall) target = toolbox.target(first.name);
    id = random_id(first.kind == Kind::kText        ? "msg_"
                   : first.kind == Kind::kReasoning ? "rs_"
                   : target.takes_text              ? "ctc_"
                                                    : "fc_");
  }

  // Of reasoning or text.
  Json part_json() const {
    if (segment.kind == Kind::kReasoning)
      return {{"type", "reasoning_text"}, {"text", segment.text}};
    return {{"type", "output_text"},
            {"text", segment.text},
            {"annotations", Json::array()},
            {"logprobs", logprobs}};
  }

  Json json(std::string_view status, bool with_encrypted) const {
    Json item = {{"id", id}, {"status", status}};
    if (segment.kind == Kind::kCall) {
      item["call_id"] = segment.id;
      if (target.builtin != nullptr) {
        target.builtin->spell_call(segment.text, item);
        return item;
      }
      item["type"] = target.takes_text ? "custom_tool_call" : "function_call";
      item["name"] = target.name;
      if (!target.space.empty()) item["namespace"] = target.space;
      item[target.takes_text ? "input" : "arguments"] =
          target.takes_text ? text_tool::text_in(segment.text) : segment.text;
      return item;
    }
    item["content"] = segment.text.empty() ? Json::array() : Json::array({part_json()});
    if (segment.kind == Kind::kText) {
      item["type"] = "message";
      item["role"] = "assistant";
      return item;
    }
    item["type"] = "reasoning";
    item["summary"] = Json::array();
    if (with_encrypted) item["encrypted_content"] = std::string(kReasoningTag) + segment.text;
    return item;
  }

  Segment segment;
  Toolbox::Target target;
  std::string id;
  Json logprobs = Json::array();  // of text
};

class ResponseFormat final : public WireFormat {
 public:
  ResponseFormat(const std::string& id, const Field& body, Toolbox toolbox, Keeper keeper,
                 const ServedModel& model)
      : response_(response_head(id, body, model)),
        toolbox_(std::move(toolbox)),
        keeper_(std::move(keeper)),
        with_encrypted_(includes(body, "reasoning.encrypted_content")) {
    if (read_top_logprobs(body)) logprobs_.emplace(model.tokenizer);
  }

  HttpResponse response(std::span<const Reply> choices, const Usage& usage) override {
    add(choices[0]);
    conclude(usage);
    return {.body = json_text(response_)};
  }

  HttpResponse error(const ApiError& error) override { return openai::error_response(error); }

  std::string add_compaction(const Compacted& compacted) override {
    Json item = compaction_item(compacted.compaction);
    for (const char* type : {"response.output_item.added", "response.output_item.done"}) {
      emit(type, {{"output_index", output().size()}, {"item", item}});
    }
    output().push_back(std::move(item));
    return std::exchange(events_, {});
  }

  std::string stream_start() override {
    streams_ = true;
    emit("response.created", {{"response", response_}});
    return stream_heartbeat();
  }

  // Codex's idle timer counts events, and not comments.
  std::string stream_heartbeat() override {
    emit("response.in_progress", {{"response", response_}});
    return std::exchange(events_, {});
  }

  std::string stream_part(size_t /*choice*/, const Reply& part, bool /*is_first*/) override {
    add(part);
    return std::exchange(events_, {});
  }

  std::string stream_end(const Usage& usage) override {
    conclude(usage);
    emit("response." + response_["status"].get<std::string>(), {{"response", response_}});
    return std::exchange(events_, {});
  }

  std::string stream_error(const ApiError& error) override {
    response_["status"] = "failed";
    response_["error"] = {{"code", error.status >= 500 ? "server_error" : error.code},
                          {"message", error.what()}};
    emit("response.failed", {{"response", response_}});
    return std::exchange(events_, {});
  }

 private:
  void conclude(const Usage& usage) {
    response_["usage"] = usage_json(usage);
    if (keeper_) keeper_(response_);
  }

  void add(const Reply& part) {
    if (logprobs_) logprobs_->add(part);
    for (const Segment& segment : part.segments) {
      if (!item_ || !segment.continues(item_->segment)) {
        close_item(false);
        open_item(segment);
      }
      extend_item(segment);
      if (segment.ends_call) close_item(false);
    }
    if (!part.end) return;
    const bool cut_short = part.end == ReplyEnd::kLength;
    close_item(cut_short);
    response_["status"] = cut_short ? "incomplete" : "completed";
    if (cut_short) response_["incomplete_details"] = {{"reason", "max_output_tokens"}};
  }

  void open_item(const Segment& first) {
    item_.emplace(first, toolbox_);
    if (item_->target.builtin == nullptr) announce_item();
  }

  void announce_item() {
    emit("response.output_item.added",
         {{"output_index", output().size()}, {"item", item_->json("in_progress", false)}});
    if (item_->segment.kind != Kind::kCall)
      emit_for_item("content_part.added", {{"part", item_->part_json()}});
  }

  void extend_item(const Segment& piece) {
    item_->segment.text += piece.text;
    item_->segment.ends_call = piece.ends_call;
    // Free text, or a built-in tool's action, is known only once its arguments are whole.
    if (piece.text.empty() || item_->target.takes_text || item_->target.builtin != nullptr) return;
    const bool is_scored = logprobs_ && piece.kind == Kind::kText;
    const Json scores = is_scored ? logprobs_->take(piece.text) : Json::array();
    item_->logprobs.insert(item_->logprobs.end(), scores.begin(), scores.end());
    emit_text(".delta", "delta", piece.text, scores);
  }

  void close_item(bool cut_short) {
    if (!item_) return;
    const Segment& segment = item_->segment;
    // Codex runs any call whose item is done, so one that was cut short never is.
    const bool is_cut_call = segment.kind == Kind::kCall && !segment.ends_call;
    // A built-in tool's call has no shape without its action, so it appears only if that is whole.
    if (item_->target.builtin != nullptr) {
      if (is_cut_call) return item_.reset();
      announce_item();
    }
    Json item = item_->json(cut_short || is_cut_call ? "incomplete" : "completed", with_encrypted_);
    if (segment.kind != Kind::kCall) {
      emit_text(".done", "text", segment.text, item_->logprobs);
      emit_for_item("content_part.done", {{"part", item_->part_json()}});
    } else if (!is_cut_call && item_->target.takes_text) {
      emit_text(".delta", "delta", item["input"].get<std::string>());
      emit_text(".done", "input", item["input"].get<std::string>());
    } else if (!is_cut_call && item_->target.builtin == nullptr) {
      emit_for_item("function_call_arguments.done",
                    {{"name", item_->target.name}, {"arguments", segment.text}});
    }
    if (!is_cut_call) {
      emit("response.output_item.done", {{"output_index", output().size()}, {"item", item}});
    }
    output().push_back(std::move(item));
    item_.reset();
  }

  void emit_text(const char* stage, const char* key, std::string_view text,
                 const Json& logprobs = {}) {
    const Kind kind = item_->segment.kind;
    const std::string stream = kind == Kind::kText        ? "output_text"
                               : kind == Kind::kReasoning ? "reasoning_text"
                               : item_->target.takes_text ? "custom_tool_call_input"
                                                          : "function_call_arguments";
    Json data = {{key, text}};
    if (kind == Kind::kText) data["logprobs"] = logprobs;
    emit_for_item(stream + stage, std::move(data));
  }

  void emit_for_item(const std::string& type, Json data) {
    data["item_id"] = item_->id;
    data["output_index"] = output().size();
    if (item_->segment.kind != Kind::kCall) data["content_index"] = 0;
    emit("response." + type, data);
  }

  void emit(const std::string& type, const Json& data) {
    if (!streams_) return;
    Json event = {{"type", type}, {"sequence_number", sequence_number_++}};
    event.update(data);
    events_ += typed_event(event);
  }

  Json& output() { return response_["output"]; }

  Json response_;  // with the items that are closed
  Toolbox toolbox_;
  Keeper keeper_;
  bool with_encrypted_;
  std::optional<TextLogprobs> logprobs_;
  std::optional<Item> item_;
  bool streams_ = false;
  std::string events_;
  int64_t sequence_number_ = 0;
};

// It is never streamed.
class CompactionFormat final : public WireFormat {
 public:
  CompactionFormat(const std::string& id, std::span<const Message> kept)
      : response_({{"id", id},
                   {"object", "response.compaction"},
                   {"created_at", std::time(nullptr)},
                   {"output", Json::array()}}) {
    for (const Message& message : kept) {
      const Json part = {{"type", "input_text"}, {"text", message.content}};
      response_["output"].push_back({{"id", random_id("msg_")},
                                     {"type", "message"},
                                     {"status", "completed"},
                                     {"role", message.role == Role::kUser ? "user" : "developer"},
                                     {"content", Json::array({part})}});
    }
  }

  std::string add_compaction(const Compacted& compacted) override {
    response_["output"].push_back(compaction_item(compacted.compaction));
    return {};
  }

  HttpResponse response(std::span<const Reply> /*choices*/, const Usage& usage) override {
    response_["usage"] = usage_json(usage);
    return {.body = json_text(response_)};
  }

  HttpResponse error(const ApiError& error) override { return openai::error_response(error); }

  std::string stream_start() override { return {}; }
  std::string stream_heartbeat() override { return {}; }
  std::string stream_part(size_t /*choice*/, const Reply& /*part*/, bool /*is_first*/) override {
    return {};
  }
  std::string stream_end(const Usage& /*usage*/) override { return {}; }
  std::string stream_error(const ApiError& /*error*/) override { return {}; }

 private:
  Json response_;
};

}  // namespace

std::optional<int> read_top_logprobs(const Field& body) {
  const Field field = body["top_logprobs"];
  const int64_t count = field ? field.integer(0, kMaxTopLogprobs) : 0;
  if (count == 0 && !includes(body, "message.output_text.logprobs")) return std::nullopt;
  return count;
}

std::unique_ptr<WireFormat> make_format(const std::string& id, const Field& body, Toolbox toolbox,
                                        Keeper keeper, const ServedModel& model) {
  return std::make_unique<ResponseFormat>(id, body, std::move(toolbox), std::move(keeper), model);
}

std::unique_ptr<WireFormat> make_compaction_format(const std::string& id,
                                                   std::span<const Message> kept) {
  return std::make_unique<CompactionFormat>(id, kept);
}

}  // namespace tacit::responses
