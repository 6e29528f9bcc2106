#include "server/openai/logprobs.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "server/sampling.h"

namespace tacit::openai {

std::span<const TokenLogprob> likeliest(const ScoredToken& scored, size_t alternatives) {
  return std::span(scored.top).first(std::min(alternatives, scored.top.size()));
}

Json logprob_entry(const ScoredToken& scored, size_t alternatives, const Tokenizer& tokenizer,
                   TokenSpelling spell) {
  const auto token_json = [&](TokenId token, float logprob) -> Json {
    const std::string_view piece = tokenizer.piece(token);
    return {{"token", spell(token)},
            {"logprob", finite(logprob)},
            {"bytes", std::vector<uint8_t>(piece.begin(), piece.end())}};
  };
  Json entry = token_json(scored.token, scored.logprob);
  Json& top = entry["top_logprobs"] = Json::array();
  for (const auto& [token, logprob] : likeliest(scored, alternatives)) {
    top.push_back(token_json(token, logprob));
  }
  return entry;
}

std::optional<int> read_prompt_logprobs(const Field& body) {
  const Field field = body["prompt_logprobs"];
  if (!field) return std::nullopt;
  if (body["stream"].boolean_or(false)) field.reject("cannot be given in a stream");
  return field.integer(0, kMaxTopLogprobs);
}

void ask_for_prompt_logprobs(std::optional<int> alternatives, GenerationRequest& generation) {
  if (!alternatives) return;
  generation.top_logprobs = std::max(generation.top_logprobs, alternatives);
  generation.score_prompt = true;
}

Json prompt_logprobs_json(std::span<const ScoredToken> scores, size_t alternatives,
                          TokenSpelling spell) {
  Json positions = Json::array({nullptr});  // nothing predicts the first token
  for (const ScoredToken& scored : scores) {
    Json& tokens = positions.emplace_back(Json::object());
    const auto add = [&](TokenId token, float logprob, int32_t rank) {
      tokens[std::to_string(token)] = {
          {"logprob", finite(logprob)}, {"rank", rank}, {"decoded_token", spell(token)}};
    };
    add(scored.token, scored.logprob, scored.rank);
    int32_t rank = 0;
    for (const auto& [token, logprob] : likeliest(scored, alternatives)) {
      add(token, logprob, ++rank);
    }
  }
  return positions;
}

}  // namespace tacit::openai
