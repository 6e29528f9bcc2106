// A card beside RAM: as a cache of the experts there, and with its KV cache there.

#include <gtest/gtest.h>

#include <algorithm>
#include <iostream>
#include <numeric>

#include "backend/granite_routing.h"
#include "backend/harness.h"
#include "checkpoint/checkpoint.h"
#include "cuda/emulator/emulator.h"
#include "models/chunked_run.h"

namespace tacit::test {
namespace {

constexpr int64_t kOffloadWidth = 64;
constexpr int64_t kSlotsOnCard = 8;

// Steps of real routing, and then a prompt that is long enough to be streamed through the card.
Scenario decode_then_prefill(int64_t tokens, ExpertCaches* traffic = nullptr) {
  return [=](Bench& bench) {
    std::vector<float> scales(kGraniteExperts);
    std::iota(scales.begin(), scales.end(), 16.0F);
    for (float& scale : scales) scale /= 32;
    const auto stack = [&] {
      return bench.matrix(WeightType::kQ8_0, {kGraniteExperts, kOffloadWidth, kOffloadWidth},
                          MatrixUse::kExperts, scales);
    };
    const GatedMlp experts{stack(), stack(), stack()};
    bench->load(0, {});
    const std::vector routes = granite_routing();

    std::vector<float> results;
    const auto step = [&](int64_t first, int64_t rows) {
      std::vector<int32_t> choices;
      for (const auto& route : std::span(routes).subspan(first, rows)) {
        choices.insert(choices.end(), route.begin(), route.end());
      }
      const Rows sum = bench.rows(rows, kOffloadWidth);
      const op::StartExperts started{
          bench.rows(rows, kOffloadWidth),
          experts,
          {bench.array(choices), bench.array(std::vector(choices.size(), 1.0F)),
           kGraniteExpertsUsed}};
      bench->swap_cached_experts();
      bench->enqueue(started);
      bench->enqueue(op::JoinExperts{started, sum});
      const std::vector<float> own = bench.results(sum);
      results.insert(results.end(), own.begin(), own.end());
    };
    for (int64_t token = 0; token < tokens; ++token) step(token, 1);
    step(0, 130);
    if (traffic != nullptr) *traffic = bench->expert_traffic();
    return results;
  };
}

TEST(Offload, TheCardCachesTheExpertsThatGraniteUsesForFewCopies) {
  constexpr int64_t kTokens = 300;
  const BackendOptions options{
      .precision = Precision::kFloat32,
      .threads = 1,
      .isa = "sm_120",
      .residency = {.experts = {{.on_card = kSlotsOnCard}}, .card_caches_experts = true}};
  ExpertCaches traffic;
  const std::vector<float> results = run(options, decode_then_prefill(kTokens, &traffic));
  EXPECT_LT(relative_errors(results, run(kReference, decode_then_prefill(kTokens))).largest, 1e-4);

  int64_t fixed_hits = 0;
  const std::vector routes = granite_routing();
  for (const auto& route : std::span(routes).first(kTokens)) {
    fixed_hits +=
        std::ranges::count_if(route, [](int32_t expert) { return expert < kSlotsOnCard; });
  }
  const auto [hits, misses, bytes] = traffic.card.value();
  const int64_t copies =
      bytes / (3 * stored_bytes(WeightType::kQ8_0, kOffloadWidth * kOffloadWidth));
  std::cout << hits << " hits of " << hits + misses << " for " << copies << " copies, and "
            << fixed_hits << " with none\n";
  EXPECT_EQ(hits + misses, kTokens * kGraniteExpertsUsed);
  EXPECT_GT(hits - fixed_hits, 8 * copies);  // so they have paid
  EXPECT_GT(copies, 0);
}

TEST(Offload, AKvCacheAndATableInRamChangeNoBit) {
  for (const char* model : {"glm52-tiny/model-bf16.gguf", "glm53-flash/hf"}) {
    const std::filesystem::path path = data_path("models") / model;
    const Checkpoint checkpoint = Checkpoint::open(path);
    Tokens tokens(60);
    std::iota(tokens.begin(), tokens.end(), 3);
    for (const auto& [type, chunk] : {std::pair(CacheType::kAuto, 3), {CacheType::kFp8, 50}}) {
      BackendOptions options{.threads = 1, .isa = "sm_120", .cache_type = type};
      const auto logits = [&, size = chunk] {
        return run_in_chunks(checkpoint, create_tested_backend(options), {tokens}, size,
                             size > 8 ? Launching::kOpByOp : Launching::kWholeSteps);
      };
      const std::vector<Logits> expected = logits();
      options.residency = {.pins_tables = true, .pinned_kv_tensors = {0, 1}};
      EXPECT_TRUE(logits() == expected) << model << " in chunks of " << chunk;
    }
  }
}

TEST(Offload, OnlyAStepOfManyTokensCopiesAKvTensorToTheCard) {
  constexpr int32_t kCached = 200;
  const auto copied_bytes = [](int32_t rows) {
    Bench bench({.threads = 1, .isa = "sm_120", .residency = {.pinned_kv_tensors = {0}}});
    const Sequences sequences({{kCached, rows}});
    LatentAttention attention{bench->declare_cache_stream(1, 48),
                              bench.matrix(WeightType::kF32, {2, 40, 24}),
                              bench.matrix(WeightType::kF32, {2, 20, 40}), 0.1F};
    bench->load(sequences.pool_slots(), {});
    bench.fill_cache(*attention.latents, sequences, Values::kWhole);
    attention.selection = bench.selection(sequences.added(), 32);
    const op::Mla attend{bench.rows(rows, 64), attention, bench.rows(rows, 40)};
    bench->begin_step(sequences.added());
    bench.results(attend.out);
    emulator::take_activity();
    bench->enqueue(attend);
    bench.results(attend.out);
    return emulator::take_activity().uploaded_bytes;
  };
  EXPECT_EQ(copied_bytes(2), 0);
  EXPECT_GE(copied_bytes(40), kCached * 48 * 2);
}

}  // namespace
}  // namespace tacit::test
