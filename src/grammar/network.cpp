#include "grammar/network.h"

#include <algorithm>

namespace tacit::grammar {
namespace {

// Whether nothing but a return can follow. It looks only a little way ahead.
bool only_returns(const Network& network, NodeId id) {
  for (int hops = 0; hops < 16; ++hops) {
    const Node& node = network.nodes[id];
    if (node.edge_count == 0) return node.final;
    const Edge& edge = network.edges[node.first_edge];
    if (node.final || node.edge_count > 1 || edge.kind != Edge::Kind::kEmpty) return false;
    id = edge.target;
  }
  return false;
}

// A call in last place becomes a jump, so that `rest ::= [a-z] rest` does not deepen the stack.
void remove_tail_calls(Network& network) {
  for (const Node& node : network.nodes) {
    if (node.counter.unit != Counter::Unit::kNone) continue;
    for (Edge& edge : std::span(network.edges).subspan(node.first_edge, node.edge_count)) {
      if (edge.kind == Edge::Kind::kCall && only_returns(network, edge.target)) {
        edge = {.target = edge.operand};
      }
    }
  }
}

void classify_bytes(Network& network) {
  std::array<bool, 257> starts_class{};
  for (const Edge& edge : network.edges) {
    if (edge.kind != Edge::Kind::kBytes) continue;
    starts_class[edge.low] = starts_class[edge.high + 1] = true;
  }
  for (int byte = 1; byte < 256; ++byte) {
    network.byte_class[byte] = network.byte_class[byte - 1] + (starts_class[byte] ? 1 : 0);
  }
}

}  // namespace

NodeId NetworkBuilder::add_node(Counter counter) {
  budget_.spend(4);
  nodes_.push_back({.counter = counter});
  return static_cast<NodeId>(nodes_.size() - 1);
}

void NetworkBuilder::add_edge(NodeId from, Edge edge) {
  budget_.spend(4);
  edges_.emplace_back(from, edge);
}

NodeId NetworkBuilder::append(NodeId from, Edge edge) {
  edge.target = add_node();
  add_edge(from, edge);
  return edge.target;
}

NodeId NetworkBuilder::text(NodeId from, std::string_view bytes) {
  if (bytes.empty()) return append(from, {});
  for (const uint8_t byte : bytes) {
    from = append(from, {.kind = Edge::Kind::kBytes, .low = byte, .high = byte});
  }
  return from;
}

NodeId NetworkBuilder::token(NodeId from, TokenId id) {
  return append(from, {.kind = Edge::Kind::kToken, .operand = id});
}

NodeId NetworkBuilder::call(NodeId from, NodeId rule) {
  return append(from, {.kind = Edge::Kind::kCall, .operand = rule});
}

NodeId NetworkBuilder::repeat(NodeId from, NodeId rule, int32_t min, int32_t max) {
  if (min > max) return add_node();
  const NodeId loop = add_node({Counter::Unit::kEdges, min, max});
  set_final(loop);
  add_edge(loop, {.kind = Edge::Kind::kCall, .operand = rule, .target = loop});
  return call(from, loop);
}

NodeId NetworkBuilder::permutation(NodeId from, std::span<const Part> parts, NodeId separator,
                                   int32_t min, int32_t max) {
  const int64_t required = std::ranges::count(parts, Edge::Use::kOnce, &Part::use);
  if (std::max<int64_t>({1, min, required}) > max) return add_node();
  const NodeId before = add_node({Counter::Unit::kParts, min, max});
  const NodeId after = add_node({Counter::Unit::kParts});
  for (const auto [rule, use] : parts) {
    add_edge(before, {.kind = Edge::Kind::kCall, .use = use, .operand = rule, .target = after});
  }
  set_final(after);
  add_edge(after, {.kind = Edge::Kind::kCall, .operand = separator, .target = before});
  return call(from, before);
}

void NetworkBuilder::require(NodeId rule, std::string complaint) {
  required_.emplace_back(rule, std::move(complaint));
}

// The nodes from which a rule can return, with or without `reading`.
std::vector<bool> NetworkBuilder::find_returning(bool reading) const {
  // An edge waits for its target, and a call for its rule too. These lists link the waits by node.
  constexpr int32_t kEnd = -1;
  std::vector<int32_t> first_wait(nodes_.size(), kEnd);
  std::vector<int32_t> next_wait(2 * edges_.size());
  std::vector<int8_t> waits(edges_.size());
  // A permutation waits for all its required parts, and for enough parts.
  std::vector<int32_t> required(nodes_.size());
  std::vector<int32_t> usable(nodes_.size());
  for (int32_t index = 0; index < std::ssize(edges_); ++index) {
    const auto& [from, edge] = edges_[index];
    if (edge.use == Edge::Use::kOnce) ++required[from];
    const auto wait_for = [&](NodeId node) {
      const int32_t wait = 2 * index + waits[index]++;
      next_wait[wait] = std::exchange(first_wait[node], wait);
    };
    if (edge.kind == Edge::Kind::kCall) {
      wait_for(edge.operand);
      const bool repeats = edge.target == from && nodes_[from].final;
      if (!repeats) wait_for(edge.target);
    } else if (reading || edge.kind == Edge::Kind::kEmpty) {
      wait_for(edge.target);
    }
  }

  std::vector<bool> returns(nodes_.size());
  std::vector<NodeId> found;
  for (NodeId id = 0; id < std::ssize(nodes_); ++id) {
    if (nodes_[id].final && nodes_[id].counter.min == 0) found.push_back(id);
  }
  while (!found.empty()) {
    const NodeId id = found.back();
    found.pop_back();
    if (returns[id]) continue;
    returns[id] = true;
    for (int32_t wait = first_wait[id]; wait != kEnd; wait = next_wait[wait]) {
      if (--waits[wait / 2] > 0) continue;
      const auto& [from, edge] = edges_[wait / 2];
      if (edge.use == Edge::Use::kOnce) --required[from];
      const Counter& counter = nodes_[from].counter;
      const bool enough = counter.unit != Counter::Unit::kParts || ++usable[from] >= counter.min;
      if (enough && required[from] == 0) found.push_back(from);
    }
  }
  return returns;
}

Network NetworkBuilder::finish(NodeId root) && {
  const std::vector<bool> alive = find_returning(/*reading=*/true);
  require(root, "no text satisfies the grammar");
  for (const auto& [rule, complaint] : required_) {
    if (!alive[rule]) fail("{}", complaint);
  }
  std::erase_if(edges_, [&](const auto& entry) {
    const Edge& edge = entry.second;
    return !alive[edge.target] || (edge.kind == Edge::Kind::kCall && !alive[edge.operand]);
  });
  const std::vector<bool> nullable = find_returning(/*reading=*/false);

  nodes_.shrink_to_fit();
  Network network{.nodes = std::move(nodes_), .root = root};
  for (const auto& [from, edge] : edges_) ++network.nodes[from].edge_count;
  int32_t end = 0;
  for (NodeId id = 0; id < std::ssize(network.nodes); ++id) {
    Node& node = network.nodes[id];
    end += node.edge_count;
    node.first_edge = end;
    node.nullable = nullable[id];
    if (node.nullable) node.counter.min = 0;  // empty repetitions make up any number
  }
  network.edges.resize(edges_.size());
  for (const auto& [from, edge] : edges_) network.edges[--network.nodes[from].first_edge] = edge;
  remove_tail_calls(network);
  classify_bytes(network);
  return network;
}

}  // namespace tacit::grammar
