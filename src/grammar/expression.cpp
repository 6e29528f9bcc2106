#include "grammar/expression.h"

#include <algorithm>
#include <utility>

#include "grammar/interner.h"

namespace tacit::grammar {
namespace {

using Kind = Expression::Kind;

// Thompson's automaton, and the construction of its subsets.
class Nfa {
 public:
  Nfa(const Expression& expression, Span span, Budget& budget) : budget_(budget) {
    accept_ = add({});
    if (span != Span::kWhole) nodes_[accept_] = {.characters = &all_, .next = {accept_}};
    start_ = prepend(expression, accept_);
    if (span == Span::kAnywhere) {
      const int32_t skip = add({.characters = &all_});
      start_ = add({.next = {start_, skip}});
      nodes_[skip].next = {start_};
    }
    seen_.resize(nodes_.size());
  }

  Dfa determinise() {
    const auto describe = [this](const Dfa::Key& key, Dfa::Arcs& arcs) {
      const std::span<const int32_t> stored = subsets_[key[0]];
      const std::vector<int32_t> subset(stored.begin(), stored.end());
      add_arcs(subset, arcs);
      const std::vector<int32_t> at_end = closure(subset, /*at_start=*/key[1] != 0, true);
      return std::ranges::binary_search(at_end, accept_);
    };
    const int32_t first = subsets_.intern(closure({start_}, /*at_start=*/true, false));
    return Dfa::explore({first, 1}, describe, budget_);
  }

 private:
  struct Node {
    const CharSet* characters = nullptr;  // if set, one of them is read on the way to `next`
    bool needs_start = false;
    bool needs_end = false;
    std::vector<int32_t> next;
  };

  int32_t add(Node node) {
    budget_.spend(6);
    nodes_.push_back(std::move(node));
    return static_cast<int32_t>(nodes_.size() - 1);
  }

  // Returns a node that matches `expression` and then goes on to `next`.
  int32_t prepend(const Expression& expression, int32_t next) {
    budget_.spend(1);
    switch (expression.kind) {
      case Kind::kCharacter:
        return add({.characters = &expression.characters, .next = {next}});
      case Kind::kStart:
        return add({.needs_start = true, .next = {next}});
      case Kind::kEnd:
        return add({.needs_end = true, .next = {next}});
      case Kind::kRepeat:
        return prepend_repeat(expression.parts[0], expression.repeats, next);
      case Kind::kSequence:
        for (size_t index = expression.parts.size(); index > 0; --index) {
          next = prepend(expression.parts[index - 1], next);
        }
        return next;
      case Kind::kChoice:
        break;
    }
    Node fork;
    for (const Expression& part : expression.parts) fork.next.push_back(prepend(part, next));
    return add(std::move(fork));
  }

  int32_t prepend_repeat(const Expression& part, Bounds repeats, int32_t next) {
    int32_t first = next;
    if (repeats.max == kUnbounded) {
      first = add({});
      const int32_t body = prepend(part, first);
      nodes_[first].next = {body, next};
    } else {
      for (int32_t count = repeats.min; count < repeats.max; ++count) {
        first = add({.next = {prepend(part, first), next}});
      }
    }
    for (int32_t count = 0; count < repeats.min; ++count) first = prepend(part, first);
    return first;
  }

  // The nodes, sorted, at which `pending` can wait for a character or for the end.
  std::vector<int32_t> closure(std::vector<int32_t> pending, bool at_start, bool at_end) {
    ++stamp_;
    std::vector<int32_t> reached;
    while (!pending.empty()) {
      budget_.spend(1);
      const int32_t id = pending.back();
      pending.pop_back();
      const Node& node = nodes_[id];
      if (std::exchange(seen_[id], stamp_) == stamp_ || (node.needs_start && !at_start)) continue;
      if (id == accept_ && node.characters != nullptr) return {id};  // nothing else matters now
      if (id == accept_ || node.characters != nullptr || (node.needs_end && !at_end)) {
        reached.push_back(id);
      } else {
        pending.insert(pending.end(), node.next.begin(), node.next.end());
      }
    }
    std::sort(reached.begin(), reached.end());
    return reached;
  }

  // Sweeps over the characters. At each boundary of a node's range, that node starts or stops
  // being one that can read.
  void add_arcs(std::span<const int32_t> subset, Dfa::Arcs& arcs) {
    std::vector<std::pair<int32_t, int32_t>> boundaries;  // character, node
    for (const int32_t id : subset) {
      if (nodes_[id].characters == nullptr) continue;
      budget_.spend(2 * std::ssize(nodes_[id].characters->ranges()));
      for (const auto [low, high] : nodes_[id].characters->ranges()) {
        boundaries.emplace_back(low, id);
        boundaries.emplace_back(high + 1, id);
      }
    }
    std::sort(boundaries.begin(), boundaries.end());
    std::vector<int32_t> reading;  // sorted
    for (size_t index = 0; index + 1 < boundaries.size(); ++index) {
      const auto [low, id] = boundaries[index];
      const auto place = std::ranges::lower_bound(reading, id);
      budget_.spend((reading.end() - place) / 256);
      if (place != reading.end() && *place == id) {
        reading.erase(place);
      } else {
        reading.insert(place, id);
      }
      const int32_t high = boundaries[index + 1].first - 1;
      if (high < low || reading.empty()) continue;
      std::vector<int32_t> targets = reading;
      for (int32_t& target : targets) target = nodes_[target].next[0];
      arcs.add({low, high}, {subsets_.intern(closure(std::move(targets), false, false))});
    }
  }

  Budget& budget_;
  CharSet all_ = CharSet::all();
  std::vector<Node> nodes_;
  int32_t start_ = 0;
  int32_t accept_ = 0;
  Interner<int32_t> subsets_;
  std::vector<int32_t> seen_;  // [node]: the stamp of the last closure that came by
  int32_t stamp_ = 0;
};

}  // namespace

Dfa determinise(const Expression& expression, Span span, Budget& budget) {
  return Nfa(expression, span, budget).determinise().minimised(budget);
}

}  // namespace tacit::grammar
