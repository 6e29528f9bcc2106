#include <nlohmann/json.hpp>

#include <memory>
#include <optional>
#include <utility>

#include "server/openai/format.h"
#include "server/openai/messages.h"
#include "server/openai/sampling.h"
#include "server/routes.h"

namespace tacit {
namespace {

class ChatCompletionFormat final : public openai::ChoicesFormat {
 public:
  ChatCompletionFormat(const Field& body, const ServedModel& model, bool with_logprobs)
      : ChoicesFormat({"chatcmpl", "chat.completion", "chat.completion.chunk"}, body, model),
        with_logprobs_(with_logprobs) {}

 private:
  Json choice_content(size_t /*index*/, const Reply& reply, bool is_first) const override {
    Json message;
    if (is_first) message["role"] = "assistant";
    message["content"] = reply.text;
    return {{streams() ? "delta" : "message", std::move(message)},
            {"logprobs", with_logprobs_ ? logprobs_json(reply) : Json()}};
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
};

std::optional<int> read_top_logprobs(const Field& body) {
  const Field field = body["top_logprobs"];
  const int64_t count = field ? field.integer(0, openai::kMaxTopLogprobs) : 0;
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

void refuse_forced_tool_call(const Field& choice) {
  if (!choice) return;
  if (choice.is_string() && (choice.string() == "auto" || choice.string() == "none")) return;
  choice.reject_unsupported("is supported only as 'auto' or 'none'");
}

}  // namespace

routes::Outcome routes::chat_completions(const Field& body, const ServedModel& model) {
  refuse_forced_tool_call(body["tool_choice"]);
  ReplyRequest options = openai::read_reply_options(body, model);
  options.starts_text = true;
  options.generation.max_tokens = read_max_tokens(body);
  options.generation.top_logprobs = read_top_logprobs(body);
  const int64_t count = openai::read_choice_count(body);

  auto format = std::make_unique<ChatCompletionFormat>(body, model,
                                                       options.generation.top_logprobs.has_value());
  Job job{.id = format->id(), .stream = format->streams(), .format = std::move(format)};
  openai::add_choices(job, std::move(options), count, openai::read_chat_prompt(body, model),
                      body["messages"], model);
  return job;
}

}  // namespace tacit
