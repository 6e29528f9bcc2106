#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/token.h"
#include "grammar/budget.h"

// What every kind of specification becomes: automata over bytes and special tokens that can call
// one another. A rule is named by the node at which it starts, and returns at any final node.
namespace tacit::grammar {

using NodeId = int32_t;

struct Edge {
  enum class Kind : uint8_t { kEmpty, kBytes, kToken, kCall };
  enum class Use : uint8_t { kAtMostOnce, kOnce, kAnyNumber };

  Kind kind = Kind::kEmpty;
  uint8_t low = 0;  // the bytes, inclusive
  uint8_t high = 0;
  Use use = Use::kAtMostOnce;  // of a part of a permutation
  int32_t operand = 0;         // the token, or the rule
  NodeId target = 0;
};

// A rule may count, so that `maxLength: 100000` costs no more nodes than `maxLength: 1`. The count
// starts at 0. All the nodes of such a rule have the same unit, and none has an empty edge.
//
// A permutation has two nodes of the unit kParts, and remembers which parts it has had. The first
// calls the parts, and bounds their number. The second is final, and calls the separator.
struct Counter {
  enum class Unit : uint8_t { kNone, kEdges, kTokens, kParts };

  Unit unit = Unit::kNone;
  int32_t min = 0;  // the node is final only from this count on
  // With kEdges, the node cannot be entered with a higher count. With kTokens, it can only return.
  int32_t max = kUnbounded;
};

struct Node {
  int32_t first_edge = 0;
  int32_t edge_count = 0;
  Counter counter;
  bool final = false;
  bool nullable = false;   // it can return without reading anything
  bool opens_set = false;  // it follows the "[" of a JSON array whose items must differ
};

// From each node that an edge leads to, some text reaches a final node. So whatever a network has
// read so far can be completed.
struct Network {
  std::span<const Edge> edges_of(const Node& node) const {
    return std::span(edges).subspan(node.first_edge, node.edge_count);
  }
  size_t bytes() const { return nodes.size() * sizeof(Node) + edges.size() * sizeof(Edge); }

  std::vector<Node> nodes;
  std::vector<Edge> edges;
  NodeId root = 0;
  std::array<uint8_t, 256> byte_class{};  // ascending; no edge tells the bytes of a class apart
};

// The functions that take `from` and return a node append to a path. They add no edge into `from`
// and none out of their result, so alternatives may share a start.
class NetworkBuilder {
 public:
  struct Part {
    NodeId rule = 0;  // not nullable
    Edge::Use use = Edge::Use::kAtMostOnce;
  };

  explicit NetworkBuilder(Budget& budget) : budget_(budget) {}

  Budget& budget() { return budget_; }

  NodeId add_node(Counter counter = {});
  void add_edge(NodeId from, Edge edge);
  void set_final(NodeId node) { nodes_[node].final = true; }
  void set_opens_set(NodeId node) { nodes_[node].opens_set = true; }
  void link(NodeId from, NodeId to) { add_edge(from, {.target = to}); }

  NodeId text(NodeId from, std::string_view bytes);
  NodeId token(NodeId from, TokenId id);
  NodeId call(NodeId from, NodeId rule);
  NodeId repeat(NodeId from, NodeId rule, int32_t min, int32_t max);

  // One part or more, in any order, with the rule `separator` between them. At least `min` of them
  // differ, and there are at most `max`.
  NodeId permutation(NodeId from, std::span<const Part> parts, NodeId separator, int32_t min,
                     int32_t max);

  // Makes finish() throw an Error with `complaint` if no text satisfies `rule`.
  void require(NodeId rule, std::string complaint);

  Network finish(NodeId root) &&;

 private:
  NodeId append(NodeId from, Edge edge);
  std::vector<bool> find_returning(bool reading) const;

  Budget& budget_;
  std::vector<Node> nodes_;
  std::vector<std::pair<NodeId, Edge>> edges_;  // with their sources
  std::vector<std::pair<NodeId, std::string>> required_;
};

}  // namespace tacit::grammar
