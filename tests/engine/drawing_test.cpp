// The engine on a back end that draws tokens.

#include <gmock/gmock.h>

#include <numeric>

#include "checkpoint/checkpoint.h"
#include "engine/drawing_backend.h"
#include "engine/engine.h"
#include "engine/model_executor.h"
#include "engine/recorder.h"
#include "support/files.h"

namespace tacit::test {
namespace {

using Replies = std::vector<std::vector<TokenId>>;

class Drawing : public ::testing::Test {
 protected:
  std::unique_ptr<Engine> start(int64_t pages = 32) {
    auto owned = std::make_unique<DrawingBackend>();
    backend = owned.get();
    auto runner = std::make_unique<ModelRunner>(checkpoint, std::move(owned), StepLimits{32, 8});
    runner->load(pages);
    return std::make_unique<Engine>(std::make_unique<ModelExecutor>(std::move(runner), vocabulary),
                                    EngineLimits{{pages, 8, 32, 8}, 64, vocabulary});
  }

  static Replies replies(Engine& engine, const std::vector<GenerationRequest>& requests) {
    Replies all;
    for (const auto& recorder : record(engine, requests)) {
      EXPECT_EQ(recorder->wait().error, "");
      all.push_back(recorder->reply);
    }
    return all;
  }

  static GenerationRequest request(TokenId first, SamplingParams sampling, int64_t tokens = 30) {
    sampling.seed = first;
    return {.prompt = {first, 7, 9}, .sampling = std::move(sampling), .max_tokens = tokens};
  }

  const Checkpoint checkpoint = Checkpoint::open(data_path("models/glm5-tiny/split"));
  const int64_t vocabulary = checkpoint.config().vocabulary;
  DrawingBackend* backend = nullptr;
};

TEST_F(Drawing, GreedyTokensAreTheHostsAndNoLogitsAreRead) {
  const auto engine = start();
  GenerationRequest greedy = request(1, {.temperature = 0});
  const Replies drawn = replies(*engine, {greedy});
  EXPECT_EQ(backend->bytes_read, 0);
  EXPECT_EQ(backend->rows_gathered, 0);
  EXPECT_EQ(engine->metrics().overlapped_steps, 29);
  // The first layer of experts has taken the prompt, and every token of the reply but the last.
  const ExpertLoad load = *engine->metrics().expert_load;
  EXPECT_EQ(std::reduce(load.tokens.begin(), load.tokens.begin() + load.experts),
            (3 + 29) * checkpoint.config().experts->used);
  greedy.top_logprobs = 0;
  EXPECT_EQ(replies(*engine, {greedy}), drawn);
}

TEST_F(Drawing, ATokenDependsOnNeitherTheBatchNorTheOverlap) {
  const std::vector<GenerationRequest> requests{
      request(1, {}), request(2, {.presence_penalty = 1}, 12),
      request(3, {.top_k = 40, .top_p = 0.9F}, 45), request(4, {.logit_bias = {{5, 2}}}, 20),
      request(5, {.temperature = 2, .min_p = 0.01F})};
  Replies alone;
  for (const GenerationRequest& one : requests) alone.push_back(replies(*start(), {one}).front());

  const auto roomy = start();
  EXPECT_EQ(replies(*roomy, requests), alone);
  EXPECT_EQ(backend->bytes_read, (12 + 20) * vocabulary * 4);
  EXPECT_EQ(backend->rows_gathered, 12 + 12 + 20) << "with the row between those two";
  EXPECT_EQ(roomy->metrics().overlapped_steps, 45 - 20 - 1);
  const auto tight = start(6);
  EXPECT_EQ(replies(*tight, requests), alone);
  EXPECT_GT(tight->metrics().preemptions, 0);
}

}  // namespace
}  // namespace tacit::test
