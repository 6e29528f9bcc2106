// Real drafters on a real back end: no draft may change a bit of a reply.

#include <gmock/gmock.h>

#include <random>

#include "engine/drafting_engine.h"
#include "engine/drawing_backend.h"
#include "engine/tree_logits.h"

namespace tacit::test {
namespace {

class Drafting : public ::testing::Test {
 protected:
  // Greedy and sampled, plain, masked and penalised. The last two may only use three tokens, so
  // that n-grams recur.
  Drafting() {
    std::mt19937 random(1);
    std::vector<TokenId> prompt(90);
    for (int64_t i = 0; i < 6; ++i) {
      for (int64_t position = i == 0 ? 0 : 40 + 7 * i; position < 90; ++position) {
        prompt[position] = static_cast<TokenId>(random() % 600);
      }
      GenerationRequest request{.prompt = prompt,
                                .sampling = {.temperature = i % 2 == 0 ? 0 : 0.7F, .seed = i},
                                .max_tokens = 50};
      if (i == 1) request.reasoning = {.end = 5, .budget = 9, .closing = {6, 7}};
      if (i >= 2) request.top_logprobs = 2;
      if (i >= 2) request.sampling.frequency_penalty = 0.5F;
      if (i >= 4) request.sampling.logit_bias = {{1, 100}, {2, 100}, {3, 100}};
      requests.push_back(request);
    }
  }

  std::unique_ptr<Engine> start(const DraftingSetup& setup,
                                CacheType cache_type = CacheType::kAuto) const {
    return start_drafting(checkpoint, create_backend({.threads = 2, .cache_type = cache_type}),
                          setup);
  }

  const Checkpoint checkpoint = Checkpoint::open(data_path("models/glm5-tiny/split"));
  std::vector<GenerationRequest> requests;
};

TEST_F(Drafting, EachNodeOfARandomTreeHasTheLogitsOfItsPath) {
  for (const CacheType type : {CacheType::kAuto, CacheType::kFp8}) {
    for (const int32_t cached : {1, 13, 32}) {
      expect_logits_of_paths(checkpoint, create_backend({.threads = 2, .cache_type = type}), cached,
                             31);
    }
  }
}

TEST_F(Drafting, ChangesNoBitBatchedCachedOrPreempted) {
  for (const CacheType type : {CacheType::kAuto, CacheType::kFp8}) {
    const Replies plain = replies(*start({}, type), requests);
    for (const DraftsBy by : {DraftsBy::kNgrams, DraftsBy::kMtp, DraftsBy::kItself}) {
      SCOPED_TRACE(static_cast<int>(by));
      const auto engine = start({.by = by}, type);
      EXPECT_EQ(replies(*engine, requests), plain);
      EXPECT_EQ(replies(*engine, requests), plain);
      const SpeculationCounts counts = engine->metrics().speculation;
      EXPECT_GT(counts.draft_tokens, 200);
      // This model's MTP layer is random, and so is hardly ever right.
      EXPECT_TRUE(by == DraftsBy::kMtp || counts.accepted_tokens > 40) << counts.accepted_tokens;

      const auto tight = start({.by = by, .pages = 20}, type);
      EXPECT_EQ(replies(*tight, requests), plain);
      EXPECT_GT(tight->metrics().preemptions, 0);
    }
  }
}

TEST_F(Drafting, ChangesNoTokenThatABackEndDraws) {
  const auto run = [&](DraftsBy by) {
    return replies(*start_drafting(checkpoint, std::make_unique<DrawingBackend>(), {.by = by}),
                   {requests[0], requests[1], requests[5]});
  };
  const Replies plain = run(DraftsBy::kNothing);
  EXPECT_EQ(run(DraftsBy::kNgrams), plain);
  EXPECT_EQ(run(DraftsBy::kItself), plain);
}

TEST_F(Drafting, AModelThatDraftsForItselfIsAlwaysRight) {
  const auto engine = start({.by = DraftsBy::kItself, .nodes = 6, .children = 1});
  replies(*engine, {requests[0]});
  const SpeculationCounts counts = engine->metrics().speculation;
  EXPECT_EQ(counts.drafts, 7);
  EXPECT_EQ(counts.accepted_tokens, 7 * 6);
}

TEST_F(Drafting, ADraftersCacheKeepsTheAcceptedPathAlone) {
  const auto guesses_with = [&](int64_t nodes, int64_t children) {
    Witness::Guesses guesses;
    const auto wrap = [&](std::unique_ptr<Drafter> drafter) {
      return std::make_unique<Witness>(std::move(drafter), guesses);
    };
    replies(*start({.by = DraftsBy::kMtp, .nodes = nodes, .children = children, .wrap = wrap}),
            {requests[0]});
    return guesses;
  };
  // With a tenth of the vocabulary as children, some that are not the first are accepted.
  const Witness::Guesses after_trees = guesses_with(63, 63);
  const Witness::Guesses after_chains = guesses_with(1, 1);
  EXPECT_LT(after_trees.size(), after_chains.size());
  EXPECT_THAT(after_trees, ::testing::IsSubsetOf(after_chains));
}

TEST_F(Drafting, OneDiskCacheServesWithAndWithoutTheMtpLayer) {
  for (const bool written_with_mtp : {false, true}) {
    const TempDir folder;
    const auto by = [&](bool mtp) { return mtp ? DraftsBy::kMtp : DraftsBy::kNothing; };
    const Replies first =
        replies(*start({.by = by(written_with_mtp), .folder = &folder}), requests);
    const auto restarted = start({.by = by(!written_with_mtp), .folder = &folder});
    EXPECT_EQ(replies(*restarted, requests), first);
    EXPECT_EQ(restarted->metrics().prefix_hit_tokens, 6 * 89);
  }
}

}  // namespace
}  // namespace tacit::test
