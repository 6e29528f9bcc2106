#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "grammar/budget.h"
#include "grammar/char_set.h"

namespace tacit::grammar {

// A set of texts, as a deterministic automaton over characters. Unlike a grammar it can be
// intersected and subtracted, which is how the keywords of a schema combine.
class Dfa {
 public:
  struct Arc {
    CodeRange characters;
    int32_t target = 0;
  };

  struct State {
    std::vector<Arc> arcs;  // sorted and disjoint
    bool accepts = false;
  };

  // What a state stands for while explore() builds it.
  using Key = std::array<int32_t, 4>;

  class Arcs {
   public:
    // In ascending order of characters.
    void add(CodeRange characters, const Key& target) { list_.emplace_back(characters, target); }

   private:
    friend class Dfa;
    std::vector<std::pair<CodeRange, Key>> list_;
  };

  // Has no text.
  Dfa() = default;

  // Has a state for each key that `start` leads to. `describe` adds the arcs of a key, and returns
  // whether it accepts.
  static Dfa explore(const Key& start, FunctionRef<bool(const Key&, Arcs&)> describe,
                     Budget& budget);

  static Dfa any_text();
  static Dfa of_texts(std::span<const std::string> texts, Budget& budget);

  Dfa intersect(const Dfa& other, Budget& budget) const;
  Dfa subtract(const Dfa& other, Budget& budget) const;
  Dfa with_min_length(int32_t characters, Budget& budget) const;

  // The same texts in the fewest states.
  Dfa minimised(Budget& budget) const;

  bool empty() const { return states_.empty(); }
  bool contains(std::string_view text) const;

  // How many texts it has, or `limit` if that is fewer.
  int32_t count_texts(int32_t limit) const;

  // The first is the start. Each leads to one that accepts.
  const std::vector<State>& states() const { return states_; }

  // For each state, the fewest characters after which it accepts, or kUnbounded.
  std::vector<int32_t> distances() const;

 private:
  Dfa combine(const Dfa& other, bool in_other, Budget& budget) const;
  void remove_dead_ends();

  std::vector<State> states_;
};

}  // namespace tacit::grammar
