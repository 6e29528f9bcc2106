#include "chat/fakes.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace tacit::test {
namespace {

ScoredToken score(TokenId token, const GenerationRequest& request) {
  if (!request.top_logprobs) return {.token = token};
  ScoredToken scored{.token = token, .logprob = static_cast<float>(-token)};
  for (TokenId other = 'a'; other < 'a' + *request.top_logprobs; ++other) {
    scored.top.push_back({other, static_cast<float>(-other)});
  }
  return scored;
}

}  // namespace

Tokenizer make_tokenizer() {
  Vocabulary vocabulary{.source = "test", .kind = TokenizerKind::kSentencePiece};
  const auto add = [&](std::string spelling, TokenType type) {
    vocabulary.tokens.push_back(std::move(spelling));
    vocabulary.types.push_back(type);
    vocabulary.scores.push_back(0);
  };
  for (int byte = 0; byte < 256; ++byte) add(fmt::format("<0x{:02X}>", byte), TokenType::kByte);
  for (const char* name : {"<s>", "</s>", "<|user|>", "<|assistant|>"}) {
    add(name, TokenType::kControl);
  }
  for (const char* word : {"▁", "▁Hello", "▁world"}) add(word, TokenType::kNormal);
  vocabulary.space_prefix = SpacePrefix::kTextIfMissing;
  vocabulary.prompt_prefix = {kBos};
  return Tokenizer(std::move(vocabulary));
}

std::vector<TokenId> byte_tokens(std::string_view text) {
  std::vector<TokenId> tokens;
  for (const char byte : text) tokens.push_back(static_cast<uint8_t>(byte));
  return tokens;
}

void FakeGenerator::set_script(std::vector<TokenId> script) {
  const std::lock_guard lock(mutex_);
  script_ = std::move(script);
}

void FakeGenerator::set_capacity(size_t count) {
  const std::lock_guard lock(mutex_);
  capacity_ = count;
}

void FakeGenerator::resume() {
  const std::lock_guard lock(mutex_);
  for (auto& [id, recital] : std::exchange(paused_, {})) play(id, std::move(recital));
}

void FakeGenerator::wait_until_paused(size_t count) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return paused_.size() == count; });
}

std::vector<GenerationRequest> FakeGenerator::requests() {
  const std::lock_guard lock(mutex_);
  return requests_;
}

std::vector<RequestId> FakeGenerator::submit_together(std::vector<Submission> submissions) {
  const std::lock_guard lock(mutex_);
  if (paused_.size() + submissions.size() > capacity_) throw QueueFull("the queue is full");
  std::vector<RequestId> ids;
  ids.reserve(submissions.size());
  for (auto& [request, listener] : submissions) {
    ids.push_back(start(std::move(request), std::move(listener)));
  }
  return ids;
}

RequestId FakeGenerator::start(GenerationRequest request,
                               std::shared_ptr<GenerationListener> listener) {
  const bool seen = std::ranges::count(requests_, request.prompt, &GenerationRequest::prompt) > 0;
  listener->on_prompt_read(seen ? std::ssize(request.prompt) - 1 : 0);
  if (request.score_prompt) {
    std::vector<ScoredToken> scores;
    for (const TokenId token : std::span(request.prompt).subspan(1)) {
      scores.push_back(score(token, request));
    }
    listener->on_prompt_scores(std::move(scores));
  }
  requests_.push_back(std::move(request));
  play(requests_.size() - 1, {.listener = std::move(listener), .script = script_});
  return requests_.size() - 1;
}

void FakeGenerator::cancel(RequestId id) {
  const std::lock_guard lock(mutex_);
  if (const auto node = paused_.extract(id)) {
    node.mapped().listener->on_finish(FinishReason::kCancelled);
    changed_.notify_all();
  }
}

void FakeGenerator::play(RequestId id, Recital recital) {
  const GenerationRequest& request = requests_[id];
  GenerationListener& listener = *recital.listener;
  while (recital.position < recital.script.size() && recital.generated < request.max_tokens) {
    const TokenId token = recital.script[recital.position++];
    if (token == kFail) return listener.on_error("the logits are not finite");
    if (token == kPause) {
      paused_.emplace(id, std::move(recital));
      return changed_.notify_all();
    }
    ++recital.generated;
    if (!listener.on_token(score(token, request)))
      return listener.on_finish(FinishReason::kStopped);
    if (std::ranges::count(request.stop_tokens, token) > 0) {
      return listener.on_finish(FinishReason::kStopToken);
    }
  }
  listener.on_finish(FinishReason::kLength);
}

}  // namespace tacit::test
