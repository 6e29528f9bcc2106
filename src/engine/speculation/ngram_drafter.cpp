#include "engine/speculation/ngram_drafter.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <utility>

#include "engine/sequence.h"

namespace tacit {
namespace {

// With these, a lookup takes the same time in any context.
constexpr int kPlacesPerChain = 12;
constexpr int32_t kLongestMatch = 64;

// A match of this length is guessed to go on as often as not.
constexpr float kEvenLength = 4;

size_t bucket_of(std::span<const TokenId> run, size_t buckets) {
  uint64_t hash = 0;
  for (const TokenId token : run) hash = (hash + token + 1) * 0x9e3779b97f4a7c15;
  return hash >> 32 & (buckets - 1);
}

}  // namespace

void NgramDrafter::Index::extend(std::span<const TokenId> tokens, int64_t run) {
  if (tokens.size() > latest_.size()) {
    latest_.assign(std::bit_ceil(tokens.size() + 256), 0);
    earlier_.assign(run, 0);
  }
  for (auto end = static_cast<int32_t>(earlier_.size()); end <= std::ssize(tokens); ++end) {
    int32_t& latest = latest_[bucket_of(tokens.subspan(end - run, run), latest_.size())];
    earlier_.push_back(std::exchange(latest, end));
  }
}

void NgramDrafter::Index::find(std::span<const TokenId> tokens, int64_t run,
                               std::vector<Match>& matches) const {
  int32_t end = earlier_.back();
  for (int place = 0; place < kPlacesPerChain && end > 0; ++place, end = earlier_[end]) {
    const std::span<const TokenId> before = tokens.first(end).last(std::min(end, kLongestMatch));
    const auto differs = std::mismatch(before.rbegin(), before.rend(), tokens.rbegin()).first;
    const auto length = static_cast<int32_t>(differs - before.rbegin());
    if (length >= run && std::ranges::count(matches, end, &Match::end) == 0) {
      matches.push_back({end, length});
    }
  }
}

void NgramDrafter::grow(std::span<Draft* const> drafts) {
  for (Draft* draft : drafts) {
    build_tree(find_matches(*draft->sequence), *draft);
  }
}

std::vector<NgramDrafter::Match> NgramDrafter::find_matches(const Sequence& sequence) {
  auto& indexes = indexes_[sequence.id];
  std::vector<Match> matches;
  for (size_t i = 0; i < kRuns.size(); ++i) {
    indexes[i].extend(sequence.tokens, kRuns[i]);
    indexes[i].find(sequence.tokens, kRuns[i], matches);
  }
  return matches;
}

// Takes the likeliest branch that is not in the tree yet, until the tree is full.
void NgramDrafter::build_tree(std::vector<Match> matches, Draft& draft) {
  struct Branch {
    float likelihood = 0;
    DraftNode node;
    int64_t depth = 0;
    std::span<Match> matches;  // those that agree with the whole path
  };
  const std::vector<TokenId>& tokens = draft.sequence->tokens;
  std::vector<Branch> frontier;

  const auto add_children = [&](const Branch& parent, int32_t parent_node) {
    // A match that reaches the end of the sequence goes on with what it has just predicted.
    const auto next_token = [&](const Match& match) {
      return tokens[match.end + parent.depth % (std::ssize(tokens) - match.end)];
    };
    const auto length = [&](const Match& match) {
      return static_cast<float>(match.length + parent.depth);
    };
    const auto weight = [&](std::span<const Match> group) {
      float sum = 0;
      for (const Match& match : group) sum += length(match) * length(match) * length(match);
      return sum;
    };
    std::ranges::sort(parent.matches, {}, next_token);
    const float total = weight(parent.matches);
    const int64_t first = std::ssize(frontier);
    for (std::span rest = parent.matches; !rest.empty();) {
      const TokenId token = next_token(rest.front());
      const std::span group(rest.begin(), std::ranges::upper_bound(rest, token, {}, next_token));
      const float longest = length(std::ranges::max(group, {}, &Match::length));
      const float confidence = weight(group) / total * longest / (longest + kEvenLength);
      frontier.push_back({parent.likelihood * confidence,
                          {token, parent_node, confidence},
                          parent.depth + 1,
                          group});
      rest = rest.subspan(group.size());
    }
    std::ranges::sort(std::span(frontier).subspan(first), std::greater(), &Branch::likelihood);
    frontier.resize(std::min(std::ssize(frontier), first + draft.most_children));
  };

  add_children({.likelihood = 1, .matches = matches}, kRoot);
  while (!frontier.empty() && std::ssize(draft.nodes) < draft.most_nodes) {
    const auto best = std::ranges::max_element(frontier, {}, &Branch::likelihood);
    const Branch branch = *best;
    frontier.erase(best);
    draft.nodes.push_back(branch.node);
    add_children(branch, static_cast<int32_t>(draft.nodes.size()) - 1);
  }
}

}  // namespace tacit
