#include "engine/constraint.h"

#include <utility>
#include <vector>

#include "base/error.h"

namespace tacit {

struct Constraint::Rules {
  std::shared_ptr<const Grammar> grammar;
  std::optional<ReasoningSpan> reasoning;
  std::vector<TokenId> stop_tokens;
  std::shared_ptr<const TokenMask> while_reasoning;
};

bool Constraint::applies_to(const GenerationRequest& request) {
  return request.grammar || (request.reasoning && request.reasoning->budget);
}

Constraint::Constraint(const GenerationRequest& request) {
  Rules rules{request.grammar, request.reasoning, request.stop_tokens};
  if (rules.grammar) matcher_.emplace(rules.grammar);
  if (rules.reasoning) {
    phase_ = rules.reasoning->opening.empty() ? Phase::kReasoning : Phase::kUndecided;
  }
  if (rules.grammar && rules.reasoning) {
    thoughts_ = matcher_;
    TokenMask mask(matcher_->vocabulary(), /*allowed=*/true);
    for (const TokenId token : rules.stop_tokens) mask.forbid(token);
    mask.allow(rules.reasoning->end);
    rules.while_reasoning = std::make_shared<TokenMask>(std::move(mask));
  }
  rules_ = std::make_shared<Rules>(std::move(rules));
  update_mask();
  if (finished_) fail("the grammar allows only an empty reply, which needs a stop token");
}

std::span<const uint32_t> Constraint::allowed() const {
  return mask_ ? mask_->words() : std::span<const uint32_t>();
}

void Constraint::advance(TokenId token) {
  ++tokens_;
  if (phase_ == Phase::kUndecided) {
    advance_undecided(token);
  } else if (phase_ == Phase::kReasoning) {
    advance_reasoning(token);
  } else if (matcher_ && !matcher_->advance(token)) {
    fail("the grammar does not allow the token {}", token);
  }
  update_mask();
}

void Constraint::advance_undecided(TokenId token) {
  const std::vector<TokenId>& opening = rules_->reasoning->opening;
  if (token == opening.back()) {
    phase_ = Phase::kReasoning;
    tokens_ = 0;
    if (matcher_) matcher_.emplace(rules_->grammar);
    return;
  }
  if (token != opening[tokens_ - 1]) phase_ = Phase::kAnswer;
  may_be_answer_ = may_be_answer_ && (!matcher_ || matcher_->advance(token));
}

void Constraint::advance_reasoning(TokenId token) {
  if (token == rules_->reasoning->end) {
    phase_ = Phase::kAnswer;
    return;
  }
  if (token == rules_->reasoning->answer_opening && !std::exchange(answer_opened_, true)) {
    thoughts_ = matcher_;
  }
  if (thoughts_ && !thoughts_->advance(token)) thoughts_.reset();
}

std::optional<TokenId> Constraint::forced_token() const {
  if (phase_ != Phase::kReasoning) return std::nullopt;
  const ReasoningSpan& reasoning = *rules_->reasoning;
  if (!reasoning.budget || tokens_ < *reasoning.budget) return std::nullopt;
  const int64_t forced = tokens_ - *reasoning.budget;
  return forced < std::ssize(reasoning.closing) ? reasoning.closing[forced] : reasoning.end;
}

TokenMask Constraint::answer_mask() {
  TokenMask mask = *matcher_->allowed();
  for (const TokenId token : rules_->stop_tokens) {
    matcher_->complete() ? mask.allow(token) : mask.forbid(token);
  }
  return mask;
}

void Constraint::update_mask() {
  TokenMask mask;
  if (const std::optional<TokenId> token = forced_token()) {
    mask.allow(*token);
  } else if (!matcher_ || phase_ == Phase::kReasoning) {
    const bool may_stop = tokens_ > 0 && thoughts_ && thoughts_->complete();
    mask_ = may_stop ? nullptr : rules_->while_reasoning;
    return;
  } else if (phase_ == Phase::kUndecided) {
    if (may_be_answer_) mask = answer_mask();
    mask.allow(rules_->reasoning->opening[tokens_]);
    mask.allow(rules_->reasoning->opening.back());
  } else {
    mask = answer_mask();
    finished_ = mask.none();
    if (finished_ && !matcher_->complete()) {
      fail("the grammar needs text that only a stop token, or no token of this model, can spell");
    }
  }
  mask_ = std::make_shared<TokenMask>(std::move(mask));
}

}  // namespace tacit
