#include "chat/reply.h"

#include <algorithm>
#include <iterator>
#include <memory>
#include <utility>

#include "chat/stop_strings.h"
#include "chat/utf8_decoder.h"

namespace tacit {
namespace {

class ReplyListener final : public GenerationListener {
 public:
  ReplyListener(const Tokenizer& tokenizer, const ReplyRequest& request,
                std::function<void(Reply)> receive)
      : tokenizer_(tokenizer),
        receive_(std::move(receive)),
        stop_tokens_(request.generation.stop_tokens),
        stop_strings_(request.stop_strings),
        skip_control_tokens_(request.skip_control_tokens),
        at_start_of_text_(request.starts_text) {}

  void on_prompt_read(int64_t cached_tokens) override { cached_tokens_ = cached_tokens; }

  void on_prompt_scores(std::vector<ScoredToken> scores) override {
    prompt_scores_ = std::move(scores);
  }

  bool on_token(ScoredToken scored) override {
    const TokenId token = scored.token;
    Reply part;
    part.tokens.push_back({.scored = std::move(scored), .offset = decoder_.characters()});
    part.text = stop_strings_.push(decoder_.push(bytes_of(token)));
    send(std::move(part));
    return !stop_strings_.matched();
  }

  void on_finish(FinishReason reason) override {
    if (reason == FinishReason::kCancelled) return on_error("the request was cancelled");
    Reply part{.text = stop_strings_.push(decoder_.finish())};
    part.text += stop_strings_.finish();
    const bool cut_short = reason == FinishReason::kLength && !stop_strings_.matched();
    part.end = cut_short ? ReplyEnd::kLength : ReplyEnd::kStop;
    send(std::move(part));
  }

  void on_error(std::string_view message) override {
    send({.end = ReplyEnd::kFailure, .failure = std::string(message)});
  }

 private:
  std::string bytes_of(TokenId token) {
    if (std::ranges::find(stop_tokens_, token) != stop_tokens_.end()) return {};
    if (skip_control_tokens_ && tokenizer_.is_control(token)) return {};
    if (std::exchange(at_start_of_text_, false)) return tokenizer_.decode({&token, 1});
    return std::string(tokenizer_.piece(token));
  }

  void send(Reply part) {
    part.cached_tokens = std::exchange(cached_tokens_, 0);
    part.prompt_scores = std::exchange(prompt_scores_, {});
    receive_(std::move(part));
  }

  const Tokenizer& tokenizer_;
  std::function<void(Reply)> receive_;
  std::vector<TokenId> stop_tokens_;
  StopStrings stop_strings_;
  Utf8Decoder decoder_;
  int64_t cached_tokens_ = 0;
  std::vector<ScoredToken> prompt_scores_;
  bool skip_control_tokens_;
  bool at_start_of_text_;
};

}  // namespace

void Reply::append(Reply part) {
  cached_tokens += part.cached_tokens;
  std::ranges::move(part.prompt_scores, std::back_inserter(prompt_scores));
  std::ranges::move(part.tokens, std::back_inserter(tokens));
  text += part.text;
  end = part.end;
  failure = std::move(part.failure);
}

Submission make_submission(ReplyRequest request, const Tokenizer& tokenizer,
                           std::function<void(Reply)> receive) {
  auto listener = std::make_shared<ReplyListener>(tokenizer, request, std::move(receive));
  return {std::move(request.generation), std::move(listener)};
}

}  // namespace tacit
