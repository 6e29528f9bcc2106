#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "engine/generation.h"
#include "tokenizer/tokenizer.h"

namespace tacit::test {

// The ids below these stand for the bytes of the same value.
enum : TokenId { kBos = 256, kEos, kUser, kAssistant, kSpace, kHello, kWorld, kVocabularySize };

// SentencePiece with <s>, </s>, <|user|> and <|assistant|>. It puts <s> before a raw prompt, and
// spells text in bytes and kSpace. Only a model yields kHello (" Hello") and kWorld (" world").
Tokenizer make_tokenizer();

std::vector<TokenId> byte_tokens(std::string_view text);

// Recites a script. Token t has the logprob -t, and its alternatives are 'a', 'b' and so on.
// A prompt that has been seen before is cached, but for its last token.
class FakeGenerator final : public Generator {
 public:
  static constexpr int64_t kContext = 200;
  static constexpr TokenId kFail = -1;   // in a script: reports an error
  static constexpr TokenId kPause = -2;  // in a script: waits for resume() or cancel()

  // For the requests that follow. A reply that outlasts it ends as if at max_tokens.
  void set_script(std::vector<TokenId> script);

  // The queue is full when `count` requests are paused.
  void set_capacity(size_t count);

  // Before any call to metrics().
  void set_metrics(const EngineMetrics& metrics) { metrics_ = metrics; }

  void resume();
  void wait_until_paused(size_t count);
  std::vector<GenerationRequest> requests();

  std::vector<RequestId> submit_together(std::vector<Submission> submissions) override;
  void cancel(RequestId id) override;
  int64_t max_model_len() const override { return kContext; }
  int64_t vocabulary_size() const override { return kVocabularySize; }
  EngineMetrics metrics() const override { return metrics_; }
  PoolMap pool_map() const override { return {5, 2, {{2, 0}, {1, 1}, {0, 0}}}; }

 private:
  struct Recital {
    std::shared_ptr<GenerationListener> listener;
    std::vector<TokenId> script;
    size_t position = 0;
    int64_t generated = 0;
  };

  RequestId start(GenerationRequest request, std::shared_ptr<GenerationListener> listener);
  void play(RequestId id, Recital recital);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<TokenId> script_;
  EngineMetrics metrics_;
  size_t capacity_ = SIZE_MAX;
  std::vector<GenerationRequest> requests_;  // indexed by id
  std::map<RequestId, Recital> paused_;
};

}  // namespace tacit::test
