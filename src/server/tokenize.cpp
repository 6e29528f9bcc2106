#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "chat/utf8_decoder.h"
#include "server/openai/messages.h"
#include "server/routes.h"

namespace tacit {
namespace {

HttpResponse respond(const Json& json) {
  return {.body = json_text(json)};
}

std::vector<TokenId> read_raw_prompt(const Field& body, const Tokenizer& tokenizer) {
  std::vector<TokenId> tokens = tokenizer.encode(body["prompt"].string());
  if (!body["add_special_tokens"].boolean_or(true)) return tokens;
  return tokenizer.with_boundary_tokens(std::move(tokens));
}

std::vector<TokenId> read_chat_prompt(const routes::Request& incoming, const ServedModel& model) {
  ChatRequest request = openai::read_chat_request(incoming, model);
  prepare_chat(request, model);
  return std::move(request.options.generation.prompt);
}

}  // namespace

routes::Outcome routes::tokenize(const Request& incoming, const ServedModel& model) {
  const Field& body = incoming.body;
  const std::vector<TokenId> tokens =
      body["messages"] ? read_chat_prompt(incoming, model) : read_raw_prompt(body, model.tokenizer);
  return respond({{"count", tokens.size()}, {"tokens", tokens}});
}

routes::Outcome routes::detokenize(const Request& incoming, const ServedModel& model) {
  const Field& body = incoming.body;
  const int64_t size = std::max(model.tokenizer.size(), model.generator.vocabulary_size());
  const std::string bytes = model.tokenizer.decode(body["tokens"].token_ids(size));
  return respond({{"prompt", to_valid_utf8(bytes)}});
}

}  // namespace tacit
