#include "server/anthropic/format.h"

#include <nlohmann/json.hpp>

#include <optional>
#include <utility>

namespace tacit::anthropic {
namespace {

using Kind = Segment::Kind;

// Clients send a thinking block back only if it has one. Nothing checks it.
constexpr const char* kSignature = "dGFjaXQ=";

const char* error_type(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    case 503:
      return "overloaded_error";
    default:
      return status >= 500 ? "api_error" : "invalid_request_error";
  }
}

Json error_json(const ApiError& error) {
  return {{"type", "error"},
          {"error", {{"type", error_type(error.status)}, {"message", error.what()}}}};
}

Json usage_json(const Usage& usage) {
  return {{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", usage.cached_tokens},
          {"output_tokens", usage.completion_tokens}};
}

Json block_json(const Segment& segment, bool with_content) {
  const std::string_view text = with_content ? std::string_view(segment.text) : "";
  if (segment.kind == Kind::kText) return {{"type", "text"}, {"text", text}};
  if (segment.kind == Kind::kReasoning) {
    return {
        {"type", "thinking"}, {"thinking", text}, {"signature", with_content ? kSignature : ""}};
  }
  return {{"type", "tool_use"},
          {"id", segment.id},
          {"name", segment.name},
          {"input", arguments_object(text)}};
}

Json delta_json(const Segment& segment) {
  if (segment.kind == Kind::kText) return {{"type", "text_delta"}, {"text", segment.text}};
  if (segment.kind == Kind::kCall) {
    return {{"type", "input_json_delta"}, {"partial_json", segment.text}};
  }
  return {{"type", "thinking_delta"}, {"thinking", segment.text}};
}

class MessageFormat final : public WireFormat {
 public:
  explicit MessageFormat(Heading heading) : heading_(std::move(heading)) {}

  HttpResponse response(std::span<const Reply> choices, const Usage& usage) override {
    Json message = message_json(usage);
    message["usage"] = final_usage_json(usage);
    if (compacted_) message["content"].push_back(compaction_json("compaction"));
    for (const Segment& segment : choices[0].segments) {
      message["content"].push_back(block_json(segment, true));
    }
    message.update(ending_json(choices[0], usage));
    return {.body = json_text(message)};
  }

  HttpResponse error(const ApiError& error) override { return error_response(error); }

  // Its block has to wait for message_start.
  std::string add_compaction(const Compacted& compacted) override {
    compacted_ = compacted;
    heading_.prompt_tokens = compacted.next_prompt_tokens.value_or(0);
    return {};
  }

  // message_start has to wait: it says how much of the prompt was cached.
  std::string stream_start() override { return {}; }
  std::string stream_heartbeat() override { return typed_event({{"type", "ping"}}); }

  std::string stream_part(size_t /*choice*/, const Reply& part, bool is_first) override {
    std::string events;
    if (is_first) {
      const Usage usage{.prompt_tokens = heading_.prompt_tokens,
                        .cached_tokens = part.cached_tokens};
      events += typed_event({{"type", "message_start"}, {"message", message_json(usage)}});
      if (compacted_) events += compaction_events();
    }
    for (const Segment& segment : part.segments) {
      if (!open_block_ || !segment.continues(*open_block_)) {
        events += close_block();
        open_block_ = Segment{.kind = segment.kind};
        events += block_event("content_block_start", "content_block", block_json(segment, false));
      }
      if (!segment.text.empty()) {
        events += block_event("content_block_delta", "delta", delta_json(segment));
      }
      if (segment.ends_call) events += close_block();
    }
    if (part.end) ending_ = {.end = part.end, .stop_string = part.stop_string};
    return events;
  }

  std::string stream_end(const Usage& usage) override {
    std::string events = close_block();
    events += typed_event({{"type", "message_delta"},
                           {"delta", ending_json(ending_, usage)},
                           {"usage", final_usage_json(usage)}});
    return events + typed_event({{"type", "message_stop"}});
  }

  std::string stream_error(const ApiError& error) override {
    return typed_event(error_json(error));
  }

 private:
  Json message_json(const Usage& usage) const {
    return {{"id", heading_.id},        {"type", "message"},         {"role", "assistant"},
            {"model", heading_.model},  {"content", Json::array()},  {"stop_reason", nullptr},
            {"stop_sequence", nullptr}, {"usage", usage_json(usage)}};
  }

  bool is_paused() const { return compacted_ && !compacted_->next_prompt_tokens; }

  // The counts at the top are the reply's alone. What a compaction cost is among the iterations.
  Json final_usage_json(const Usage& usage) const {
    Json json = usage_json(is_paused() ? Usage() : usage);
    const auto add_iteration = [&](const char* type, const Usage& cost) {
      json["iterations"].emplace_back(usage_json(cost))["type"] = type;
    };
    if (compacted_) add_iteration("compaction", compacted_->usage);
    if (compacted_ && !is_paused()) add_iteration("message", usage);
    return json;
  }

  Json compaction_json(const char* type) const {
    return {{"type", type},
            {"content", compacted_->compaction.handoff},
            {"encrypted_content", seal(compacted_->compaction)}};
  }

  // Clients take a delta for the whole content, so there is only one.
  std::string compaction_events() {
    std::string events =
        block_event("content_block_start", "content_block",
                    {{"type", "compaction"}, {"content", nullptr}, {"encrypted_content", nullptr}});
    events += block_event("content_block_delta", "delta", compaction_json("compaction_delta"));
    return events + typed_event({{"type", "content_block_stop"}, {"index", index_++}});
  }

  Json ending_json(const Reply& reply, const Usage& usage) const {
    const auto ending = [](const char* reason, Json sequence = nullptr) {
      return Json{{"stop_reason", reason}, {"stop_sequence", std::move(sequence)}};
    };
    if (is_paused()) return ending("compaction");
    if (reply.end == ReplyEnd::kCalls) return ending("tool_use");
    if (reply.end == ReplyEnd::kLength) {
      const int64_t room = heading_.context - heading_.prompt_tokens;
      const bool fills_context = room < heading_.max_tokens && usage.completion_tokens >= room;
      return ending(fills_context ? "model_context_window_exceeded" : "max_tokens");
    }
    return reply.stop_string ? ending("stop_sequence", *reply.stop_string) : ending("end_turn");
  }

  std::string block_event(const char* type, const char* key, Json value) const {
    return typed_event({{"type", type}, {"index", index_}, {key, std::move(value)}});
  }

  std::string close_block() {
    if (!open_block_) return {};
    std::string events;
    if (open_block_->kind == Kind::kReasoning) {
      events = block_event("content_block_delta", "delta",
                           {{"type", "signature_delta"}, {"signature", kSignature}});
    }
    open_block_.reset();
    return events + typed_event({{"type", "content_block_stop"}, {"index", index_++}});
  }

  Heading heading_;
  std::optional<Compacted> compacted_;
  std::optional<Segment> open_block_;
  int64_t index_ = 0;  // of the open block, or the next
  Reply ending_;
};

}  // namespace

HttpResponse error_response(const ApiError& error) {
  return {.status = error.status, .body = json_text(error_json(error))};
}

std::unique_ptr<WireFormat> make_format(Heading heading) {
  return std::make_unique<MessageFormat>(std::move(heading));
}

}  // namespace tacit::anthropic
