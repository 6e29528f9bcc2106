// The ops that read the cache, held to the reference. Every unused slot holds NaN.

#include <algorithm>
#include <cmath>

#include "backend/harness.h"

namespace tacit::test {
namespace {

using Shapes = std::vector<SequenceShape>;

// Contexts on both sides of a segment of 256 keys, and of the top-k of 260 used below.
std::vector<Shapes> step_shapes() {
  return {{{0, 1}}, {{0, 37}}, {{600, 1}}, {{250, 14}}, {{3, 1}, {255, 2}, {520, 3}, {0, 5}}};
}

// An op on `rows` rows, from `first` of the step's added rows.
using RowsOp = std::function<void(int64_t first, int64_t rows)>;

enum class Batching { kTogether, kRowByRow };

void run_rows(Bench& bench, const Sequences& sequences, Batching batching, const RowsOp& op) {
  if (batching == Batching::kTogether) {
    bench->begin_step(sequences.added());
    return op(0, sequences.added().rows());
  }
  for (int64_t row = 0; row < sequences.added().rows(); ++row) {
    const Step step = sequences.alone(row);
    bench->begin_step(step);
    op(row, 1);
    bench.read(bench.rows(1, 1).data, 1);  // a step must last until results are read
  }
}

struct GroupedShape {
  int64_t heads;
  int64_t kv_heads;
  int64_t head_dim;
};

Scenario grouped(GroupedShape shape, const Shapes& shapes,
                 Batching batching = Batching::kTogether) {
  return [=](Bench& bench) {
    const Sequences sequences(shapes);
    const GroupedAttention attention{bench->declare_cache_stream(shape.kv_heads, shape.head_dim),
                                     bench->declare_cache_stream(shape.kv_heads, shape.head_dim),
                                     1 / std::sqrt(1.F * shape.head_dim)};
    bench->load(sequences.pool_slots(), {});
    bench.fill_cache(*attention.keys, sequences, Values::kWhole);
    bench.fill_cache(*attention.values, sequences, Values::kWhole);
    const int64_t count = sequences.added().rows();
    const Rows queries = bench.rows(count, shape.heads * shape.head_dim, Values::kExact);
    const Rows out = bench.rows(count, queries.width);
    run_rows(bench, sequences, batching, [&](int64_t first, int64_t rows) {
      bench->enqueue(op::Gqa{queries.slice(first, rows), attention, out.slice(first, rows)});
    });
    return bench.results(out);
  };
}

TEST_P(OpTest, GroupedAttentionMatchesTheReference) {
  for (const GroupedShape shape : {GroupedShape{9, 3, 64}, {2, 2, 80}, {71, 1, 6}}) {
    for (const Shapes& shapes : step_shapes()) {
      SCOPED_TRACE(::testing::Message() << shape.heads << " heads, cached " << shapes[0].cached);
      expect_matches_reference(grouped(shape, shapes), kBf16Error);  // of the softmax's weights
    }
  }
}

TEST_P(OpTest, GroupedAttentionMatchesTheReferenceAtGlm45AndGraniteSizes) {
  for (const GroupedShape shape : {GroupedShape{96, 8, 128}, {16, 8, 64}}) {
    SCOPED_TRACE(::testing::Message() << shape.heads << " heads");
    expect_matches_reference(grouped(shape, {{260, 1}, {0, 7}}), kBf16Error);
  }
}

TEST_P(OpTest, GroupedAttentionMatchesTheReferenceAtQwen35Size) {
  for (const CacheType type : {CacheType::kAuto, CacheType::kFp8}) {
    BackendOptions chosen = options();
    chosen.cache_type = type;
    const Scenario scenario = grouped({16, 1, 256}, {{130, 1}, {20, 17}});
    const double allowed = GetParam().precision == Precision::kAuto ? kBf16Error : 2 * kFloatError;
    EXPECT_LE(relative_errors(run(chosen, scenario), run(kReference, scenario)).typical, allowed);
  }
}

struct LatentShape {
  int64_t heads;
  int64_t rank;
  int64_t nope;
  int64_t rope;
  int64_t value;
  WeightType type;
};

constexpr LatentShape kGlm5{64, 512, 192, 64, 256, WeightType::kQ8_0};
constexpr LatentShape kSmall{5, 40, 24, 8, 20, WeightType::kF32};

// The attended latents are rounded to int8, and the queries and the softmax's weights to BF16.
constexpr double kLatentError = kInt8Error + 2 * kBf16Error;

Scenario latent(LatentShape shape, const Shapes& shapes, int64_t top_k,
                Batching batching = Batching::kTogether) {
  return [=](Bench& bench) {
    const Sequences sequences(shapes);
    const int64_t count = sequences.added().rows();
    LatentAttention attention{bench->declare_cache_stream(1, shape.rank + shape.rope),
                              bench.matrix(shape.type, {shape.heads, shape.rank, shape.nope}),
                              bench.matrix(shape.type, {shape.heads, shape.value, shape.rank}),
                              1 / std::sqrt(1.F * shape.rank)};
    bench->load(sequences.pool_slots(), {});
    bench.fill_cache(*attention.latents, sequences, Values::kWhole);
    const Selection selection = top_k > 0 ? bench.selection(sequences.added(), top_k) : Selection{};
    const Rows queries = bench.rows(count, shape.heads * (shape.nope + shape.rope), Values::kExact);
    const Rows out = bench.rows(count, shape.heads * shape.value);
    run_rows(bench, sequences, batching, [&](int64_t first, int64_t rows) {
      if (top_k > 0) attention.selection = {selection.slots + first * top_k, top_k};
      bench->enqueue(op::Mla{queries.slice(first, rows), attention, out.slice(first, rows)});
    });
    return bench.results(out);
  };
}

TEST_P(OpTest, LatentAttentionMatchesTheReferenceDenseAndPastTopK) {
  std::vector<Shapes> steps = step_shapes();
  steps.push_back({{0, 110}});  // more rows than go through the latent space at once
  for (const int64_t top_k : {0, 15, 260}) {
    for (const Shapes& shapes : steps) {
      SCOPED_TRACE(::testing::Message() << "top-k " << top_k << ", cached " << shapes[0].cached);
      expect_matches_reference(latent(kSmall, shapes, top_k), kLatentError);
    }
  }
}

TEST_P(OpTest, LatentAttentionMatchesTheReferenceAtGlm5Size) {
  expect_matches_reference(latent(kGlm5, {{2046, 3}, {0, 5}}, 2048), kLatentError);
}

TEST_P(OpTest, LatentAttentionMatchesTheReferenceWithoutRope) {
  constexpr LatentShape kGlm53Flash{8, 512, 256, 0, 256, WeightType::kQ8_0};
  expect_matches_reference(latent(kGlm53Flash, {{70, 2}, {0, 3}}, 64), kLatentError);
}

TEST_P(OpTest, AttentionGivesARowTheSameBitsInAnyBatchOnAnyThreads) {
  const Shapes shapes{{250, 30}, {700, 2}};
  EXPECT_EQ(run(deterministic(1), grouped({6, 2, 32}, shapes)),
            run(deterministic(5), grouped({6, 2, 32}, shapes, Batching::kRowByRow)));
  // More segments than two threads take in one wave.
  EXPECT_EQ(run(deterministic(1), grouped({3, 3, 8}, {{5000, 1}})),
            run(deterministic(2), grouped({3, 3, 8}, {{5000, 1}})));
  constexpr LatentShape kWide{40, 64, 32, 16, 32, WeightType::kQ8_0};
  for (const LatentShape shape : {kSmall, kWide}) {
    EXPECT_EQ(run(deterministic(1), latent(shape, shapes, 270)),
              run(deterministic(5), latent(shape, shapes, 270, Batching::kRowByRow)));
  }
  // So many threads that the heads go in the smallest groups.
  EXPECT_EQ(run(deterministic(1), latent(kWide, {{700, 1}}, 270)),
            run(deterministic(16), latent(kWide, {{700, 1}}, 270)));
}

// A CPU has another kernel for the few queries of one row, which the larger batch does not use.
TEST_P(CpuOpTest, DecodeGivesTheBitsOfPrefillWithGroupedQueries) {
  const Shapes shapes{{243, 22}, {0, 19}};
  for (const GroupedShape shape : {GroupedShape{2, 2, 64}, {6, 2, 64}, {7, 1, 128}}) {
    for (const CacheType type : {CacheType::kAuto, CacheType::kFp8}) {
      BackendOptions chosen = options();
      chosen.cache_type = type;
      EXPECT_EQ(run(chosen, grouped(shape, shapes)),
                run(chosen, grouped(shape, shapes, Batching::kRowByRow)))
          << shape.heads;
    }
  }
}

// With small whole numbers every score is exact, so the choice must be too, ties included.
Scenario selection(int64_t heads, int64_t dim, const Shapes& shapes, int64_t top_k) {
  return [=](Bench& bench) {
    const Sequences sequences(shapes);
    const int64_t count = sequences.added().rows();
    const CacheStream& keys = *bench->declare_cache_stream(1, dim);
    bench->load(sequences.pool_slots(), {});
    bench.fill_cache(keys, sequences, Values::kWhole);

    const Selection out = bench.selection(sequences.added(), top_k);
    const Rows queries = bench.rows(count, heads * dim, Values::kWhole);
    const Rows head_weights = bench.rows(count, heads, Values::kWhole);
    bench->begin_step(sequences.added());
    bench->enqueue(op::Select{queries, head_weights, &keys, out});
    const std::vector<int32_t> slots = bench.read(out.slots, count * top_k);
    return std::vector<float>(slots.begin(), slots.end());
  };
}

TEST_P(OpTest, SelectChoosesExactlyTheReferencesPositions) {
  const auto expect_same = [](const Scenario& scenario) {
    EXPECT_EQ(run(options(), scenario), run(kReference, scenario));
  };
  for (const Shapes& shapes : step_shapes()) {
    expect_same(selection(3, 6, shapes, 15));
    expect_same(selection(40, 32, shapes, 260));
  }
  expect_same(selection(32, 128, {{2046, 4}, {5000, 1}}, 2048));
  expect_same(selection(4, 16, {{70'000, 1}, {9000, 1}}, 2048));  // a GPU samples long contexts
  expect_same(selection(2, 4, {{9000, 1}}, 5000));
  expect_same(selection(1, 2, {{30'000, 40}}, 100));  // more than one batch of scores
}

TEST_P(OpTest, SelectChoosesTheSamePositionsWhenThreadsShareARow) {
  const Scenario scenario = selection(2, 4, {{3001, 2}, {7000, 1}}, 50);
  EXPECT_EQ(run(options(16), scenario), run(kReference, scenario));
}

TEST_P(OpTest, AnFp8CacheOfExactValuesChangesNoBit) {
  BackendOptions fp8 = deterministic();
  fp8.cache_type = CacheType::kFp8;
  const Shapes shapes{{250, 14}, {600, 1}};
  for (const Scenario& scenario : {grouped({4, 2, 80}, shapes), grouped({3, 3, 6}, shapes),
                                   latent(kSmall, shapes, 260), selection(40, 32, shapes, 260)}) {
    EXPECT_EQ(run(fp8, scenario), run(deterministic(), scenario));
  }
  // On a GPU, so many heads take the kernel that widens a tile ahead.
  const Scenario wide = latent({16, 512, 32, 64, 32, WeightType::kQ8_0}, {{300, 1}}, 0);
  EXPECT_EQ(run(fp8, wide), run(deterministic(), wide));
}

}  // namespace
}  // namespace tacit::test
