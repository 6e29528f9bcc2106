#include <algorithm>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include "grammar/dfa.h"
#include "grammar/interner.h"

namespace tacit::grammar {
namespace {

// Splits blocks of states until those of a block cannot be told apart. A state is looked at again
// only when one of its targets has moved, so a long chain takes linear time.
class Partition {
 public:
  Partition(const std::vector<Dfa::State>& states, Budget& budget)
      : states_(states),
        budget_(budget),
        sources_(states.size()),
        blocks_(states.size()),
        sizes_{static_cast<int32_t>(states.size())},
        doubtful_(states.size()) {
    for (int32_t id = 0; id < std::ssize(states); ++id) {
      for (const Dfa::Arc& arc : states[id].arcs) sources_[arc.target].push_back(id);
    }
    std::iota(doubtful_.begin(), doubtful_.end(), 0);
    while (!doubtful_.empty()) refine();
  }

  int32_t block(int32_t state) const { return blocks_[state]; }
  size_t size() const { return sizes_.size(); }

 private:
  // Whether it accepts, and then (low, high, block) for each run of characters.
  std::vector<int32_t> signature(const Dfa::State& state) const {
    std::vector<int32_t> list{state.accepts ? 1 : 0};
    for (const auto& [characters, target] : state.arcs) {
      if (list.size() > 1 && list.back() == blocks_[target] &&
          list[list.size() - 2] + 1 == characters.low) {
        list[list.size() - 2] = characters.high;
      } else {
        list.insert(list.end(), {characters.low, characters.high, blocks_[target]});
      }
    }
    return list;
  }

  void refine() {
    std::map<int32_t, std::map<std::vector<int32_t>, std::vector<int32_t>>> groups;  // by block
    for (const int32_t id : std::exchange(doubtful_, {})) {
      budget_.spend(2 + std::ssize(states_[id].arcs) / 2);
      groups[blocks_[id]][signature(states_[id])].push_back(id);
    }
    for (const auto& [block, by_signature] : groups) {
      int64_t unchanged = sizes_[block];
      const std::vector<int32_t>* largest = &by_signature.begin()->second;
      for (const auto& [key, group] : by_signature) {
        unchanged -= std::ssize(group);
        if (group.size() > largest->size()) largest = &group;
      }
      for (const auto& [key, group] : by_signature) {
        if (unchanged > 0 || &group != largest) split_off(group);
      }
    }
    sort_distinct(doubtful_);
  }

  void split_off(const std::vector<int32_t>& group) {
    for (const int32_t id : group) {
      --sizes_[std::exchange(blocks_[id], static_cast<int32_t>(sizes_.size()))];
      doubtful_.insert(doubtful_.end(), sources_[id].begin(), sources_[id].end());
    }
    sizes_.push_back(static_cast<int32_t>(group.size()));
  }

  const std::vector<Dfa::State>& states_;
  Budget& budget_;
  std::vector<std::vector<int32_t>> sources_;  // [state]
  std::vector<int32_t> blocks_;                // [state]
  std::vector<int32_t> sizes_;                 // [block]
  std::vector<int32_t> doubtful_;              // states
};

}  // namespace

Dfa Dfa::minimised(Budget& budget) const {
  if (empty()) return {};
  const Partition partition(states_, budget);
  if (partition.size() == states_.size()) return *this;
  std::vector<int32_t> examples(partition.size());
  for (int32_t id = 0; id < std::ssize(states_); ++id) examples[partition.block(id)] = id;
  const auto describe = [&](const Key& key, Arcs& arcs) {
    const State& state = states_[examples[key[0]]];
    for (const Arc& arc : state.arcs) arcs.add(arc.characters, {partition.block(arc.target)});
    return state.accepts;
  };
  return explore({partition.block(0)}, describe, budget);
}

}  // namespace tacit::grammar
