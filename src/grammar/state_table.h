#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "base/token.h"
#include "grammar/budget.h"
#include "grammar/interner.h"
#include "grammar/network.h"

namespace tacit::grammar {

using StateId = int32_t;

// Reads text against a network, by Earley's method, so that left recursion and ambiguity are no
// trouble. An item refers to its callers by their content rather than by a position in the text.
// Equal situations therefore get the same state, and each transition is worked out only once: the
// table is a deterministic automaton that grows as it is used.
//
// Every function that takes a Budget may add states, and leaves the table whole if it throws.
class StateTable {
 public:
  static constexpr StateId kDead = 0;

  explicit StateTable(const Network& network);

  StateId start(Budget& budget);

  StateId after_byte(StateId state, uint8_t byte, Budget& budget) {
    const StateId known = transitions_[state * classes_ + network_.byte_class[byte]];
    return known != kUnknown ? known : find_transition(state, byte, budget);
  }
  StateId after_special(StateId state, TokenId token, Budget& budget);

  // Tells the rules that count tokens that one has ended.
  StateId count_token(StateId state);

  bool accepts(StateId state) const;
  std::vector<TokenId> specials(StateId state) const;

  // The same state as `state` of another table for this network.
  StateId import(const StateTable& other, StateId state);

  const Network& network() const { return network_; }
  size_t bytes() const;

 private:
  static constexpr StateId kUnknown = -1;
  static constexpr NodeId kAccepting = -1;  // an item at this node marks a state that accepts
  static constexpr int32_t kNoCallers = -1;
  static constexpr int32_t kCallersHere = -2;  // the list that is being made, or that holds it

  // A place in a call of `rule`, which one of the list `callers` made.
  struct Item {
    NodeId node = 0;
    int32_t count = 0;
    NodeId rule = 0;
    int32_t callers = kNoCallers;

    auto operator<=>(const Item&) const = default;
  };

  struct Caller {
    NodeId called = 0;
    Item resume;

    auto operator<=>(const Caller&) const = default;
  };

  struct Visit {
    Item item;
    int32_t previous = 0;  // at the same node, or -1
  };

  StateId find_transition(StateId state, uint8_t byte, Budget& budget);
  Item moved(Item item, const Edge& edge) const;
  StateId close(Budget& budget);
  void intern_callers(Budget& budget);
  bool visit(const Item& item, Budget& budget);
  void expand(const Item& item, Budget& budget);
  void resume_callers(const Item& item, Budget& budget);
  StateId intern_items();

  const Network& network_;
  int64_t classes_;
  Interner<Item> states_;             // sorted; only the items that can read something
  Interner<Caller> caller_lists_;     // sorted; they refer only to earlier lists
  std::vector<StateId> transitions_;  // [state, byte class]

  // Scratch for close().
  std::vector<Item> pending_;
  std::vector<Item> items_;
  std::vector<Caller> callers_;
  std::vector<Visit> visits_;
  std::vector<int32_t> last_visit_;  // [node]
};

}  // namespace tacit::grammar
