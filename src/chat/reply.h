#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "chat/conversation.h"
#include "chat/parser/options.h"
#include "chat/segment.h"
#include "engine/generation.h"
#include "tokenizer/tokenizer.h"

namespace tacit {

struct ReplyToken {
  ScoredToken scored;
  int64_t offset = 0;  // how many characters of the reply come before it
};

// kLength is also the end of a reply with a call that is not whole.
enum class ReplyEnd { kStop, kCalls, kLength, kFailure };

// A reply, or a part of one. A reply arrives as one part per token and a last part that has `end`;
// appended in order, they make the whole.
struct Reply {
  void append(Reply part);

  // The segments of that kind, joined. Stop strings and stop tokens are not among them.
  std::string text(Segment::Kind kind = Segment::Kind::kText) const;

  // A whole reply, as it joins the conversation.
  Message to_message() const;

  int64_t cached_tokens = 0;               // of the prompt; in the first part
  std::vector<ScoredToken> prompt_scores;  // in the first part, if they were asked for
  std::vector<ReplyToken> tokens;          // those that ended the reply included
  int64_t reasoning_tokens = 0;            // how many of them
  std::vector<Segment> segments;
  std::optional<ReplyEnd> end;
  std::optional<std::string> stop_string;  // the one that ended it
  std::string failure;                     // the cause of ReplyEnd::kFailure
};

struct ReplyRequest {
  GenerationRequest generation;
  ParserOptions parsing;
  // If set, gets the whole reply just before its last part is sent, on the engine's thread.
  std::function<void(const Reply&)> on_whole;
};

// What to submit to a Generator so that the parts of the reply reach `receive`. That is called on
// the engine's thread, so it must be quick.
Submission make_submission(ReplyRequest request, const Tokenizer& tokenizer,
                           std::function<void(Reply)> receive);

}  // namespace tacit
