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

// Notes the confidence of every node, by the length of the sequence and the path to the node.
class PathWitness final : public Drafter {
 public:
  using Paths = std::map<std::pair<int64_t, std::vector<TokenId>>, float>;

  PathWitness(std::unique_ptr<Drafter> drafter, Paths& paths, bool depth_first)
      : drafter_(std::move(drafter)), paths_(paths), depth_first_(depth_first) {}

  bool runs_model() const override { return true; }
  void follow(const VerifiedStep& verified) override { drafter_->follow(verified); }
  void grow(std::span<Draft* const> drafts) override {
    Draft& draft = *drafts.front();
    // The last node is a child of the last tip, so the rows are then a plain chain.
    if (depth_first_) draft.tip = static_cast<int32_t>(draft.nodes.size()) - 1;
    drafter_->grow(drafts);
    for (const DraftNode& node : draft.nodes) {
      std::vector<TokenId> path{node.token};
      for (int32_t above = node.parent; above != kRoot; above = draft.nodes[above].parent) {
        path.insert(path.begin(), draft.nodes[above].token);
      }
      paths_[{draft.known_tokens, path}] = node.confidence;
    }
  }

 private:
  std::unique_ptr<Drafter> drafter_;
  Paths& paths_;
  bool depth_first_;
};

TEST_F(Drafting, AModelGrowsBranchesThatSeeOnlyTheirOwnPaths) {
  for (const DraftsBy by : {DraftsBy::kMtp, DraftsBy::kItself}) {
    const auto paths_with = [&](bool depth_first) {
      PathWitness::Paths paths;
      const auto wrap = [&](std::unique_ptr<Drafter> drafter) {
        return std::make_unique<PathWitness>(std::move(drafter), paths, depth_first);
      };
      replies(*start({.by = by, .nodes = 20, .children = 2, .wrap = wrap}), {requests[0]});
      return paths;
    };
    const PathWitness::Paths in_chains = paths_with(true);
    int64_t compared = 0;
    for (const auto& [path, confidence] : paths_with(false)) {
      // A chain follows second children, which best-first growth reaches after other nodes.
      if (path.second.size() < 2 || !in_chains.contains(path)) continue;
      EXPECT_EQ(confidence, in_chains.at(path));
      ++compared;
    }
    EXPECT_GT(compared, 10);
  }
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
