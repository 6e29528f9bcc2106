#include "models/rank_runs.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/arithmetic.h"
#include "models/draft_model.h"

namespace tacit::test {

std::vector<Logits> run_on_ranks(const ModelSource& model, const BackendOptions& options, int ranks,
                                 Experts experts, const std::vector<Tokens>& sequences,
                                 int32_t chunk) {
  std::vector<std::vector<Logits>> logits(ranks);
  on_ranks(ranks, experts, [&](const Parallelism& parallelism) {
    BackendOptions own = options;
    own.threads = 1;
    own.parallelism = parallelism;
    logits[parallelism.rank()] = run_in_chunks(model, create_backend(own), sequences, chunk);
  });
  for (const std::vector<Logits>& others : logits) EXPECT_TRUE(others == logits.front());
  return logits.front();
}

SkewedModel::SkewedModel(const ModelSource& model, const std::vector<float>& biases)
    : model_(model), biases_(biases) {
  biases_.resize(model.config().experts->count);
}

Tensor SkewedModel::tensor(std::string_view name, const Shape& shape) const {
  if (!name.ends_with("exp_probs_b.bias")) return model_.tensor(name, shape);
  return {std::string(name), WeightType::kF32, shape, std::as_bytes(std::span(biases_))};
}

Traffic::Traffic(const ModelSource& model, std::unique_ptr<Backend> backend, int32_t rows)
    : vocabulary_(model.config().vocabulary), runner_(model, std::move(backend), {rows, rows}) {
  runner_.load(divide_up(rows, kPageSlots));
}

std::vector<float> Traffic::run(int steps) {
  Tokens tokens(runner_.limits().rows);
  std::vector<int32_t> pages(divide_up(std::ssize(tokens), kPageSlots));
  std::iota(pages.begin(), pages.end(), 0);
  std::vector<float> all;
  for (int done = 0; done < steps; ++done) {
    for (TokenId& token : tokens) token = static_cast<TokenId>(random_() % vocabulary_);
    Step step{.output_rows = std::vector<int32_t>(tokens.size())};
    std::iota(step.output_rows.begin(), step.output_rows.end(), 0);
    step.add_sequence(pages, tokens, 0);
    const std::span logits = runner_.run(step);
    all.insert(all.end(), logits.begin(), logits.end());
  }
  return all;
}

std::vector<float> guess_twice(const ModelSource& model, std::unique_ptr<Backend> backend,
                               Drafts drafts) {
  constexpr int32_t kPrompt = 20;
  constexpr std::array kPages{1, 0};
  ModelRunner runner(model, std::move(backend), {kPrompt, 1});
  const std::unique_ptr<DraftModel> draft =
      drafts == Drafts::kByMtp ? make_mtp_layer(model, runner) : make_small_model(model, runner);
  runner.load(kPages.size());

  Tokens tokens(kPrompt + 2);
  for (size_t i = 0; i < tokens.size(); ++i) {
    tokens[i] = static_cast<TokenId>((i * 97 + 5) % model.config().vocabulary);
  }
  Step prompt{.output_rows = {kPrompt - 1}};
  prompt.add_sequence(kPages, std::span(tokens).first(kPrompt), 0);
  runner.run(prompt);
  draft->follow(prompt, std::span(tokens).subspan(1, kPrompt));

  std::vector<float> all;
  for (const int32_t depth : {0, 1}) {
    Step step{.output_rows = {0}};
    step.add_sequence(kPages, std::span(tokens).subspan(kPrompt + depth, 1),
                      kPrompt + depth - draft->lag());
    const int64_t source = depth == 0 ? kPrompt - 1 : 0;
    const Rows rows = draft->guess(step, {&source, 1}, depth > 0);
    const std::span logits = runner.backend().read_array(rows.data, rows.width);
    all.insert(all.end(), logits.begin(), logits.end());
  }
  return all;
}

// A NaN counts as infinite.
double largest_difference(std::span<const float> a, std::span<const float> b) {
  EXPECT_EQ(a.size(), b.size());
  double largest = 0;
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    const double difference = std::abs(a[i] - b[i]);
    largest = std::isnan(difference) ? INFINITY : std::max(largest, difference);
  }
  return largest;
}

}  // namespace tacit::test
