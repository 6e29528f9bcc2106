// Usage: verify_bench MODEL
//
// The time of a step that verifies a random tree, by its number of rows, and the time to draft a
// tree by n-gram lookup and to lay it out in a step. The sizes take turns.

#include <fmt/core.h>

#include <algorithm>
#include <exception>
#include <map>
#include <numeric>
#include <random>

#include "backend/create.h"
#include "base/log.h"
#include "checkpoint/checkpoint.h"
#include "engine/speculation/ngram_drafter.h"
#include "engine/speculation/speculator.h"
#include "engine/stopwatch.h"
#include "models/runner.h"

namespace tacit {
namespace {

constexpr int32_t kContext = 512;
constexpr int64_t kLargestTree = 16;
constexpr int64_t kRounds = 21;
constexpr int64_t kLookupContext = 100'000;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

std::vector<TokenId> random_tokens(std::mt19937& random, int64_t count, int64_t vocabulary) {
  std::vector<TokenId> tokens(count);
  for (TokenId& token : tokens) token = static_cast<TokenId>(random() % vocabulary);
  return tokens;
}

Step step_of(std::span<const TokenId> tokens, int32_t first) {
  std::vector<int32_t> pages(pages_for(first + std::ssize(tokens)));
  std::iota(pages.begin(), pages.end(), 0);
  Step step;
  step.add_sequence(pages, tokens, first);
  return step;
}

Step random_tree(std::mt19937& random, int64_t rows, int64_t vocabulary) {
  Step step = step_of(random_tokens(random, rows, vocabulary), kContext);
  std::vector<int32_t> parents;
  for (int32_t row = 1; row < rows; ++row) parents.push_back(static_cast<int32_t>(random() % row));
  step.branch(parents);
  step.output_rows.resize(rows);
  std::iota(step.output_rows.begin(), step.output_rows.end(), 0);
  return step;
}

// With few kinds of token, every lookup finds many places that disagree.
double seconds_to_draft(std::mt19937& random) {
  Drafters drafters;
  drafters.push_back(std::make_unique<NgramDrafter>());
  Speculator speculator(std::move(drafters), {.always = true, .nodes = kLargestTree - 1});
  Sequence sequence(1, {.prompt = random_tokens(random, kLookupContext, 4), .max_tokens = 1000});
  std::vector<double> seconds;
  for (int64_t round = 0; round < kRounds; ++round) {
    sequence.tokens.push_back(static_cast<TokenId>(random() % 4));
    const Stopwatch stopwatch;
    speculator.propose(std::array{&sequence}, kLargestTree,
                       [](Sequence& /*stream*/, int64_t nodes) { return nodes; });
    step_of(std::span(sequence.tokens).last(kLargestTree), kLookupContext)
        .branch(sequence.draft.parents);
    seconds.push_back(stopwatch.seconds());
  }
  return median(seconds);
}

void run(const char* model) {
  const Checkpoint checkpoint = Checkpoint::open(model);
  const int64_t vocabulary = checkpoint.config().vocabulary;
  ModelRunner runner(checkpoint, create_backend({}), {kContext, kLargestTree});
  runner.load(pages_for(kContext + kLargestTree));
  std::mt19937 random(1);
  runner.run(step_of(random_tokens(random, kContext, vocabulary), 0));

  std::map<int64_t, std::vector<double>> seconds;
  for (int64_t round = 0; round < kRounds; ++round) {
    for (int64_t rows = 1; rows <= kLargestTree; rows *= 2) {
      const Step step = random_tree(random, rows, vocabulary);
      const Stopwatch stopwatch;
      runner.run(step);
      seconds[rows].push_back(stopwatch.seconds());
    }
  }
  const double plain = median(seconds[1]);
  fmt::print("{:>4}{:>10}{:>14}\n", "rows", "step ms", "plain steps");
  for (const auto& [rows, times] : seconds) {
    fmt::print("{:>4}{:>10.2f}{:>14.2f}\n", rows, 1000 * median(times), median(times) / plain);
  }
  const double drafting = seconds_to_draft(random);
  fmt::print("drafting {} rows from {} tokens: {:.0f} microseconds, {:.2f}% of a plain step\n",
             kLargestTree, kLookupContext, 1e6 * drafting, 100 * drafting / plain);
}

}  // namespace
}  // namespace tacit

int main(int argc, char** argv) {
  if (argc != 2) {
    fmt::print(stderr, "usage: verify_bench MODEL\n");
    return 2;
  }
  try {
    tacit::run(argv[1]);
  } catch (const std::exception& error) {
    tacit::log::error("{}", error.what());
    return 1;
  }
}
