// Whole models with recurrent state, in the steps that an engine makes for drafts and snapshots.

#include <algorithm>
#include <array>
#include <numeric>

#include "backend/harness.h"
#include "checkpoint/checkpoint.h"
#include "models/chunked_run.h"
#include "models/one_attending_layer.h"
#include "models/runner.h"
#include "support/files.h"

namespace tacit::test {
namespace {

// A sequence has one page, whose number is its own.
class Stepper {
 public:
  Stepper(const char* model, const BackendOptions& options)
      : checkpoint_(Checkpoint::open(data_path("models") / model)),
        runner_(checkpoint_, create_tested_backend(options), {16, 16}) {
    runner_.load({2, 4});
  }

  ModelRunner& runner() { return runner_; }

  // Makes every row an output, so that a graph serves the step.
  std::vector<std::vector<float>> run(Step step) {
    step.output_rows.resize(step.rows());
    std::iota(step.output_rows.begin(), step.output_rows.end(), 0);
    const int64_t width = checkpoint_.config().vocabulary;
    std::vector<std::vector<float>> rows;
    for (std::span rest = runner_.run(step); !rest.empty(); rest = rest.subspan(width)) {
      rows.emplace_back(rest.begin(), rest.begin() + width);
    }
    return rows;
  }

 private:
  Checkpoint checkpoint_;
  ModelRunner runner_;
};

Step step_on_page(int32_t page, const std::vector<TokenId>& tokens, int32_t position,
                  int32_t state) {
  Step step;
  step.add_sequence(std::array{page}, tokens, position, state);
  return step;
}

TEST_P(OpTest, TreesAcceptedDraftsAndSnapshotsChangeNoBitOfARecurrentModel) {
  for (const char* model : {"qwen35moe/hf", "glm53-flash/hf", "qwen38next/hf"}) {
    SCOPED_TRACE(model);
    BackendOptions chosen = deterministic();
    if (GetParam().precision == Precision::kAuto) chosen.cache_type = CacheType::kFp8;
    Stepper stepper(model, chosen);
    Backend& backend = stepper.runner().backend();
    const auto plain = stepper.run(step_on_page(0, {10, 11, 12, 13, 14, 15, 16, 17, 18}, 0, 0));

    // Slot 1 gets a snapshot after two tokens, and slot 2 the state after five.
    Step prompt = step_on_page(0, {10, 11, 12, 13, 14}, 0, 2);
    prompt.saves[1] = 1;
    stepper.run(prompt);
    backend.copy_slots(0, kPageSlots, 2);
    const std::span snapshot = backend.export_state(1);
    backend.import_state(3, std::vector(snapshot.begin(), snapshot.end()));

    // Seven rows are padded to eight. The tree's right path is its rows 0, 2 and 4.
    Step mixed = step_on_page(1, {12, 13}, 2, 3);
    mixed.add_sequence(std::array{0}, std::array{15, 99, 16, 98, 17}, 5, 2);
    mixed.branch(std::array{0, 0, 1, 2});
    const auto verified = stepper.run(mixed);
    for (const auto& [row, position] : {std::pair(0, 2), {1, 3}, {2, 5}, {4, 6}, {6, 7}}) {
      EXPECT_EQ(verified[row], plain[position]) << "row " << row;
    }

    backend.copy_slots(7, 6, 1);
    backend.copy_slots(9, 7, 1);
    Step accepted = step_on_page(0, {16, 17}, 6, 2);
    accepted.output_rows = {4, 6};
    accepted.saves.back() = 0;
    stepper.runner().accept(accepted);
    EXPECT_EQ(stepper.run(step_on_page(0, {18}, 8, 0)).front(), plain[8]);
  }
}

// The second layer's entries wait in the state for a page, and so for several replayed steps.
TEST_P(OpTest, ALayerThatSharesItsEntriesStreamGivesTheBitsThatItDoesAlone) {
  Tokens tokens(84);
  std::iota(tokens.begin(), tokens.end(), 0);
  const auto logits = [&](std::vector<int64_t> ratios, int32_t chunk) {
    return run_in_chunks(OneAttendingLayer(std::move(ratios), 1),
                         create_tested_backend(deterministic()), {tokens}, chunk);
  };
  EXPECT_TRUE(logits({32, 32}, 7) == logits({0, 32}, 84));
}

}  // namespace
}  // namespace tacit::test
