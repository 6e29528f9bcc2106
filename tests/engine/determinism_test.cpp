// The engine on the real back end: no way of arriving at a token may change a bit of it.

#include <gmock/gmock.h>

#include <bit>
#include <random>

#include "backend/create.h"
#include "base/files.h"
#include "checkpoint/checkpoint.h"
#include "engine/engine.h"
#include "engine/model_executor.h"
#include "engine/recorder.h"
#include "support/files.h"

namespace tacit::test {
namespace {

constexpr int64_t kPromptTokens = 300;

struct Conditions {
  int64_t pages = 256;
  int64_t rows = 512;
  int threads = 1;
  EnginePolicy policy;
  const TempDir* folder = nullptr;
};

// Tokens and the bits of their logprobs.
std::vector<int32_t> bits_of(const Recorder& recorder) {
  EXPECT_EQ(recorder.error, "");
  std::vector<int32_t> bits;
  for (const ScoredToken& scored : recorder.scored_reply) {
    bits.insert(bits.end(), {scored.token, std::bit_cast<int32_t>(scored.logprob)});
    for (const auto& [token, logprob] : scored.top) {
      bits.insert(bits.end(), {token, std::bit_cast<int32_t>(logprob)});
    }
  }
  return bits;
}

class Determinism : public ::testing::TestWithParam<CacheType> {
 protected:
  // Eight requests, greedy and sampled, that start alike.
  Determinism() {
    std::mt19937 random(1);
    std::vector<TokenId> prompt(kPromptTokens);
    for (int64_t i = 0; i < 8; ++i) {
      for (int64_t position = i == 0 ? 0 : 150 + 13 * i; position < kPromptTokens; ++position) {
        prompt[position] = static_cast<TokenId>(random() % 600);
      }
      requests.push_back({.prompt = prompt,
                          .sampling = {.temperature = static_cast<float>(i % 2), .seed = i},
                          .max_tokens = 40,
                          .top_logprobs = 3});
    }
    const auto engine = start({.policy = {.prefix_caching = false}});
    for (const GenerationRequest& request : requests) {
      alone.push_back(bits_of(record(*engine, {request}).front()->wait()));
    }
  }

  std::unique_ptr<Engine> start(const Conditions& conditions) const {
    auto runner = std::make_unique<ModelRunner>(
        checkpoint, create_backend({.threads = conditions.threads, .cache_type = GetParam()}),
        StepLimits{conditions.rows, 8});
    runner->load(conditions.pages);
    std::unique_ptr<BlockStore> store;
    if (conditions.folder != nullptr) {
      store = std::make_unique<BlockStore>(conditions.folder->path(), 1 << 30, "",
                                           runner->cache_bytes_per_slot());
    }
    const int64_t vocabulary = checkpoint.config().vocabulary;
    const EngineLimits limits{{conditions.pages, 8, conditions.rows, 8}, 400, vocabulary};
    return std::make_unique<Engine>(std::make_unique<ModelExecutor>(std::move(runner), vocabulary),
                                    limits, conditions.policy, std::move(store));
  }

  EngineMetrics expect_same_bits_together(Engine& engine) const {
    const auto recorders = record(engine, requests);
    for (size_t i = 0; i < requests.size(); ++i) {
      EXPECT_EQ(bits_of(recorders[i]->wait()), alone[i]) << "request " << i;
    }
    return engine.metrics();
  }

  const Checkpoint checkpoint = Checkpoint::open(data_path("models/glm5-tiny/split"));
  std::vector<GenerationRequest> requests;
  std::vector<std::vector<int32_t>> alone;
};

TEST_P(Determinism, HoldsBatchedChunkedCachedPreemptedAndFromDisk) {
  ASSERT_EQ(alone.front().size(), 40 * 8);
  const auto chunked = start({.rows = 37, .threads = 2});
  const int64_t shared = expect_same_bits_together(*chunked).prefix_hit_tokens;
  EXPECT_GT(shared, 7 * 150);
  EXPECT_EQ(expect_same_bits_together(*chunked).prefix_hit_tokens - shared,
            8 * (kPromptTokens - 1));

  const TempDir folder;
  EXPECT_GT(expect_same_bits_together(*start({.pages = 36, .folder = &folder})).preemptions, 0);
  const EngineMetrics restarted = expect_same_bits_together(*start({.folder = &folder}));
  EXPECT_EQ(restarted.prefix_hit_tokens, 8 * (kPromptTokens - 1));
  EXPECT_GT(restarted.disk_hit_tokens, kPromptTokens);
}

TEST_P(Determinism, HoldsWhenPagesMove) {
  // Eight streams in a small pool take a page at a time, and what they leave is evicted in turn.
  const auto engine = start({.pages = 100, .policy = {.defrag = Defrag::kMove}});
  std::vector<GenerationRequest> churn(8, {.max_tokens = 190});
  for (TokenId i = 0; i < 8; ++i) churn[i].prompt = {i};
  for (const auto& recorder : record(*engine, churn)) recorder->wait();
  for (const auto& request : requests) record(*engine, {request}).front()->wait();
  EXPECT_GT(expect_same_bits_together(*engine).pages_moved, 0);
}

INSTANTIATE_TEST_SUITE_P(CacheTypes, Determinism,
                         ::testing::Values(CacheType::kAuto, CacheType::kFp8));

TEST(Fingerprint, FollowsTheWeightsAndSettingsAndNotThePath) {
  const std::filesystem::path original = data_path("models/llama-tiny/hf");
  const std::string fingerprint = Checkpoint::open(original).fingerprint();
  const TempDir copy;
  std::filesystem::copy(original, copy.path());
  EXPECT_EQ(Checkpoint::open(copy.path()).fingerprint(), fingerprint);

  std::string weights = read_file(original / "model.safetensors");
  weights[weights.size() / 2] ^= 1;
  copy.write("model.safetensors", weights);
  const std::string retrained = Checkpoint::open(copy.path()).fingerprint();
  EXPECT_NE(retrained, fingerprint);

  std::string config = read_file(original / "config.json");
  config.insert(config.find_first_of("0123456789", config.find("rope_theta")), "1");
  copy.write("config.json", config);
  EXPECT_NE(Checkpoint::open(copy.path()).fingerprint(), retrained);
}

}  // namespace
}  // namespace tacit::test
