#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "base/token.h"
#include "grammar/interner.h"
#include "grammar/network.h"

namespace tacit::grammar {

using StateId = int32_t;

// Reads text against a network, by Earley's method, so that left recursion and ambiguity are no
// trouble. An item refers to its callers by their content rather than by a position in the text.
// Equal situations therefore get the same state, and each transition is worked out only once: the
// table is a deterministic automaton that grows as it is used.
//
// An ambiguous grammar can read a text in ever more ways. A transition that takes too many steps
// keeps only the readings that it has found by then. Each can be completed, so that forbids some
// valid texts, but never allows a wrong one or leads to a dead end.
class StateTable {
 public:
  static constexpr StateId kDead = 0;

  explicit StateTable(const Network& network);

  StateId start();

  StateId after_byte(StateId state, uint8_t byte) {
    const StateId known = transitions_[state * classes_ + network_.byte_class[byte]];
    return known != kUnknown ? known : find_transition(state, byte);
  }
  bool knows(StateId state, uint8_t byte) const {
    return transitions_[state * classes_ + network_.byte_class[byte]] != kUnknown;
  }
  StateId after_special(StateId state, TokenId token);

  // Tells the rules that count tokens that one has ended.
  StateId count_token(StateId state);

  bool accepts(StateId state) const;
  bool opens_set(StateId state) const;  // see Node
  std::vector<TokenId> specials(StateId state) const;

  // The same state as `state` of another table for this network.
  StateId import(const StateTable& other, StateId state);

  const Network& network() const { return network_; }
  size_t bytes() const;

  // The work done so far, in a Budget's unit.
  int64_t steps() const { return steps_; }
  bool has_dropped_readings() const { return has_dropped_readings_; }

  // From now on, a transition keeps very few readings.
  void economise();

 private:
  static constexpr StateId kUnknown = -1;
  // An item at one of these nodes only marks its state.
  static constexpr NodeId kAccepting = -2;
  static constexpr NodeId kOpensSet = -1;
  static constexpr int32_t kNoCallers = -1;
  static constexpr int32_t kCallersHere = -2;  // the list that is being made, or that holds it

  // A place in a call of `rule`, which one of the list `callers` made.
  struct Item {
    NodeId node = 0;
    int32_t count = 0;  // in a permutation, an index into part_lists_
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

  StateId find_transition(StateId state, uint8_t byte);
  Item moved(Item item, const Edge& edge) const;
  StateId close();
  void intern_callers();
  bool visit(const Item& item);
  void expand(const Item& item);
  void expand_permutation(const Item& item);
  void call(NodeId rule, const Item& resume);
  void resume_callers(const Item& item);
  StateId intern_items();

  const Network& network_;
  int64_t classes_;
  int64_t steps_per_transition_;
  int64_t steps_ = 0;
  bool has_dropped_readings_ = false;
  Interner<Item> states_;             // sorted; only the items that can read something
  Interner<Caller> caller_lists_;     // sorted; they refer only to earlier lists
  Interner<int32_t> part_lists_;      // sorted indices among the edges of a node
  std::vector<StateId> transitions_;  // [state, byte class]

  // Scratch for close().
  std::vector<Item> pending_;
  std::vector<Item> items_;
  std::vector<Caller> callers_;
  std::vector<Visit> visits_;
  std::vector<int32_t> last_visit_;  // [node]
};

}  // namespace tacit::grammar
