#include "server/responses/text_logprobs.h"

#include <nlohmann/json.hpp>

#include <span>

#include "chat/utf8_decoder.h"
#include "server/openai/logprobs.h"

namespace tacit::responses {

void TextLogprobs::add(const Reply& part) {
  for (const ReplyToken& token : std::span(part.tokens).subspan(part.reasoning_tokens)) {
    const size_t begin = bytes_.size();
    bytes_ += tokenizer_.piece(token.scored.token);
    waiting_.push_back({token.scored, begin, bytes_.size()});
  }
}

Json TextLogprobs::take(std::string_view text) {
  // Text that was mended, or lost a control token, is not found. It gets all that has come.
  const size_t found = bytes_.find(text, taken_);
  const size_t begin = found == std::string::npos ? taken_ : found;
  taken_ = found == std::string::npos ? bytes_.size() : found + text.size();
  const auto spell = [&](TokenId token) { return to_valid_utf8(tokenizer_.piece(token)); };
  Json entries = Json::array();
  for (; !waiting_.empty() && waiting_.front().begin < taken_; waiting_.pop_front()) {
    const ScoredToken& scored = waiting_.front().scored;
    if (waiting_.front().end <= begin) continue;
    entries.push_back(openai::logprob_entry(scored, scored.top.size(), tokenizer_, spell));
  }
  return entries;
}

}  // namespace tacit::responses
