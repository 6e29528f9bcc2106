#pragma once

#include <cstdint>
#include <memory>

#include "base/token.h"
#include "grammar/token_mask.h"

namespace tacit {

class Grammar;

// How far a reply has come through a grammar. A copy costs two shared pointers and goes its own
// way, so a branch of drafts is a copy, and rolling back is an assignment. Matchers of one grammar
// may be on different threads.
//
// allowed() and advance() do bounded work. They throw an Error, and leave the matcher where it was,
// if the grammar is too ambiguous for that.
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

  std::shared_ptr<const Grammar> grammar_;
  std::shared_ptr<Memo> memo_;
  int32_t state_;  // in memo_
  bool complete_;
  int64_t steps_left_;
};

}  // namespace tacit
