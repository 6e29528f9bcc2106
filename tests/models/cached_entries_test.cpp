// Where compressed entries and pooled keys lie in the KV cache.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <numeric>
#include <utility>

#include "backend/create.h"
#include "checkpoint/checkpoint.h"
#include "models/chunked_run.h"
#include "models/one_attending_layer.h"
#include "models/runner.h"
#include "support/files.h"

namespace tacit::test {
namespace {

// Four layers share the first stream, and the fifth starts another.
TEST(CachedEntries, ALayerThatSharesAStreamGivesTheBitsThatItDoesAlone) {
  constexpr int64_t kLayers = 5;
  constexpr int64_t kRatio = 64;
  std::vector<Tokens> sequences{Tokens(190), Tokens(131)};
  for (Tokens& tokens : sequences) std::iota(tokens.begin(), tokens.end(), tokens.size() / 3);
  const auto run = [&](std::vector<int64_t> ratios, int64_t layer, int32_t chunk) {
    return run_in_chunks(OneAttendingLayer(std::move(ratios), layer),
                         create_backend({.threads = 2}), sequences, chunk);
  };
  for (int64_t layer = 0; layer < kLayers; ++layer) {
    std::vector<int64_t> alone(kLayers);
    alone[layer] = kRatio;
    const std::vector<Logits> expected = run(alone, layer, 200);
    EXPECT_TRUE(run(std::vector(kLayers, kRatio), layer, 23) == expected) << layer;
    EXPECT_FALSE(run(std::vector<int64_t>(kLayers), layer, 200) == expected) << layer;
  }
}

// The disk cache knows a layout only by the fingerprint, so these must change together.
TEST(CachedEntries, EachLayoutHasItsOwnFingerprint) {
  const std::pair<const char*, const char*> layouts[] = {
      {"deepseek4", "5e58b8b783f3541046a9a3f5364c9745 28 11136"},
      {"qwen38next", "6ac9d217d36d7f424f18b8bda81b38b0 136 20160"},
      {"glm53-flash", "921ee45281885d80867b5c987ad0df05 136 10880"}};
  for (const auto& [model, layout] : layouts) {
    const Checkpoint checkpoint = Checkpoint::open(data_path("models") / model / "hf");
    const ModelRunner runner(checkpoint, create_backend({.threads = 1}), {1, 1});
    EXPECT_EQ(fmt::format("{} {} {}", checkpoint.fingerprint(), runner.cache_bytes_per_slot(),
                          runner.backend().state_bytes()),
              layout);
  }
}

}  // namespace
}  // namespace tacit::test
