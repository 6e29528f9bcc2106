#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <set>
#include <span>

#include "base/token.h"

namespace tacit {

inline int64_t common_prefix(std::span<const TokenId> a, std::span<const TokenId> b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

// The edges of a tree whose nodes each hold a run of tokens. A Node has an `id`, a name for its
// `parent`, and `run()`, none of which may change while it is in the index.
//
// Siblings are sorted by their tokens, so the one that has most in common with any given tokens is
// next to where those would be.
template <class Node>
class ChildIndex {
 public:
  using Id = decltype(Node::id);
  using Parent = decltype(Node::parent);

  struct Closest {
    Node* node = nullptr;
    int64_t common = 0;  // leading tokens; 0 if there is no node
  };

  void insert(Node& node) { nodes_.insert(&node); }

  // Returns whether it was there.
  bool erase(Node& node) { return nodes_.erase(&node) > 0; }

  Closest closest(const Parent& parent, std::span<const TokenId> tokens) const {
    Closest best;
    const auto consider = [&](Node* node) {
      const int64_t common = node->parent == parent ? common_prefix(node->run(), tokens) : 0;
      if (common > best.common) best = {node, common};
    };
    const auto next = nodes_.lower_bound(Key{parent, tokens, Id{}});
    if (next != nodes_.begin()) consider(*std::prev(next));
    if (next != nodes_.end()) consider(*next);
    return best;
  }

 private:
  struct Key {
    const Parent& parent;
    std::span<const TokenId> tokens;
    const Id& id;
  };

  struct Less {
    using is_transparent = void;

    static Key key(const Key& given) { return given; }
    static Key key(const Node* node) { return {node->parent, node->run(), node->id}; }

    bool operator()(const auto& left, const auto& right) const {
      const Key a = key(left);
      const Key b = key(right);
      if (a.parent != b.parent) return a.parent < b.parent;
      const auto order = std::lexicographical_compare_three_way(a.tokens.begin(), a.tokens.end(),
                                                                b.tokens.begin(), b.tokens.end());
      return std::is_eq(order) ? a.id < b.id : std::is_lt(order);
    }
  };

  std::set<Node*, Less> nodes_;
};

}  // namespace tacit
