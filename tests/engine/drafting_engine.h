#pragma once

#include <functional>
#include <map>
#include <memory>

#include "backend/create.h"
#include "checkpoint/checkpoint.h"
#include "engine/engine.h"
#include "engine/model_executor.h"
#include "engine/recorder.h"
#include "engine/speculation/chain_chooser.h"
#include "engine/speculation/model_drafter.h"
#include "engine/speculation/ngram_drafter.h"
#include "models/draft_model.h"
#include "support/files.h"

namespace tacit::test {

using Replies = std::vector<std::vector<std::pair<TokenId, float>>>;

// Each token with its logprob, and then its alternatives.
inline Replies replies(Engine& engine, const std::vector<GenerationRequest>& requests) {
  Replies all;
  for (const auto& recorder : record(engine, requests)) {
    EXPECT_EQ(recorder->wait().error, "");
    auto& reply = all.emplace_back();
    for (const ScoredToken& scored : recorder->scored_reply) {
      reply.emplace_back(scored.token, scored.logprob);
      for (const auto& [token, logprob] : scored.top) reply.emplace_back(token, logprob);
    }
  }
  return all;
}

// Notes the best first guess at each length of the sequence.
class Witness final : public Drafter {
 public:
  using Guesses = std::map<int64_t, std::pair<TokenId, float>>;

  Witness(std::unique_ptr<Drafter> drafter, Guesses& guesses)
      : drafter_(std::move(drafter)), guesses_(guesses) {}

  bool runs_model() const override { return true; }
  void follow(const VerifiedStep& verified) override { drafter_->follow(verified); }
  void grow(std::span<Draft* const> drafts) override {
    drafter_->grow(drafts);
    const Draft& draft = *drafts.front();
    guesses_[draft.known_tokens] = {draft.nodes.at(0).token, draft.nodes.at(0).confidence};
  }

 private:
  std::unique_ptr<Drafter> drafter_;
  Guesses& guesses_;
};

enum class DraftsBy { kNothing, kNgrams, kMtp, kItself };

struct DraftingSetup {
  DraftsBy by = DraftsBy::kNothing;
  int64_t nodes = 8;
  int64_t children = 3;
  int64_t pages = 256;
  bool chained = false;             // whether the MTP layer drafts on the device, if it can
  const TempDir* folder = nullptr;  // its store has only the target's streams
  std::function<std::unique_ptr<Drafter>(std::unique_ptr<Drafter>)> wrap;
};

// An engine that verifies drafts of a fixed size.
inline std::unique_ptr<Engine> start_drafting(const ModelSource& checkpoint,
                                              std::unique_ptr<Backend> backend,
                                              const DraftingSetup& setup) {
  const int64_t vocabulary = checkpoint.config().vocabulary;
  auto runner = std::make_unique<ModelRunner>(checkpoint, std::move(backend), StepLimits{96, 64});
  std::unique_ptr<BlockStore> store;
  if (setup.folder != nullptr) {
    store = std::make_unique<BlockStore>(setup.folder->path(), 1 << 30, "",
                                         runner->cache_bytes_per_slot());
  }
  const EnginePolicy policy{
      .speculation = {.always = true, .nodes = setup.nodes, .children = setup.children}};
  Drafters drafters;
  if (setup.by == DraftsBy::kNgrams) {
    drafters.push_back(std::make_unique<NgramDrafter>());
  } else if (setup.by != DraftsBy::kNothing) {
    const auto lengths = setup.chained ? chain_lengths(policy.speculation) : std::vector<int32_t>();
    auto model = setup.by == DraftsBy::kMtp ? make_mtp_layer(checkpoint, *runner, lengths)
                                            : make_small_model(checkpoint, *runner);
    drafters.push_back(std::make_unique<ModelDrafter>(std::move(model), *runner, vocabulary));
  }
  if (setup.wrap) drafters.front() = setup.wrap(std::move(drafters.front()));
  const int64_t states = runner->backend().state_bytes() > 0 ? 8 * kStatesPerSequence : 0;
  runner->load({setup.pages, states});
  return std::make_unique<Engine>(std::make_unique<ModelExecutor>(std::move(runner), vocabulary),
                                  EngineLimits{{setup.pages, 8, 96, 64, states}, 256, vocabulary},
                                  policy, std::move(store), std::move(drafters));
}

}  // namespace tacit::test
