#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <future>
#include <string>

#include "engine/generation.h"

namespace tacit::test {

// Read its fields after wait().
struct Recorder : GenerationListener {
  void on_prompt_read(int64_t cached) override {
    EXPECT_TRUE(!cached_tokens && reply.empty());
    cached_tokens = cached;
  }
  void on_prompt_scores(std::vector<ScoredToken> all) override { scores = std::move(all); }
  bool on_token(ScoredToken token) override {
    reply.push_back(token.token);
    scored_reply.push_back(std::move(token));
    return !go_on || go_on(reply.size());
  }
  void on_finish(FinishReason reason) override {
    finish = reason;
    ended.set_value();
  }
  void on_error(std::string_view message) override {
    error = message;
    ended.set_value();
  }
  const Recorder& wait() {
    has_ended.wait();
    return *this;
  }

  std::function<bool(size_t)> go_on;
  std::optional<int64_t> cached_tokens;
  std::vector<ScoredToken> scores;
  std::vector<TokenId> reply;
  std::vector<ScoredToken> scored_reply;
  std::optional<FinishReason> finish;
  std::string error;
  std::promise<void> ended;
  std::future<void> has_ended = ended.get_future();
};

inline std::vector<std::shared_ptr<Recorder>> record(
    Generator& generator, const std::vector<GenerationRequest>& requests) {
  std::vector<std::shared_ptr<Recorder>> recorders;
  std::vector<Submission> submissions;
  for (const GenerationRequest& request : requests) {
    recorders.push_back(std::make_shared<Recorder>());
    submissions.push_back({request, recorders.back()});
  }
  generator.submit_together(std::move(submissions));
  return recorders;
}

}  // namespace tacit::test
