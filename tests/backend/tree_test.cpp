// Rows that form a tree, against decoding each node's path in sequence.

#include <cmath>

#include "backend/harness.h"

namespace tacit::test {
namespace {

struct TreeShape {
  int32_t cached = 0;
  int32_t nodes = 0;  // with the root
};

// Across a page, a segment of 256 keys and the top-k used below, up to the largest tree.
constexpr TreeShape kTrees[] = {{0, 9}, {13, 20}, {252, 64}, {600, 12}};

// The tree follows a prefill of this many rows in its step, and a decode row follows it.
constexpr int32_t kRowsBefore = 3;

enum class Decoding { kAsTree, kInSequence };

// A tree in a batch, and a way of running an op on its nodes.
class Tree {
 public:
  // An op on `rows` rows, from `first` of the batch's rows.
  using RowsOp = std::function<void(int64_t first, int64_t rows)>;

  explicit Tree(TreeShape shape)
      : shape_(shape), sequences_({{20, kRowsBefore}, {shape.cached, shape.nodes}, {40, 1}}) {
    std::mt19937 random(shape.nodes);
    for (int32_t node = 1; node < shape.nodes; ++node) {
      parents_.push_back(random() % 2 == 0 ? node - 1 : static_cast<int32_t>(random() % node));
    }
    const Step& chain = sequences_.added();
    for (int64_t sequence = 0; sequence < chain.sequences(); ++sequence) {
      const int32_t first = chain.row_offsets[sequence];
      const int32_t pages = chain.page_offsets[sequence];
      step_.add_sequence(
          std::span(chain.pages).subspan(pages, chain.page_offsets[sequence + 1] - pages),
          std::span(chain.tokens).subspan(first, chain.row_offsets[sequence + 1] - first),
          chain.positions[first]);
      if (sequence == 1) step_.branch(parents_);
    }
  }

  int64_t rows() const { return step_.rows(); }

  void load(Bench& bench, const std::vector<const CacheStream*>& streams) {
    bench->load(sequences_.pool_slots(), {});
    for (const CacheStream* stream : streams) {
      bench.fill_cache(*stream, sequences_, Values::kWhole);
      entries_.emplace_back(stream, bench.rows(rows(), stream->width, Values::kWhole));
    }
  }

  void run(Bench& bench, Decoding decoding, const RowsOp& op) const {
    if (decoding == Decoding::kAsTree) return run_step(bench, step_, 0, op);
    for (int64_t row = 0; row < rows(); ++row) {
      const int64_t node = row - kRowsBefore;
      if (node < 0 || node >= shape_.nodes) {
        run_step(bench, sequences_.alone(row), row, op);
        continue;
      }
      std::vector<int64_t> path{node};
      while (path.front() > 0) path.insert(path.begin(), parents_[path.front() - 1]);
      for (int64_t depth = 0; depth < std::ssize(path); ++depth) {
        run_step(bench, sequences_.alone(kRowsBefore + depth), kRowsBefore + path[depth],
                 path[depth] == node ? op : RowsOp{});
      }
    }
  }

 private:
  void run_step(Bench& bench, const Step& step, int64_t first, const RowsOp& op) const {
    bench->begin_step(step);
    for (const auto& [stream, entries] : entries_) {
      bench->enqueue(op::CacheWrite{entries.slice(first, step.rows()), stream});
    }
    if (op) op(first, step.rows());
    bench->read_array(entries_.front().second.data, 1);  // a step must last until results are read
  }

  TreeShape shape_;
  Sequences sequences_;
  std::vector<int32_t> parents_;
  Step step_;
  std::vector<std::pair<const CacheStream*, Rows>> entries_;
};

Scenario grouped(TreeShape shape, Decoding decoding) {
  return [=](Bench& bench) {
    constexpr int64_t kHeadDim = 32;
    Tree tree(shape);
    const GroupedAttention attention{bench->declare_cache_stream(2, kHeadDim),
                                     bench->declare_cache_stream(2, kHeadDim),
                                     1 / std::sqrt(1.F * kHeadDim)};
    tree.load(bench, {attention.keys, attention.values});
    const Rows queries = bench.rows(tree.rows(), 6 * kHeadDim, Values::kExact);
    const Rows out = bench.rows(tree.rows(), queries.width);
    tree.run(bench, decoding, [&](int64_t first, int64_t rows) {
      bench->enqueue(op::Gqa{queries.slice(first, rows), attention, out.slice(first, rows)});
    });
    return bench.results(out);
  };
}

// Dense if top_k is 0. The indexer's inputs are whole numbers, so its choice is exact.
Scenario latent(TreeShape shape, int64_t top_k, Decoding decoding) {
  return [=](Bench& bench) {
    constexpr int64_t kHeads = 4;
    constexpr int64_t kRank = 64;
    constexpr int64_t kDim = 32;  // of a query's two parts, a value, and an indexer key
    Tree tree(shape);
    LatentAttention attention{bench->declare_cache_stream(1, kRank + kDim),
                              bench.matrix(WeightType::kF32, {kHeads, kRank, kDim}),
                              bench.matrix(WeightType::kF32, {kHeads, kDim, kRank}),
                              1 / std::sqrt(1.F * kRank)};
    const CacheStream& keys = *bench->declare_cache_stream(1, kDim);
    tree.load(bench, {attention.latents, &keys});
    if (top_k > 0)
      attention.selection = {bench->allocate_array<int32_t>(tree.rows() * top_k), top_k};
    const Rows index_queries = bench.rows(tree.rows(), kHeads * kDim, Values::kWhole);
    const Rows head_weights = bench.rows(tree.rows(), kHeads, Values::kWhole);
    const Rows queries = bench.rows(tree.rows(), kHeads * 2 * kDim, Values::kExact);
    const Rows out = bench.rows(tree.rows(), kHeads * kDim);
    tree.run(bench, decoding, [&](int64_t first, int64_t rows) {
      if (top_k > 0) {
        bench->enqueue(op::Select{index_queries.slice(first, rows), head_weights.slice(first, rows),
                                  &keys, attention.selection});
      }
      bench->enqueue(op::Mla{queries.slice(first, rows), attention, out.slice(first, rows)});
    });
    return bench.results(out);
  };
}

TEST_P(OpTest, ANodeOfATreeHasTheBitsOfItsPathInSequence) {
  for (const TreeShape shape : kTrees) {
    SCOPED_TRACE(::testing::Message() << "cached " << shape.cached);
    EXPECT_EQ(run(deterministic(), grouped(shape, Decoding::kAsTree)),
              run(deterministic(), grouped(shape, Decoding::kInSequence)));
    for (const int64_t top_k : {0, 15, 256}) {
      EXPECT_EQ(run(deterministic(), latent(shape, top_k, Decoding::kAsTree)),
                run(deterministic(), latent(shape, top_k, Decoding::kInSequence)))
          << "top-k " << top_k;
    }
  }
}

TEST_P(OpTest, AttentionOverATreeMatchesTheReference) {
  for (const TreeShape shape : kTrees) {
    SCOPED_TRACE(::testing::Message() << "cached " << shape.cached);
    expect_matches_reference(grouped(shape, Decoding::kAsTree), kBf16Error);
    for (const int64_t top_k : {0, 15, 256}) {
      expect_matches_reference(latent(shape, top_k, Decoding::kAsTree), 2 * kBf16Error);
    }
  }
}

}  // namespace
}  // namespace tacit::test
