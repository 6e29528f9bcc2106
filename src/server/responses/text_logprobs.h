#pragma once

#include <cstddef>
#include <deque>
#include <string>
#include <string_view>

#include "chat/json.h"
#include "chat/reply.h"
#include "tokenizer/tokenizer.h"

namespace tacit::responses {

// Finds the tokens that spell each piece of a reply's text, among those of its markup and calls.
class TextLogprobs {
 public:
  explicit TextLogprobs(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  void add(const Reply& part);

  // The logprobs of the tokens that begin within `text`, or that lead into it.
  Json take(std::string_view text);

 private:
  struct Placed {
    ScoredToken scored;
    size_t begin = 0;  // in bytes_
    size_t end = 0;
  };

  const Tokenizer& tokenizer_;
  std::string bytes_;  // of all tokens after the reasoning
  size_t taken_ = 0;
  std::deque<Placed> waiting_;
};

}  // namespace tacit::responses
