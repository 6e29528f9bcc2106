#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "engine/generation.h"
#include "grammar/matcher.h"
#include "grammar/token_mask.h"

namespace tacit {

// Which tokens a reply may have next, by its request's grammar and reasoning budget. It is cheap to
// copy, and a copy goes its own way.
class Constraint {
 public:
  // Whether the request needs one.
  static bool applies_to(const GenerationRequest& request);

  // Throws an Error if the reply has no way to begin.
  explicit Constraint(const GenerationRequest& request);

  // For OutputTask::allowed. Valid until the next advance().
  std::span<const uint32_t> allowed() const;

  // Takes an allowed token that does not end the reply. Throws an Error if the reply cannot go on.
  void advance(TokenId token);

  // The grammar is satisfied, and not even a stop token can follow.
  bool finished() const { return finished_; }

 private:
  enum class Phase : uint8_t {
    kUndecided,  // the tokens so far may be the start of the reasoning's opening, or of the answer
    kReasoning,
    kAnswer,
  };
  struct Rules;

  void advance_undecided(TokenId token);
  void advance_reasoning(TokenId token);
  void update_mask();
  std::optional<TokenId> forced_token() const;
  TokenMask answer_mask();

  std::shared_ptr<const Rules> rules_;
  Phase phase_ = Phase::kAnswer;
  int64_t tokens_ = 0;  // in this phase
  std::optional<Matcher> matcher_;
  std::optional<Matcher> thoughts_;        // reads the reasoning, for as long as that fits
  bool answer_opened_ = false;             // within the reasoning
  bool may_be_answer_ = true;              // while undecided
  std::shared_ptr<const TokenMask> mask_;  // null if every token is allowed
  bool finished_ = false;
};

}  // namespace tacit
