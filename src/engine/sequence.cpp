#include "engine/sequence.h"

#include <algorithm>
#include <utility>

namespace tacit {

Sequence::Sequence(RequestId request_id, GenerationRequest generation)
    : id(request_id),
      request(std::move(generation)),
      tokens(std::exchange(request.prompt, {})),
      prompt_size(std::ssize(tokens)) {
  if (Constraint::applies_to(request)) constraint.emplace(request);
  if (request.score_prompt) prompt_scores = std::make_shared<std::vector<ScoredToken>>();
}

void Sequence::share_scores_with(const Sequence& other) {
  if (prompt_scores && other.prompt_scores && request.top_logprobs == other.request.top_logprobs &&
      request.scope == other.request.scope && tokens == other.tokens) {
    prompt_scores = other.prompt_scores;
  }
}

// A step that only regains what was lost earns one more, so at most half of its steps are wasted.
void Sequence::count_safe_step() {
  if (safe_steps > 0) safe_steps += table.size + rows <= furthest ? 1 : -1;
}

// Logits are not cached, so a row that needs them has to run.
std::span<const TokenId> Sequence::reusable() const {
  int64_t size = prompt_scores ? std::ssize(*prompt_scores) : std::ssize(tokens) - 1;
  if (!cached_tokens) size = std::min(size, request.max_cached_tokens.value_or(size));
  return std::span(tokens).first(size);
}

// Scores that were taken before a preemption are kept, so their rows need no logits again.
std::optional<OutputTask> Sequence::task_at(int64_t position) const {
  const int64_t next = position + 1;
  const bool scores = prompt_scores && next < prompt_size && next > std::ssize(*prompt_scores);
  const bool samples = next == std::ssize(tokens) && reply_room() > 0;
  if (!scores && !samples) return std::nullopt;
  return OutputTask{
      .history = std::span(tokens).first(next),
      .prompt_size = prompt_size,
      .sampling = &request.sampling,
      .top_logprobs = request.top_logprobs,
      .known_token = scores ? std::optional(tokens[next]) : std::nullopt,
      .allowed = samples && constraint ? constraint->allowed() : std::span<const uint32_t>(),
      .withheld = next - prompt_size < request.min_tokens ? request.stop_tokens
                                                          : std::span<const TokenId>()};
}

bool Sequence::always_plain() const {
  return !constraint && !prompt_scores && request.min_tokens == 0 &&
         OutputTask{.sampling = &request.sampling, .top_logprobs = request.top_logprobs}.plain();
}

RequestUpdate Sequence::advance(int64_t end, std::span<std::optional<ScoredToken>> outputs) {
  RequestUpdate update{.id = id};
  const bool caught_up = end == std::ssize(tokens);
  if (caught_up && reply_room() > 0) {
    update.token = std::move(outputs.back());
    outputs = outputs.first(outputs.size() - 1);
  }
  for (auto& score : outputs) prompt_scores->push_back(std::move(*score));
  if (!caught_up) return update;

  if (!prompt_read()) update.cached_tokens = cached_tokens;
  update.prompt_scores = std::exchange(prompt_scores, nullptr);
  if (update.token) tokens.push_back(update.token->token);
  if (update.token && std::ranges::count(request.stop_tokens, update.token->token) > 0) {
    update.finish = FinishReason::kStopToken;
  } else if (reply_room() == 0) {
    update.finish = FinishReason::kLength;
  } else if (constraint) {
    try {
      constraint->advance(tokens.back());
      if (constraint->finished()) update.finish = FinishReason::kStopped;
    } catch (const Error& error) {
      update.error = error.what();
    }
  }
  return update;
}

}  // namespace tacit
