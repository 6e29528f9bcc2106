#include "engine/validation.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "base/error.h"
#include "engine/constraint.h"

namespace tacit {
namespace {

template <class Number>
void require(bool holds, std::string_view field, std::string_view rule, Number value) {
  if (!holds) fail("{} must be {}, but is {}", field, rule, value);
}

void validate_token(TokenId token, std::string_view field, int64_t vocabulary) {
  if (token < 0 || token >= vocabulary) {
    fail("{} has the token id {}, but this model's ids are 0 to {}", field, token, vocabulary - 1);
  }
}

// Each condition is false for NaN.
void validate_sampling(const SamplingParams& params, int64_t vocabulary) {
  require(std::isfinite(params.temperature) && params.temperature >= 0, "temperature",
          "finite and at least 0", params.temperature);
  require(params.top_k >= -1, "top_k", "positive, or 0 or -1 to keep every token", params.top_k);
  require(params.top_p > 0 && params.top_p <= 1, "top_p", "above 0 and at most 1", params.top_p);
  require(params.min_p >= 0 && params.min_p <= 1, "min_p", "from 0 to 1", params.min_p);
  require(std::isfinite(params.repetition_penalty) && params.repetition_penalty > 0,
          "repetition_penalty", "finite and above 0", params.repetition_penalty);
  require(std::abs(params.presence_penalty) <= 2, "presence_penalty", "from -2 to 2",
          params.presence_penalty);
  require(std::abs(params.frequency_penalty) <= 2, "frequency_penalty", "from -2 to 2",
          params.frequency_penalty);
  for (const auto& [token, bias] : params.logit_bias) {
    validate_token(token, "logit_bias", vocabulary);
    require(std::isfinite(bias), "each value of logit_bias", "finite", bias);
  }
  if (params.allowed_tokens) {
    for (const TokenId token : *params.allowed_tokens) {
      validate_token(token, "allowed_token_ids", vocabulary);
    }
  }
  if (params.bad_words && std::ranges::any_of(*params.bad_words, &std::vector<TokenId>::empty)) {
    fail("bad_words has an empty word");
  }
}

void validate_constraint(const GenerationRequest& request, int64_t vocabulary) {
  if (const std::optional<ReasoningSpan>& reasoning = request.reasoning) {
    require(reasoning->budget.value_or(0) >= 0, "the reasoning's budget", "at least 0",
            reasoning->budget.value_or(0));
    for (const auto& tokens : {reasoning->opening, reasoning->closing, {reasoning->end}}) {
      for (const TokenId token : tokens) validate_token(token, "the reasoning", vocabulary);
    }
  }
  if (request.grammar && Matcher(request.grammar).vocabulary() > vocabulary) {
    fail("the grammar was compiled for a larger vocabulary than this model's");
  }
  // So that it throws here if it is going to, and not on the engine's thread.
  if (Constraint::applies_to(request)) static_cast<void>(Constraint(request));
}

}  // namespace

void validate(const GenerationRequest& request, int64_t max_model_len, int64_t vocabulary) {
  if (request.prompt.empty()) fail("prompt is empty: it needs at least one token");
  if (std::ssize(request.prompt) > max_model_len) {
    // Coding agents look for these words, and compact the conversation when they find them.
    fail("prompt is too long: {} tokens > {} maximum", request.prompt.size(), max_model_len);
  }
  for (const TokenId token : request.prompt) validate_token(token, "prompt", vocabulary);
  for (const TokenId token : request.stop_tokens) {
    validate_token(token, "stop_token_ids", vocabulary);
  }
  require(request.max_tokens >= 0, "max_tokens", "at least 0", request.max_tokens);
  if (request.top_logprobs) {
    require(*request.top_logprobs >= 0, "top_logprobs", "at least 0", *request.top_logprobs);
  } else if (request.score_prompt) {
    fail("scoring the prompt needs top_logprobs");
  }
  validate_sampling(request.sampling, vocabulary);
  validate_constraint(request, vocabulary);
}

}  // namespace tacit
