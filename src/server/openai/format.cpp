#include "server/openai/format.h"

#include <nlohmann/json.hpp>

#include <ctime>
#include <utility>

#include "chat/random_id.h"
#include "chat/utf8_decoder.h"

namespace tacit::openai {
namespace {

constexpr const char* kDone = "data: [DONE]\n\n";

std::string event(const Json& data) {
  return fmt::format("data: {}\n\n", json_text(data));
}

Json error_json(const ApiError& error) {
  return {{"error",
           {{"message", error.what()},
            {"type", error.status >= 500 ? "server_error" : "invalid_request_error"},
            {"param", error.param.empty() ? Json() : Json(error.param)},
            {"code", error.code}}}};
}

Json usage_json(const Usage& usage) {
  Json json = {{"prompt_tokens", usage.prompt_tokens},
               {"completion_tokens", usage.completion_tokens},
               {"total_tokens", usage.prompt_tokens + usage.completion_tokens},
               {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}}};
  if (usage.reasoning_tokens > 0) {
    json["completion_tokens_details"]["reasoning_tokens"] = usage.reasoning_tokens;
  }
  return json;
}

const char* finish_reason(ReplyEnd end) {
  if (end == ReplyEnd::kLength) return "length";
  return end == ReplyEnd::kCalls ? "tool_calls" : "stop";
}

}  // namespace

HttpResponse error_response(const ApiError& error) {
  return {.status = error.status, .body = json_text(error_json(error))};
}

ChoicesFormat::ChoicesFormat(const Names& names, const Field& body, const ServedModel& model)
    : names_(names),
      tokenizer_(model.tokenizer),
      model_name_(model.name),
      id_(random_id(names.id_prefix)),
      created_(std::time(nullptr)),
      streams_(body["stream"].boolean_or(false)),
      include_usage_(body["stream_options"]["include_usage"].boolean_or(false)),
      tokens_as_ids_(body["return_tokens_as_token_ids"].boolean_or(false)) {}

HttpResponse ChoicesFormat::response(std::span<const Reply> choices, const Usage& usage) {
  Json list = Json::array();
  for (size_t i = 0; i < choices.size(); ++i) list.push_back(choice_json(i, choices[i], true));
  return {.body = json_text(envelope(std::move(list), &usage))};
}

std::string ChoicesFormat::stream_part(size_t choice, const Reply& part, bool is_first) {
  return event(envelope(Json::array({choice_json(choice, part, is_first)}), nullptr));
}

std::string ChoicesFormat::stream_end(const Usage& usage) {
  return include_usage_ ? event(envelope(Json::array(), &usage)) + kDone : kDone;
}

std::string ChoicesFormat::stream_error(const ApiError& error) {
  return event(error_json(error)) + kDone;
}

std::string ChoicesFormat::token_text(TokenId token) const {
  return tokens_as_ids_ ? fmt::format("token_id:{}", token)
                        : to_valid_utf8(tokenizer_.piece(token));
}

Json ChoicesFormat::choice_json(size_t index, const Reply& reply, bool is_first) {
  Json choice = {{"index", index}, {"finish_reason", nullptr}};
  if (reply.end) choice["finish_reason"] = finish_reason(*reply.end);
  choice.update(choice_content(index, reply, is_first));
  return choice;
}

Json ChoicesFormat::envelope(Json choices, const Usage* usage) const {
  Json json = {{"id", id_},
               {"object", streams_ ? names_.chunk_object : names_.object},
               {"created", created_},
               {"model", model_name_}};
  if (usage != nullptr || include_usage_) {
    json["usage"] = usage != nullptr ? usage_json(*usage) : Json();
  }
  json["choices"] = std::move(choices);
  return json;
}

}  // namespace tacit::openai
