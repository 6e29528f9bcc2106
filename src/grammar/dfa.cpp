#include "grammar/dfa.h"

#include <algorithm>
#include <utility>

#include "grammar/interner.h"

namespace tacit::grammar {

Dfa Dfa::explore(const Key& start, FunctionRef<bool(const Key&, Arcs&)> describe, Budget& budget) {
  Dfa dfa;
  Interner<int32_t> keys;
  keys.intern(start);
  Arcs arcs;
  for (int32_t id = 0; id < keys.size(); ++id) {
    Key key;
    std::ranges::copy(keys[id], key.begin());
    arcs.list_.clear();
    State state{.accepts = describe(key, arcs)};
    budget.spend(12 + 2 * std::ssize(arcs.list_));
    for (const auto& [characters, target_key] : arcs.list_) {
      const int32_t target = keys.intern(target_key);
      Arc* last = state.arcs.empty() ? nullptr : &state.arcs.back();
      if (last != nullptr && last->target == target &&
          last->characters.high + 1 == characters.low) {
        last->characters.high = characters.high;
      } else {
        state.arcs.push_back({characters, target});
      }
    }
    dfa.states_.push_back(std::move(state));
  }
  dfa.remove_dead_ends();
  return dfa;
}

Dfa Dfa::any_text() {
  Dfa dfa;
  dfa.states_.push_back({.accepts = true});
  const CharSet all = CharSet::all();
  for (const CodeRange range : all.ranges()) dfa.states_[0].arcs.push_back({range, 0});
  return dfa;
}

// A trie. UTF-8 sorts as its characters do, so a new arc always goes last.
Dfa Dfa::of_texts(std::span<const std::string> texts, Budget& budget) {
  std::vector<std::string_view> sorted(texts.begin(), texts.end());
  std::sort(sorted.begin(), sorted.end());
  Dfa dfa;
  if (!sorted.empty()) dfa.states_.emplace_back();
  for (std::string_view text : sorted) {
    budget.spend(1 + 6 * std::ssize(text));
    int32_t state = 0;
    while (!text.empty()) {
      const int32_t code = take_character(text);
      std::vector<Arc>& arcs = dfa.states_[state].arcs;
      const bool is_new = arcs.empty() || arcs.back().characters.low != code;
      if (is_new) arcs.push_back({{code, code}, static_cast<int32_t>(dfa.states_.size())});
      state = arcs.back().target;
      if (is_new) dfa.states_.emplace_back();
    }
    dfa.states_[state].accepts = true;
  }
  return dfa;
}

Dfa Dfa::intersect(const Dfa& other, Budget& budget) const {
  return combine(other, /*in_other=*/true, budget);
}

Dfa Dfa::subtract(const Dfa& other, Budget& budget) const {
  return combine(other, /*in_other=*/false, budget);
}

// The texts of this that are, or are not, in the other.
Dfa Dfa::combine(const Dfa& other, bool in_other, Budget& budget) const {
  if (empty()) return {};
  constexpr int32_t kOutside = -1;
  const State outside;
  const auto describe = [&](const Key& key, Arcs& arcs) {
    const State& mine = states_[key[0]];
    const State& theirs = key[1] == kOutside ? outside : other.states_[key[1]];
    budget.spend(std::ssize(mine.arcs) / 4 + std::ssize(theirs.arcs) / 4);
    auto next = theirs.arcs.begin();
    for (const auto& [characters, target] : mine.arcs) {
      for (int32_t low = characters.low; low <= characters.high;) {
        while (next != theirs.arcs.end() && next->characters.high < low) ++next;
        const int32_t their_low = next == theirs.arcs.end() ? kUnbounded : next->characters.low;
        const bool inside = their_low <= low;
        const int32_t high =
            std::min(characters.high, inside ? next->characters.high : their_low - 1);
        if (inside || !in_other) arcs.add({low, high}, {target, inside ? next->target : kOutside});
        low = high + 1;
      }
    }
    return mine.accepts && theirs.accepts == in_other;
  };
  return explore({0, other.empty() ? kOutside : 0}, describe, budget);
}

Dfa Dfa::with_min_length(int32_t characters, Budget& budget) const {
  if (empty()) return {};
  const auto describe = [&](const Key& key, Arcs& arcs) {
    const State& state = states_[key[0]];
    const int32_t missing = key[1];
    for (const Arc& arc : state.arcs) {
      arcs.add(arc.characters, {arc.target, std::max(missing - 1, 0)});
    }
    return state.accepts && missing == 0;
  };
  return explore({0, characters}, describe, budget);
}

bool Dfa::contains(std::string_view text) const {
  if (empty()) return false;
  const State* state = states_.data();
  while (!text.empty()) {
    const int32_t code = take_character(text);
    const auto arc = std::ranges::partition_point(
        state->arcs, [&](const Arc& candidate) { return candidate.characters.high < code; });
    if (arc == state->arcs.end() || arc->characters.low > code) return false;
    state = &states_[arc->target];
  }
  return state->accepts;
}

std::vector<int32_t> Dfa::distances() const {
  std::vector<std::vector<int32_t>> sources(states_.size());
  std::vector<int32_t> distances(states_.size(), kUnbounded);
  std::vector<int32_t> queue;
  for (int32_t id = 0; id < std::ssize(states_); ++id) {
    for (const Arc& arc : states_[id].arcs) sources[arc.target].push_back(id);
    if (!states_[id].accepts) continue;
    distances[id] = 0;
    queue.push_back(id);
  }
  for (size_t next = 0; next < queue.size(); ++next) {
    for (const int32_t source : sources[queue[next]]) {
      if (distances[source] != kUnbounded) continue;
      distances[source] = distances[queue[next]] + 1;
      queue.push_back(source);
    }
  }
  return distances;
}

int32_t Dfa::count_texts(int32_t limit) const {
  if (empty()) return 0;
  std::vector<int32_t> arcs_left(states_.size());  // that lead to each state
  for (const State& state : states_) {
    for (const Arc& arc : state.arcs) ++arcs_left[arc.target];
  }
  if (arcs_left[0] > 0) return limit;
  std::vector<int64_t> paths(states_.size());  // from the start
  paths[0] = 1;
  std::vector<int32_t> ready = {0};
  int64_t texts = 0;
  for (size_t next = 0; next < ready.size(); ++next) {
    const int32_t id = ready[next];
    if (states_[id].accepts) texts += paths[id];
    for (const auto& [characters, target] : states_[id].arcs) {
      const int64_t more = paths[id] * (characters.high - characters.low + 1);
      paths[target] = std::min<int64_t>(paths[target] + more, limit);
      if (--arcs_left[target] == 0) ready.push_back(target);
    }
  }
  const bool has_loop = ready.size() < states_.size();
  return has_loop ? limit : static_cast<int32_t>(std::min<int64_t>(texts, limit));
}

void Dfa::remove_dead_ends() {
  std::vector<int32_t> new_ids = distances();
  std::vector<State> kept;
  for (size_t id = 0; id < states_.size(); ++id) {
    if (new_ids[id] == kUnbounded) continue;
    new_ids[id] = static_cast<int32_t>(kept.size());
    kept.push_back(std::move(states_[id]));
  }
  for (State& state : kept) {
    for (Arc& arc : state.arcs) arc.target = new_ids[arc.target];
    std::erase_if(state.arcs, [](const Arc& arc) { return arc.target == kUnbounded; });
  }
  states_ = std::move(kept);
}

}  // namespace tacit::grammar
