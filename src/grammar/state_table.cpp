#include "grammar/state_table.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace tacit::grammar {

StateTable::StateTable(const Network& network)
    : network_(network),
      classes_(network.byte_class.back() + 1),
      steps_per_transition_(std::min<int64_t>(50'000 + 8 * std::ssize(network.edges), 500'000)),
      last_visit_(network.nodes.size(), -1) {
  intern_items();  // kDead
  part_lists_.intern({});
}

void StateTable::economise() {
  steps_per_transition_ = 256;
}

StateId StateTable::start() {
  pending_ = {{.node = network_.root, .rule = network_.root}};
  return close();
}

StateId StateTable::after_special(StateId state, TokenId token) {
  pending_.clear();
  for (const Item& item : states_[state]) {
    if (item.node < 0) continue;
    for (const Edge& edge : network_.edges_of(network_.nodes[item.node])) {
      if (edge.kind == Edge::Kind::kToken && edge.operand == token) {
        pending_.push_back(moved(item, edge));
      }
    }
  }
  return close();
}

// An item that runs out has already returned, if it could, so it is simply dropped.
StateId StateTable::count_token(StateId state) {
  items_.clear();
  bool counted = false;
  for (Item item : states_[state]) {
    const Counter counter = item.node < 0 ? Counter() : network_.nodes[item.node].counter;
    if (counter.unit == Counter::Unit::kTokens) {
      counted = true;
      if (++item.count > counter.max) continue;
    }
    items_.push_back(item);
  }
  return counted ? intern_items() : state;
}

bool StateTable::accepts(StateId state) const {
  return state != kDead && states_[state].front().node == kAccepting;
}

bool StateTable::opens_set(StateId state) const {
  const std::span<const Item> items = states_[state];
  const size_t index = accepts(state) ? 1 : 0;
  return index < items.size() && items[index].node == kOpensSet;
}

std::vector<TokenId> StateTable::specials(StateId state) const {
  std::vector<TokenId> tokens;
  for (const Item& item : states_[state]) {
    if (item.node < 0) continue;
    for (const Edge& edge : network_.edges_of(network_.nodes[item.node])) {
      if (edge.kind == Edge::Kind::kToken) tokens.push_back(edge.operand);
    }
  }
  return tokens;
}

StateId StateTable::import(const StateTable& other, StateId state) {
  const int32_t lists = other.caller_lists_.size();
  std::vector<bool> needed(lists);
  const auto need = [&](const Item& item) {
    if (item.callers >= 0) needed[item.callers] = true;
  };
  for (const Item& item : other.states_[state]) need(item);
  for (int32_t list = lists - 1; list >= 0; --list) {
    if (!needed[list]) continue;
    for (const Caller& caller : other.caller_lists_[list]) need(caller.resume);
  }

  std::vector<int32_t> new_ids(lists);
  const auto renumbered = [&](Item item) {
    if (item.callers >= 0) item.callers = new_ids[item.callers];
    if (item.node >= 0 && network_.nodes[item.node].counter.unit == Counter::Unit::kParts) {
      item.count = part_lists_.intern(other.part_lists_[item.count]);
    }
    return item;
  };
  for (int32_t list = 0; list < lists; ++list) {
    if (!needed[list]) continue;
    callers_.clear();
    for (const Caller& caller : other.caller_lists_[list]) {
      callers_.push_back({caller.called, renumbered(caller.resume)});
    }
    sort_distinct(callers_);
    new_ids[list] = caller_lists_.intern(callers_);
  }
  items_.clear();
  for (const Item& item : other.states_[state]) items_.push_back(renumbered(item));
  return intern_items();
}

size_t StateTable::bytes() const {
  return states_.bytes() + caller_lists_.bytes() + part_lists_.bytes() +
         transitions_.size() * sizeof(StateId);
}

// Fills in the whole run of bytes that take the same edges as this one.
StateId StateTable::find_transition(StateId state, uint8_t byte) {
  pending_.clear();
  int low = 0;
  int high = 255;
  for (const Item& item : states_[state]) {
    if (item.node < 0) continue;
    const Node& node = network_.nodes[item.node];
    steps_ += 1 + node.edge_count / 16;
    for (const Edge& edge : network_.edges_of(node)) {
      if (edge.kind != Edge::Kind::kBytes) continue;
      if (edge.high < byte) {
        low = std::max(low, edge.high + 1);
      } else if (edge.low > byte) {
        high = std::min(high, edge.low - 1);
      } else {
        low = std::max<int>(low, edge.low);
        high = std::min<int>(high, edge.high);
        pending_.push_back(moved(item, edge));
      }
    }
  }
  std::ranges::sort(pending_, std::greater(), &Item::callers);  // as in resume_callers()
  const StateId next = pending_.empty() ? kDead : close();
  const auto row = transitions_.begin() + state * classes_;
  std::fill(row + network_.byte_class[low], row + network_.byte_class[high] + 1, next);
  return next;
}

StateTable::Item StateTable::moved(Item item, const Edge& edge) const {
  const Counter& counter = network_.nodes[item.node].counter;
  item.node = edge.target;
  // Where there is no maximum, counting past the minimum would only make states differ.
  const bool matters = counter.max != kUnbounded || item.count < counter.min;
  if (counter.unit == Counter::Unit::kEdges && matters) ++item.count;
  return item;
}

// Makes a state of the pending items and all that they lead to without reading.
StateId StateTable::close() {
  for (const Visit& earlier : visits_) last_visit_[earlier.item.node] = -1;
  visits_.clear();
  items_.clear();
  callers_.clear();
  const int64_t last_step = steps_ + steps_per_transition_;
  while (!pending_.empty()) {
    if (steps_ > last_step && !items_.empty() && items_.back().node != kOpensSet) {
      has_dropped_readings_ = true;
      break;
    }
    const Item item = pending_.back();
    pending_.pop_back();
    if (visit(item)) expand(item);
  }
  steps_ += classes_ / 4 + std::ssize(items_) + std::ssize(callers_);
  if (!callers_.empty()) intern_callers();
  return intern_items();
}

// Each rule that was called gets a list of its own callers, once those have theirs. Since a list
// says nothing of other rules, a grammar without recursion has only so many, however ambiguous it
// is. Rules that wait for one another share the last list.
void StateTable::intern_callers() {
  std::vector<NodeId> rules;
  rules.reserve(callers_.size());
  for (const Caller& caller : callers_) rules.push_back(caller.called);
  sort_distinct(rules);
  std::vector<int32_t> lists(rules.size(), kCallersHere);
  const auto list_of = [&](NodeId rule) -> int32_t& {
    return lists[std::ranges::lower_bound(rules, rule) - rules.begin()];
  };
  const auto resolve = [&](Item& item) {
    if (item.callers == kCallersHere) item.callers = list_of(item.rule);
  };

  sort_distinct(callers_);
  for (size_t before = 0; before != callers_.size();) {
    before = callers_.size();
    steps_ += std::ssize(callers_);
    for (auto first = callers_.begin(), last = first; first != callers_.end(); first = last) {
      bool ready = true;
      for (; last != callers_.end() && last->called == first->called; ++last) {
        Item& resume = last->resume;
        resolve(resume);
        ready = ready && (resume.callers != kCallersHere || resume.rule == last->called);
      }
      if (!ready) continue;
      std::sort(first, last);
      list_of(first->called) = caller_lists_.intern({first, std::unique(first, last)});
    }
    std::erase_if(callers_,
                  [&](const Caller& caller) { return list_of(caller.called) != kCallersHere; });
  }
  if (!callers_.empty()) {
    sort_distinct(callers_);
    const int32_t shared = caller_lists_.intern(callers_);
    std::ranges::replace(lists, kCallersHere, shared);
  }
  for (Item& item : items_) resolve(item);
}

// Returns whether the item is new.
bool StateTable::visit(const Item& item) {
  int64_t compared = 0;
  int32_t index = last_visit_[item.node];
  for (; index >= 0 && visits_[index].item != item; index = visits_[index].previous) ++compared;
  steps_ += 1 + compared / 8;
  if (index >= 0) return false;
  visits_.push_back({item, last_visit_[item.node]});
  last_visit_[item.node] = static_cast<int32_t>(visits_.size() - 1);
  return true;
}

void StateTable::expand(const Item& item) {
  const Node& node = network_.nodes[item.node];
  if (node.counter.unit == Counter::Unit::kParts) return expand_permutation(item);
  if (node.opens_set) items_.push_back({.node = kOpensSet});
  const bool counts_edges = node.counter.unit == Counter::Unit::kEdges;
  if (counts_edges && item.count > node.counter.max) return;
  steps_ += node.edge_count / 16;
  bool reads = false;
  for (const Edge& edge : network_.edges_of(node)) {
    const Item next = moved(item, edge);
    if (counts_edges && next.count > network_.nodes[next.node].counter.max) continue;
    if (edge.kind == Edge::Kind::kEmpty) {
      pending_.push_back(next);
    } else if (edge.kind == Edge::Kind::kCall) {
      call(edge.operand, next);
      if (network_.nodes[edge.operand].nullable && !counts_edges) pending_.push_back(next);
    } else {
      reads = true;
    }
  }
  if (reads && item.count <= node.counter.max) items_.push_back(item);
  if (node.final && item.count >= node.counter.min) resume_callers(item);
}

void StateTable::expand_permutation(const Item& item) {
  const Node& node = network_.nodes[item.node];
  const Edge& first = network_.edges_of(node).front();
  const Node& chooser = node.final ? network_.nodes[first.target] : node;
  const std::span<const Edge> parts = network_.edges_of(chooser);
  const std::vector<int32_t> had(part_lists_[item.count].begin(), part_lists_[item.count].end());
  const auto is_new = [&](int32_t part) { return !std::ranges::binary_search(had, part); };
  steps_ += std::ssize(parts) * (1 + std::ssize(had) / 16);

  int32_t required = 0;  // parts that are still to come
  int32_t wanted = chooser.counter.min;
  for (int32_t part = 0; part < std::ssize(parts); ++part) {
    if (!is_new(part)) {
      --wanted;
    } else if (parts[part].use == Edge::Use::kOnce) {
      ++required;
    }
  }
  for (int32_t part = 0; part < std::ssize(parts); ++part) {
    const Edge& edge = parts[part];
    const bool repeats = !is_new(part);
    if (repeats && edge.use != Edge::Use::kAnyNumber) continue;
    const int32_t later =
        std::max(required - (edge.use == Edge::Use::kOnce ? 1 : 0), wanted - (repeats ? 0 : 1));
    if (std::ssize(had) + 1 + later > chooser.counter.max) continue;
    Item next = item;
    if (node.final) {  // some part can follow a separator
      next.node = first.target;
      call(first.operand, next);
      if (network_.nodes[first.operand].nullable) pending_.push_back(next);
      break;
    }
    std::vector<int32_t> longer = had;
    if (!repeats || chooser.counter.max != kUnbounded) {
      longer.insert(std::ranges::upper_bound(longer, part), part);
    }
    next.node = edge.target;
    next.count = part_lists_.intern(longer);
    call(edge.operand, next);
  }
  if (node.final && required == 0 && wanted <= 0) resume_callers(item);
}

void StateTable::call(NodeId rule, const Item& resume) {
  callers_.push_back({rule, resume});
  pending_.push_back({.node = rule, .rule = rule, .callers = kCallersHere});
}

void StateTable::resume_callers(const Item& item) {
  if (item.callers == kCallersHere) return;  // the rule is nullable, so they have gone on already
  if (item.callers == kNoCallers) return items_.push_back({.node = kAccepting});
  const auto callers =
      std::ranges::equal_range(caller_lists_[item.callers], item.rule, {}, &Caller::called);
  steps_ += std::ssize(callers);
  const auto earlier = std::ssize(pending_);
  for (const Caller& caller : callers) {
    pending_.push_back(caller.resume);
    if (caller.resume.callers == kCallersHere) pending_.back().callers = item.callers;
  }
  // The outermost go first, so that the readings nearest to an end are never dropped.
  std::ranges::sort(pending_.begin() + earlier, pending_.end(), std::greater(), &Item::callers);
}

StateId StateTable::intern_items() {
  sort_distinct(items_);
  const StateId state = states_.intern(items_);
  transitions_.resize(states_.size() * classes_, kUnknown);
  return state;
}

}  // namespace tacit::grammar
