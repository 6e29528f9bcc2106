#include "models/split_steps.h"

#include <array>
#include <random>
#include <utility>

#include "models/runner.h"

namespace tacit::test {

std::vector<float> run_mixed_steps(const ModelSource& model, std::unique_ptr<Backend> backend) {
  constexpr std::array kLong{4, 0, 6, 2, 7};
  constexpr std::array kShort{3};
  constexpr std::array kDrafted{5, 1};
  ModelRunner runner(model, std::move(backend), {64, 12});
  runner.load(8);

  std::mt19937 random(1);
  std::vector<Step> steps(3);
  const auto add = [&](Step& step, std::span<const int32_t> pages, int32_t first, int32_t count) {
    std::vector<TokenId> tokens(count);
    for (TokenId& token : tokens)
      token = static_cast<TokenId>(random() % model.config().vocabulary);
    step.add_sequence(pages, tokens, first);
  };
  add(steps[0], kShort, 0, 3);
  add(steps[0], kDrafted, 0, 13);
  add(steps[0], kLong, 0, 21);

  add(steps[1], kShort, 3, 1);
  add(steps[1], kDrafted, 13, 10);
  steps[1].branch(std::array{0, 1, 1, 0, 4, 5, 5, 0, 8});
  add(steps[1], kLong, 21, 53);
  steps[1].output_rows = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 63};

  add(steps[2], kLong, 74, 1);
  steps[2].output_rows = {0};

  std::vector<float> all;
  for (const Step& step : steps) {
    const std::span logits = runner.run(step);
    all.insert(all.end(), logits.begin(), logits.end());
  }
  return all;
}

}  // namespace tacit::test
