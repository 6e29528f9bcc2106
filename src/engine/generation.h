#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "base/token.h"

namespace tacit {

// The fields have vLLM's meanings.
struct SamplingParams {
  float temperature = 1;  // 0 is greedy
  int64_t top_k = 0;      // 0 keeps every token
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;  // over the prompt and the reply
  float presence_penalty = 0;    // over the reply
  float frequency_penalty = 0;   // over the reply
  std::vector<std::pair<TokenId, float>> logit_bias;
  std::optional<uint64_t> seed;
};

struct GenerationRequest {
  std::vector<TokenId> prompt;
  SamplingParams sampling;
  int64_t max_tokens = 0;  // shortened to what the context has room for; 0 only reads the prompt
  std::vector<TokenId> stop_tokens;
  std::optional<int> top_logprobs;  // if set, tokens come with logprobs and this many alternatives
  bool score_prompt = false;        // also give logprobs for the prompt; needs top_logprobs
};

struct TokenLogprob {
  TokenId token = 0;
  float logprob = 0;
};

// Logprobs are the model's own: before temperature, penalties and bias.
struct ScoredToken {
  TokenId token = 0;
  float logprob = 0;              // 0 unless logprobs were asked for
  std::vector<TokenLogprob> top;  // most likely first
};

enum class FinishReason {
  kStopToken,  // the last token passed to on_token() is one of stop_tokens
  kStopped,    // on_token() returned false
  kLength,
  kCancelled,
};

// Receives one request's results. The calls come from the engine's thread, between steps, so they
// must be quick. The last call is exactly one of on_finish() and on_error().
class GenerationListener {
 public:
  virtual ~GenerationListener() = default;

  // With score_prompt: once, before any token, for each prompt token after the first.
  virtual void on_prompt_scores(std::vector<ScoredToken> scores) = 0;

  // Returns whether to go on.
  virtual bool on_token(ScoredToken token) = 0;

  virtual void on_finish(FinishReason reason) = 0;
  virtual void on_error(std::string_view message) = 0;
};

using RequestId = uint64_t;

// What the layers above see of the engine. Safe to call from any thread.
class Generator {
 public:
  virtual ~Generator() = default;

  // Throws an Error, and tells the listener nothing, if the request can never be served.
  virtual RequestId submit(GenerationRequest request,
                           std::shared_ptr<GenerationListener> listener) = 0;

  // Does nothing if the request has ended.
  virtual void cancel(RequestId id) = 0;

  // The most tokens that a prompt and its reply can have together.
  virtual int64_t max_model_len() const = 0;

  // Valid token ids are below this.
  virtual int64_t vocabulary_size() const = 0;
};

}  // namespace tacit
