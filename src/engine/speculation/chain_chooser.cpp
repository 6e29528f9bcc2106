#include "engine/speculation/chain_chooser.h"

#include <algorithm>
#include <bit>
#include <functional>

namespace tacit {
namespace {

constexpr int64_t kDefaultChain = 3;

// Few drafts this deep are accepted, so more nodes than this are better spent on a tree.
constexpr int64_t kLongestChain = 7;

// One length alone cannot tell what a draft costs, and without drafts nothing tells how many are
// right. So the second best is tried: at first in every other step, and then seldom.
bool is_trial(int64_t step) {
  constexpr int64_t kLearningSteps = 12;
  constexpr int64_t kStepsPerTrial = 64;
  return step % (step < kLearningSteps ? 2 : kStepsPerTrial) == 1;
}

double expected_tokens(std::span<const double> acceptances, int32_t drafts) {
  double tokens = 0;
  for (const double acceptance : acceptances) {
    double chain = 1;
    for (int32_t draft = 0; draft < drafts; ++draft) chain = 1 + acceptance * chain;
    tokens += chain;
  }
  return tokens / static_cast<double>(acceptances.size());
}

}  // namespace

std::vector<int32_t> chain_lengths(const SpeculationPolicy& policy) {
  const int64_t asked = policy.nodes.value_or(kDefaultChain);
  if (policy.fixes_size() && asked > kLongestChain) return {};
  const auto longest = static_cast<int32_t>(std::min(asked, kLongestChain));
  std::vector<int32_t> lengths;
  for (const int32_t length : {0, 1, 3}) {
    const bool allowed = !policy.fixes_size() && (length > 0 || !policy.always);
    if (allowed && length < longest) lengths.push_back(length);
  }
  lengths.push_back(longest);
  return lengths;
}

std::optional<ChainChooser::Choice> ChainChooser::choose(std::span<const double> acceptances,
                                                         int64_t rows) {
  const int64_t sequences = std::ssize(acceptances);
  const History& history = history_for(sequences);
  std::vector<Choice> choices;
  for (const auto& [drafts, most_sequences] : shapes_) {
    if (sequences > std::min(most_sequences, rows / (1 + drafts))) continue;
    const double time = 1 + history.cost.per_node() * drafts;
    choices.push_back({drafts, expected_tokens(acceptances, drafts) / time});
  }
  if (choices.empty()) return std::nullopt;
  std::ranges::stable_sort(choices, std::greater(), &Choice::speedup);
  const bool tries = choices.size() > 1 && is_trial(history.steps);
  return Choice{choices[tries ? 1 : 0].drafts, choices.front().speedup};
}

void ChainChooser::measure(int64_t sequences, int32_t drafts, double seconds) {
  History& history = history_for(sequences);
  history.cost.learn(sequences, sequences * drafts, seconds);
  ++history.steps;
}

ChainChooser::History& ChainChooser::history_for(int64_t sequences) {
  const auto least = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(sequences)));
  return histories_.try_emplace(least, History{StepCost(least)}).first->second;
}

}  // namespace tacit
