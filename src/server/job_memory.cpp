#include "server/job_memory.h"

#include <span>

namespace tacit::job_memory {
namespace {

// A vector that grows has up to twice the room that it uses.
constexpr int64_t kSlack = 2;

constexpr int64_t kChoiceBytes = 4096;
constexpr int64_t kStopStringByteBytes = 8;  // with the table that searches for it
constexpr int64_t kTokenBytes = 96;          // its record and its text, without alternatives

// Of one logprob. That of a reply's token lists the token's bytes too, as numbers.
constexpr int64_t kPromptTreeBytes = 192;
constexpr int64_t kReplyTreeBytes = 512;
constexpr int64_t kTextBytes = 24;

int64_t scored_token_bytes(int64_t alternatives) {
  return kTokenBytes + alternatives * int64_t{sizeof(TokenLogprob)};
}

}  // namespace

int64_t of_choice(const ReplyRequest& choice) {
  const GenerationRequest& request = choice.generation;
  const size_t tokens = request.prompt.size() + request.stop_tokens.size();
  int64_t bytes = kChoiceBytes + kSlack * tokens * sizeof(TokenId) +
                  std::span(request.sampling.logit_bias).size_bytes();
  for (const std::string& stop : choice.parsing.stop_strings) {
    bytes += kStopStringByteBytes * std::ssize(stop);
  }
  return bytes;
}

PromptScores of_prompt_scores(const GenerationRequest& request) {
  if (!request.score_prompt) return {};
  const int64_t tokens = std::ssize(request.prompt);
  const int64_t alternatives = request.top_logprobs.value_or(0);
  const int64_t logprobs = tokens * (alternatives + 1);
  return {.numbers = tokens * scored_token_bytes(alternatives),
          .tree = logprobs * kPromptTreeBytes,
          .text = logprobs * kTextBytes};
}

int64_t of_tokens(const Reply& part) {
  int64_t bytes = 0;
  for (const ReplyToken& token : part.tokens) {
    bytes += scored_token_bytes(std::ssize(token.scored.top));
  }
  return bytes;
}

int64_t of_tree(const Reply& reply) {
  int64_t bytes = 0;
  for (const ScoredToken& scored : reply.prompt_scores) {
    bytes += kPromptTreeBytes * (std::ssize(scored.top) + 1);
  }
  for (const ReplyToken& token : reply.tokens) {
    bytes += kReplyTreeBytes * (std::ssize(token.scored.top) + 1);
  }
  return bytes;
}

}  // namespace tacit::job_memory
