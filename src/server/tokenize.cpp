#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "base/memory_budget.h"
#include "chat/json.h"
#include "chat/utf8_decoder.h"
#include "server/openai/messages.h"
#include "server/routes.h"
#include "server/sampling.h"

namespace tacit {
namespace {

constexpr int64_t kDecodedCopies = 5;  // as bytes, as UTF-8 and as JSON, some of which grow

// Written directly, since a tree of JSON would take four times the memory of the tokens.
std::string tokens_json(const std::vector<TokenId>& tokens) {
  std::string text = fmt::format(R"({{"count":{},"tokens":[)", tokens.size());
  size_t size = text.size() + 2;
  for (const TokenId token : tokens) size += fmt::format_int(token).size() + 1;
  const Charge memory(static_cast<int64_t>(size + tokens.capacity() * sizeof(TokenId)));
  text.reserve(size);
  for (const TokenId token : tokens) {
    const fmt::format_int digits(token);
    text.append(digits.data(), digits.size()) += ',';
  }
  if (!tokens.empty()) text.pop_back();
  text += "]}";
  return text;
}

// Adds vLLM's token_strs to the object in `text`.
void add_spellings(std::string& text, const std::vector<TokenId>& tokens,
                   const Tokenizer& tokenizer) {
  constexpr std::string_view kMember = R"(,"token_strs":[)";
  const auto quoted = [&](TokenId token) {
    return json_string(to_valid_utf8(tokenizer.spelling(token)));
  };
  size_t size = text.size() + kMember.size() + 1;
  for (const TokenId token : tokens) size += quoted(token).size() + 1;
  const Charge memory(
      static_cast<int64_t>(size + text.capacity() + tokens.capacity() * sizeof(TokenId)));
  text.reserve(size);
  text.pop_back();
  text += kMember;
  for (const TokenId token : tokens) text.append(quoted(token)) += ',';
  if (!tokens.empty()) text.pop_back();
  text += "]}";
}

std::vector<TokenId> read_raw_prompt(const Field& body, const Tokenizer& tokenizer) {
  if (const Field pieces = body["with_pieces"]; pieces.boolean_or(false)) {
    pieces.reject_unsupported("is not supported");
  }
  // llama.cpp calls the text its content, and by default adds nothing to it.
  const bool is_content = body["content"] && !body["prompt"];
  const ControlTokens controls =
      body["parse_special"].boolean_or(true) ? ControlTokens::kRecognise : ControlTokens::kAsText;
  std::vector<TokenId> tokens =
      tokenizer.encode(body[is_content ? "content" : "prompt"].string(), controls);
  if (!first_of(body, {"add_special_tokens", "add_special"}).boolean_or(!is_content)) return tokens;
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
  const bool spells = body["return_token_strs"].boolean_or(false);
  const std::vector<TokenId> tokens =
      body["messages"] ? read_chat_prompt(incoming, model) : read_raw_prompt(body, model.tokenizer);
  std::string text = tokens_json(tokens);
  if (spells) add_spellings(text, tokens, model.tokenizer);
  return HttpResponse{.body = std::move(text)};
}

routes::Outcome routes::detokenize(const Request& incoming, const ServedModel& model) {
  const Field& body = incoming.body;
  const int64_t size = std::max(model.tokenizer.size(), model.generator.vocabulary_size());
  const std::vector<TokenId> tokens = body["tokens"].token_ids(size);
  int64_t bytes = 0;
  for (const TokenId token : tokens) bytes += std::ssize(model.tokenizer.piece(token));
  const Charge memory(kDecodedCopies * bytes);
  return HttpResponse{.body =
                          json_text({{"prompt", to_valid_utf8(model.tokenizer.decode(tokens))}})};
}

}  // namespace tacit
