#include <nlohmann/json.hpp>

#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "server/chat_job.h"
#include "server/openai/format.h"
#include "server/openai/messages.h"
#include "server/routes.h"
#include "server/sampling.h"

namespace tacit {
namespace {

class ChatCompletionFormat final : public openai::ChoicesFormat {
 public:
  ChatCompletionFormat(const Field& body, const ServedModel& model, bool with_logprobs)
      : ChoicesFormat({"chatcmpl-", "chat.completion", "chat.completion.chunk"}, body, model),
        with_logprobs_(with_logprobs) {}

 private:
  Json choice_content(size_t index, const Reply& reply, bool is_first) override {
    Json message;
    if (is_first) message["role"] = "assistant";
    const std::string text = reply.text();
    if (!text.empty() || reply.segments.empty()) {
      message["content"] = text;
    } else if (!streams()) {
      message["content"] = reply.to_message().tool_calls.empty() ? Json("") : Json();
    }
    if (std::string reasoning = reply.text(Segment::Kind::kReasoning); !reasoning.empty()) {
      message["reasoning_content"] = std::move(reasoning);
    }
    for (const Segment& segment : reply.segments) {
      if (segment.kind != Segment::Kind::kCall) continue;
      message["tool_calls"].push_back(call_json(segment, calls_[index]));
    }
    return {{streams() ? "delta" : "message", std::move(message)},
            {"logprobs", with_logprobs_ ? logprobs_json(reply) : Json()}};
  }

  // `calls` counts those of the choice that have begun.
  Json call_json(const Segment& call, int64_t& calls) const {
    Json json;
    if (!call.name.empty()) {
      ++calls;
      json = {{"id", call.id}, {"type", "function"}, {"function", {{"name", call.name}}}};
    }
    json["function"]["arguments"] = call.text;
    if (streams()) json["index"] = calls - 1;
    return json;
  }

  Json logprobs_json(const Reply& reply) const {
    Json content = Json::array();
    for (const auto& [scored, offset] : reply.tokens) {
      Json entry = token_json(scored.token, scored.logprob);
      Json& top = entry["top_logprobs"] = Json::array();
      for (const auto& [token, logprob] : scored.top) top.push_back(token_json(token, logprob));
      content.push_back(std::move(entry));
    }
    return {{"content", std::move(content)}};
  }

  Json token_json(TokenId token, float logprob) const {
    const std::string_view piece = tokenizer().piece(token);
    return {{"token", token_text(token)},
            {"logprob", finite(logprob)},
            {"bytes", std::vector<uint8_t>(piece.begin(), piece.end())}};
  }

  bool with_logprobs_;
  std::map<size_t, int64_t> calls_;
};

std::optional<int> read_top_logprobs(const Field& body) {
  const Field field = body["top_logprobs"];
  const int64_t count = field ? field.integer(0, kMaxTopLogprobs) : 0;
  if (body["logprobs"].boolean_or(false)) return count;
  if (count > 0) field.reject("needs logprobs to be true");
  return std::nullopt;
}

int64_t read_max_tokens(const Field& body) {
  for (const char* name : {"max_completion_tokens", "max_tokens"}) {
    if (const Field limit = body[name]) return limit.integer(1);
  }
  return Field::kUnbounded;
}

}  // namespace

routes::Outcome routes::chat_completions(const Request& incoming, const ServedModel& model) {
  const Field& body = incoming.body;
  const std::optional<int> top_logprobs = read_top_logprobs(body);
  auto format = std::make_unique<ChatCompletionFormat>(body, model, top_logprobs.has_value());
  ChatRequest request = openai::read_chat_request(incoming, model);
  request.options.generation.max_tokens = read_max_tokens(body);
  request.options.generation.top_logprobs = top_logprobs;

  Job job = make_chat_job(std::move(request), read_choice_count(body), model);
  job.id = format->id();
  job.stream = format->streams();
  job.format = std::move(format);
  return job;
}

}  // namespace tacit
