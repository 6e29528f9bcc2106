#pragma once

#include <cstdint>
#include <memory>

#include "base/token.h"
#include "grammar/token_mask.h"

namespace tacit {

class Grammar;
namespace grammar {
class DistinctItems;
}

// How far a reply has come through a grammar. A copy costs three shared pointers and goes its own
// way, so a branch of drafts is a copy, and rolling back is an assignment. Matchers of one grammar
// may be on different threads.
//
// allowed() and advance() do bounded work, and never fail. Where a grammar is too ambiguous for
// that, they allow fewer of the valid texts.
class Matcher {
 public:
  // At the start, where the first mask is ready.
  explicit Matcher(std::shared_ptr<const Grammar> grammar);

  // The tokens after which the reply can still be completed.
  std::shared_ptr<const TokenMask> allowed();

  // Returns false, and stays where it is, if the token is not allowed.
  bool advance(TokenId token);

  // Whether the reply may end here.
  bool complete() const { return complete_; }

  // The size of the grammar's tokenizer.
  int64_t vocabulary() const;

 private:
  friend class Grammar;
  struct Memo;

  // These need the grammar's lock.
  std::shared_ptr<const TokenMask> grammatical();
  std::shared_ptr<const TokenMask> find_allowed();
  void leave_full_memo();

  std::shared_ptr<const Grammar> grammar_;
  std::shared_ptr<Memo> memo_;
  std::shared_ptr<const grammar::DistinctItems> distinct_;  // null outside a set
  int32_t state_;                                           // in memo_
  bool complete_;
  int64_t steps_left_;
};

}  // namespace tacit
