#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "base/function_ref.h"
#include "chat/json.h"
#include "engine/generation.h"
#include "server/field.h"
#include "tokenizer/tokenizer.h"

// The shapes in which logprobs are asked for and given. `alternatives` is how many are shown.
namespace tacit::openai {

using TokenSpelling = FunctionRef<std::string(TokenId)>;

// JSON has no infinity.
inline float finite(float logprob) {
  return logprob > -9999 ? logprob : -9999;
}

std::span<const TokenLogprob> likeliest(const ScoredToken& scored, size_t alternatives);

// A token of the reply, for Chat Completions and Responses.
Json logprob_entry(const ScoredToken& scored, size_t alternatives, const Tokenizer& tokenizer,
                   TokenSpelling spell);

// vLLM's prompt_logprobs: how many alternatives each token of the prompt gets.
std::optional<int> read_prompt_logprobs(const Field& body);
void ask_for_prompt_logprobs(std::optional<int> alternatives, GenerationRequest& generation);
Json prompt_logprobs_json(std::span<const ScoredToken> scores, size_t alternatives,
                          TokenSpelling spell);

}  // namespace tacit::openai
