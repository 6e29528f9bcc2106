// What the speed of a large team depends on, as far as it can be counted.

#include <gtest/gtest.h>

#include <array>
#include <numeric>

#include "backend/host_backend.h"
#include "cuda/random_model.h"
#include "models/runner.h"

namespace tacit::test {
namespace {

ThreadTeam::LoopCounts count_decode_loops(const ModelConfig& config, int32_t position) {
  const RandomModel model(config);
  ModelRunner runner(model, create_backend({.threads = 64}), {1, 1});
  std::vector<int32_t> pages(position / kPageSlots + 1);
  std::iota(pages.begin(), pages.end(), 0);
  runner.load(std::ssize(pages));
  auto& backend = dynamic_cast<HostBackend&>(runner.backend());
  backend.import_slots(0, std::vector<std::byte>(position * backend.cache_bytes_per_slot()));

  Step step{.output_rows = {0}};
  step.add_sequence(pages, std::array{7}, position);
  backend.team().take_counts();
  runner.run(step);
  return backend.team().take_counts();
}

// One loop gives the logits, and one scores the indexer's keys, in a piece for each 256. Past
// 16,384 tokens, choosing their top-k takes a further loop of a few pieces.
TEST(TeamLoops, ADecodeLayerOfGlm5TakesNineThatAreAllWide) {
  const ThreadTeam::LoopCounts counts = count_decode_loops(glm5_config(1, 8, 2048), 16200);
  EXPECT_LE(counts.loops, 9 + 2);
  EXPECT_GE(counts.fewest_units, 64);
}

}  // namespace
}  // namespace tacit::test
