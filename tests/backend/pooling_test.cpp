// An indexer that chooses runs of positions.

#include <array>
#include <cmath>

#include "backend/harness.h"

namespace tacit::test {
namespace {

TEST_P(OpTest, APoolsKeyIsTheWeightedMeanOfEachChannel) {
  for (const CacheType type : {CacheType::kAuto, CacheType::kFp8}) {
    BackendOptions chosen = options();
    chosen.cache_type = type;
    Bench bench(chosen);
    const CacheStream* keys = bench->declare_cache_stream(1, 2);
    const CacheStream* gates = bench->declare_cache_stream(1, 2);
    bench->load(2 * kPageSlots, {});
    // The first channel's weights are 1 to 3 from the bias, and the second's 1 to e^2 from the
    // gates.
    const Vector bias = bench->upload(std::array{0.F, 0.F, std::log(3.F), 0.F});
    const Rows own = bench.rows_of({4, 1, 8, 2, 5, 6}, 2);
    const Rows logits = bench.rows_of({1, -1, 1, 1, 0, 0}, 2);
    Step step;
    step.add_sequence(std::array{1}, std::vector<TokenId>(3), 0);
    bench->begin_step(step);
    bench->enqueue(op::CacheWrite{own, keys});
    bench->enqueue(op::CacheWrite{logits, gates});
    bench->enqueue(op::PoolKeys{own, keys, gates, bias});
    const float ratio = std::exp(2.F);
    const std::vector<float> expected{4, 1, 7, (1 + 2 * ratio) / (1 + ratio), 5, 6};
    EXPECT_LE(relative_errors(bench.results(own), expected).largest, kFloatError);
  }
}

// The last sequence's rows are a tree. Small whole numbers make every score exact.
Scenario pooled_attention(const std::vector<SequenceShape>& shapes, int64_t top_k, int64_t pool,
                          bool attends) {
  return [=](Bench& bench) {
    constexpr int64_t kHeads = 4;
    constexpr int64_t kDim = 32;
    const Sequences sequences(shapes);
    Step step = sequences.added();
    std::vector<int32_t> parents(shapes.back().added - 1);
    for (int32_t node = 0; node < std::ssize(parents); ++node)
      parents[node] = node % 3 == 2 ? node / 2 : node;
    step.branch(parents);
    const CacheStream* keys = bench->declare_cache_stream(1, kDim);
    LatentAttention attention{bench->declare_cache_stream(1, kDim),
                              bench.matrix(WeightType::kF32, {kHeads, kDim, kDim}),
                              bench.matrix(WeightType::kF32, {kHeads, kDim, kDim}),
                              0.2F,
                              {.top_k = top_k, .pool = pool}};
    bench->load(sequences.pool_slots(), {});
    bench.fill_cache(*keys, sequences, Values::kWhole);
    bench.fill_cache(*attention.latents, sequences, Values::kWhole);
    Selection& selection = attention.selection;
    selection.slots = bench.array(std::vector<int32_t>(step.rows() * selection.stride(), -1));
    const Rows queries = bench.rows(step.rows(), kHeads * kDim, Values::kWhole);
    const Rows head_weights = bench.rows(step.rows(), kHeads, Values::kWhole);
    const Rows out = bench.rows(step.rows(), kHeads * kDim);
    bench->begin_step(step);
    bench->enqueue(op::Select{queries, head_weights, keys, selection});
    if (attends) {
      bench->enqueue(op::Mla{queries, attention, out});
      return bench.results(out);
    }
    const std::vector<int32_t> slots =
        bench.read(selection.slots, step.rows() * selection.stride());
    std::vector<float> seen;
    for (int64_t row = 0; row < step.rows(); ++row) {
      if (!selection.limits(step.positions[row])) continue;
      const auto first = slots.begin() + row * selection.stride();
      seen.insert(seen.end(), first, first + selection.seen(step.positions[row]));
    }
    return seen;
  };
}

TEST_P(OpTest, SelectChoosesTheReferencesRunsAndAttentionSeesThem) {
  const std::vector<SequenceShape> shapes{{0, 45}, {700, 1}, {2500, 3}, {301, 14}};
  for (const auto& [top_k, pool] : {std::pair(16, 4), {256, 4}, {288, 16}, {30, 2}}) {
    SCOPED_TRACE(top_k);
    const Scenario choice = pooled_attention(shapes, top_k, pool, /*attends=*/false);
    EXPECT_EQ(run(options(), choice), run(kReference, choice));
    expect_matches_reference(pooled_attention(shapes, top_k, pool, /*attends=*/true),
                             3 * kBf16Error + GetParam().weight_rounding);
  }
}

// Runs of two. The tree's rows 1 and 2 both end the third, and only row 2's key is worth choosing.
TEST_P(OpTest, EachBranchOfATreeIsScoredByItsOwnPooledKeysInEitherCache) {
  constexpr int64_t kDim = 32;
  for (const CacheType type : {CacheType::kAuto, CacheType::kFp8}) {
    BackendOptions chosen = options();
    chosen.cache_type = type;
    Bench bench(chosen);
    const Entries entries = bench->declare_entries(kDim, 2);
    bench->load(kPageSlots, {});
    Step step;
    step.add_sequence(std::array{0}, std::vector<TokenId>(9), 0);
    step.branch(std::array{0, 0, 1, 2});
    std::vector<float> values;
    for (const float key : {9, 3, 9, 2, 9, 1, 4, 9, 9}) values.insert(values.end(), kDim, key);
    const Rows keys = bench.rows_of(values, kDim);
    const Rows ones = bench.rows_of(std::vector<float>(values.size(), 1), kDim);
    const Selection out{bench.array(std::vector<int32_t>(27)), 2, 2};
    bench->begin_step(step);
    bench->enqueue(op::WriteEntries{keys, entries});
    bench->enqueue(op::Select{ones, ones.columns(0, 1), entries.stream, out, entries.span(), keys});
    const auto seen_by = [&](int64_t row) {
      return bench.read(out.slots_of(row), out.seen(step.positions[row]));
    };
    EXPECT_EQ(seen_by(5), (std::vector{0, 1}));
    EXPECT_EQ(seen_by(6), (std::vector{4, 6}));
    EXPECT_EQ(seen_by(7), (std::vector{0, 1, 7}));
    EXPECT_EQ(seen_by(8), (std::vector{4, 6, 8}));
  }
}

// Two KV heads of 16 query heads each. The last sequence's rows are a tree.
Scenario sparse_grouped(int64_t dim, Selection selection, bool attends) {
  return [=](Bench& bench) {
    constexpr int64_t kIndexDim = 32;
    const Sequences sequences({{0, 70}, {700, 1}, {1021, 3}, {379, 14}});
    Step step = sequences.added();
    step.branch(std::array{0, 1, 0, 3, 4, 5, 6, 2, 8, 9, 10, 11, 4});
    const CacheStream* keys = bench->declare_cache_stream(1, kIndexDim);
    GroupedAttention attention{bench->declare_cache_stream(2, dim),
                               bench->declare_cache_stream(2, dim),
                               1 / std::sqrt(static_cast<float>(dim)), selection};
    bench->load(sequences.pool_slots(), {});
    for (const CacheStream* stream : {keys, attention.keys, attention.values}) {
      bench.fill_cache(*stream, sequences, Values::kWhole);
    }
    const int64_t count = step.rows() * selection.heads * selection.stride();
    attention.selection.slots = bench.array(std::vector<int32_t>(count, -1));
    const Rows index_queries = bench.rows(step.rows(), 2 * kIndexDim, Values::kWhole);
    const Rows weights = bench.rows_of(std::vector<float>(step.rows() * 2, 1), 2);
    const Rows queries = bench.rows(step.rows(), 32 * dim, Values::kExact);
    const Rows out = bench.rows(step.rows(), 32 * dim);
    bench->begin_step(step);
    if (selection.takes_own_run) {
      bench->enqueue(op::SelectByBestKey{index_queries, keys, attention.selection});
    } else {
      bench->enqueue(op::Select{index_queries, weights, keys, attention.selection});
    }
    if (attends) {
      bench->enqueue(op::Gqa{queries, attention, out});
      return bench.results(out);
    }
    std::vector<float> seen;
    for (int64_t row = 0; row < step.rows(); ++row) {
      if (!attention.selection.limits(step.positions[row])) continue;
      for (int64_t head = 0; head < selection.heads; ++head) {
        const std::vector slots = bench.read(attention.selection.slots_of(row, head),
                                             attention.selection.seen(step.positions[row]));
        seen.insert(seen.end(), slots.begin(), slots.end());
      }
    }
    return seen;
  };
}

TEST_P(OpTest, GroupedAttentionSeesTheRunsThatTheReferenceChooses) {
  for (const auto& [dim, selection] :
       {std::pair(32, Selection{.top_k = 16, .pool = 8, .takes_own_run = true, .heads = 2}),
        {128, {.top_k = 256, .pool = 128, .takes_own_run = true, .heads = 2}},
        {256, {.top_k = 32, .pool = 4}}}) {
    SCOPED_TRACE(dim);
    const Scenario choice = sparse_grouped(dim, selection, /*attends=*/false);
    EXPECT_EQ(run(options(), choice), run(kReference, choice));
    expect_matches_reference(sparse_grouped(dim, selection, /*attends=*/true), kBf16Error);
  }
}

TEST_P(OpTest, ARowThatEndsARunItDoesNotChooseDoesNotSeeItself) {
  Bench bench(options());
  const CacheStream* keys = bench->declare_cache_stream(1, 2);
  bench->load(kPageSlots, {});
  Step step;
  step.add_sequence(std::array{0}, std::vector<TokenId>(7), 0);
  // Runs of two, whose keys lie at the odd positions: the second run is best.
  const Rows entries = bench.rows_of({9, 0, 1, 0, 9, 0, 3, 0, 9, 0, 2, 0, 9, 0}, 2);
  const Rows queries = bench.rows_of(std::vector<float>(14, 1), 2);
  const Rows weights = bench.rows_of(std::vector<float>(7, 1), 1);
  const Selection out{bench.array(std::vector<int32_t>(21)), 2, 2};
  bench->begin_step(step);
  bench->enqueue(op::CacheWrite{entries, keys});
  bench->enqueue(op::Select{queries, weights, keys, out});
  EXPECT_EQ(bench.read(out.slots + 5 * out.stride(), out.seen(5)), (std::vector{2, 3}));
  EXPECT_EQ(bench.read(out.slots + 6 * out.stride(), out.seen(6)), (std::vector{2, 3, 6}));
}

}  // namespace
}  // namespace tacit::test
