#include "chat/reply.h"

#include <algorithm>
#include <iterator>
#include <memory>
#include <utility>

#include "chat/parser/reply_parser.h"

namespace tacit {
namespace {

class ReplyListener final : public GenerationListener {
 public:
  ReplyListener(const Tokenizer& tokenizer, const ReplyRequest& request,
                std::function<void(Reply)> receive)
      : receive_(std::move(receive)),
        on_whole_(request.on_whole),
        stop_tokens_(request.generation.stop_tokens),
        parser_(request.parsing, tokenizer) {}

  void on_prompt_read(int64_t cached_tokens) override { cached_tokens_ = cached_tokens; }

  void on_prompt_scores(std::vector<ScoredToken> scores) override {
    prompt_scores_ = std::move(scores);
  }

  bool on_token(ScoredToken scored) override {
    const TokenId token = scored.token;
    Reply part;
    part.tokens.push_back({.scored = std::move(scored), .offset = parser_.characters()});
    if (std::ranges::find(stop_tokens_, token) == stop_tokens_.end()) {
      part.reasoning_tokens = parser_.in_reasoning() ? 1 : 0;
      part.segments = parser_.push(token);
    }
    send(std::move(part));
    return !parser_.written().stopped();
  }

  void on_finish(FinishReason reason) override {
    if (reason == FinishReason::kCancelled) return on_error("the request was cancelled");
    const SegmentWriter& written = parser_.written();
    const bool out_of_tokens = reason == FinishReason::kLength;
    Reply part{.segments = parser_.finish(out_of_tokens)};
    part.stop_string = written.stop_string();
    // Clients take any other ending as leave to run the calls.
    if ((out_of_tokens && !written.stopped()) || written.has_unended_call()) {
      part.end = ReplyEnd::kLength;
    } else {
      part.end = written.calls() > 0 ? ReplyEnd::kCalls : ReplyEnd::kStop;
    }
    send(std::move(part));
  }

  void on_error(std::string_view message) override {
    send({.end = ReplyEnd::kFailure, .failure = std::string(message)});
  }

 private:
  void send(Reply part) {
    part.cached_tokens = std::exchange(cached_tokens_, 0);
    part.prompt_scores = std::exchange(prompt_scores_, {});
    if (on_whole_) {
      whole_.append(part);
      if (part.end) on_whole_(whole_);
    }
    receive_(std::move(part));
  }

  std::function<void(Reply)> receive_;
  std::function<void(const Reply&)> on_whole_;
  std::vector<TokenId> stop_tokens_;
  ReplyParser parser_;
  int64_t cached_tokens_ = 0;
  std::vector<ScoredToken> prompt_scores_;
  Reply whole_;
};

}  // namespace

void Reply::append(Reply part) {
  cached_tokens += part.cached_tokens;
  std::ranges::move(part.prompt_scores, std::back_inserter(prompt_scores));
  std::ranges::move(part.tokens, std::back_inserter(tokens));
  reasoning_tokens += part.reasoning_tokens;
  for (Segment& segment : part.segments) append_segment(segments, std::move(segment));
  end = part.end;
  stop_string = std::move(part.stop_string);
  failure = std::move(part.failure);
}

std::string Reply::text(Segment::Kind kind) const {
  std::string joined;
  for (const Segment& segment : segments) {
    if (segment.kind == kind) joined += segment.text;
  }
  return joined;
}

Message Reply::to_message() const {
  Message message{.role = Role::kAssistant, .content = text()};
  if (std::string reasoning = text(Segment::Kind::kReasoning); !reasoning.empty()) {
    message.reasoning = std::move(reasoning);
  }
  for (const Segment& segment : segments) {
    if (segment.kind != Segment::Kind::kCall) continue;
    message.tool_calls.push_back(
        {.id = segment.id, .name = segment.name, .arguments = segment.text});
  }
  return message;
}

Submission make_submission(ReplyRequest request, const Tokenizer& tokenizer,
                           std::function<void(Reply)> receive) {
  auto listener = std::make_shared<ReplyListener>(tokenizer, request, std::move(receive));
  return {std::move(request.generation), std::move(listener)};
}

}  // namespace tacit
