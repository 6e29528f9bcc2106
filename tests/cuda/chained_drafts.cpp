#include "cuda/chained_drafts.h"

#include "cuda/random_model.h"
#include "engine/drafting_engine.h"

namespace tacit::test {

void expect_chains_change_nothing(const std::function<std::unique_ptr<Backend>()>& create) {
  // With so few tokens, many of a random layer's drafts are right.
  ModelConfig config = small_glm5_config();
  config.vocabulary = 3;
  config.layers.resize(1);
  config.latent_attention->indexer->top_k = 16;
  const RandomModel model(config);

  // They cross a page and the indexer's top-k, and end in different steps. Three leave a padded
  // row.
  std::vector<GenerationRequest> requests{
      {.prompt = {0, 1, 2, 2, 1, 0, 0, 1, 1, 2, 0},
       .sampling = {.temperature = 3},
       .max_tokens = 14},
      {.prompt = {2, 1}, .sampling = {.temperature = 0}, .max_tokens = 6},
      {.prompt = {1, 1, 0}, .sampling = {.temperature = 2, .top_k = 2}, .max_tokens = 11}};
  for (uint64_t seed = 0; GenerationRequest & request : requests) request.sampling.seed = ++seed;
  const auto run = [&](DraftsBy by, bool chained) {
    const auto engine = start_drafting(
        model, create(), {.by = by, .nodes = 3, .children = 1, .pages = 8, .chained = chained});
    const Replies all = replies(*engine, requests);
    return std::pair(all, engine->metrics());
  };
  const auto [chained, on_card] = run(DraftsBy::kMtp, true);
  EXPECT_EQ(chained, run(DraftsBy::kNothing, false).first);
  EXPECT_GT(on_card.overlapped_steps, 2);
  EXPECT_GT(on_card.speculation.accepted_tokens, 4);
  EXPECT_LT(on_card.speculation.accepted_tokens, on_card.speculation.draft_tokens);

  const EngineMetrics on_host = run(DraftsBy::kMtp, false).second;
  EXPECT_EQ(on_card.speculation.draft_tokens, on_host.speculation.draft_tokens);
  EXPECT_EQ(on_card.speculation.accepted_tokens, on_host.speculation.accepted_tokens);
}

}  // namespace tacit::test
