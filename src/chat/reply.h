#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/generation.h"
#include "tokenizer/tokenizer.h"

namespace tacit {

struct ReplyRequest {
  GenerationRequest generation;
  std::vector<std::string> stop_strings;
  bool skip_control_tokens = true;
  // Whether the reply is a text of its own, rather than the rest of the prompt's. It then loses the
  // space that SentencePiece puts before a text.
  bool starts_text = false;
};

struct ReplyToken {
  ScoredToken scored;
  int64_t offset = 0;  // how many characters of the reply come before it
};

enum class ReplyEnd { kStop, kLength, kFailure };

// A reply, or a part of one. A reply arrives as one part per token and a last part that has `end`;
// appended in order, they make the whole.
struct Reply {
  void append(Reply part);

  int64_t cached_tokens = 0;               // of the prompt; in the first part
  std::vector<ScoredToken> prompt_scores;  // in the first part, if they were asked for
  std::vector<ReplyToken> tokens;          // those that ended the reply included
  std::string text;                        // valid UTF-8, without stop strings or stop tokens
  std::optional<ReplyEnd> end;
  std::string failure;  // the cause of ReplyEnd::kFailure
};

// What to submit to a Generator so that the parts of the reply reach `receive`. That is called on
// the engine's thread, so it must be quick.
Submission make_submission(ReplyRequest request, const Tokenizer& tokenizer,
                           std::function<void(Reply)> receive);

}  // namespace tacit
