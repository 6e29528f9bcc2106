// Runs of ops that a GPU fuses into one launch where the rows are few and aligned.

#include <algorithm>
#include <array>

#include "backend/harness.h"

namespace tacit::test {
namespace {

Rows aligned_rows(Bench& bench, int64_t count, int64_t width) {
  return {bench.array(bench.results(bench.rows(count, width))), count, width, width};
}

std::vector<float> values_of(Bench& bench, Rows rows) {
  return bench.read(rows.data, rows.count * rows.width);
}

// The last shape has too many rows.
TEST_P(OpTest, ANormInPlaceReachesTheProductsAfterItAndItsOwnRows) {
  for (const auto& [count, values] : {std::pair(1, 2048), {4, 1536}, {3, 96}, {5, 256}}) {
    SCOPED_TRACE(::testing::Message() << count << " rows of " << values);
    const auto scenario = [rows = count, width = values](bool of_products) -> Scenario {
      return [=](Bench& bench) {
        const Matrix* first = bench.matrix(WeightType::kQ8_0, {40, width});
        const Matrix* second = bench.matrix(WeightType::kBF16, {21, width});
        bench->load(0, {});
        const Rows x = aligned_rows(bench, rows, width);
        const Rows out = bench.rows(rows, 61);
        const std::array projections{Projection{first, out.columns(0, 40), bench.vector(40)},
                                     Projection{second, out.columns(40, 21), {}, true}};
        bench->enqueue(op::RmsNorm{x, bench.vector(width), 0.5F, x});
        bench->enqueue(op::Linear{x, projections});
        return of_products ? bench.results(out) : values_of(bench, x);
      };
    };
    expect_rounds_like_reference(scenario(true));
    expect_matches_reference(scenario(false), 0);
  }
}

struct LatentCase {
  std::vector<SequenceShape> sequences;
  int64_t rank;
  int64_t rotated_from;  // in a query's head, whose first 64 values are absorbed
};

std::vector<float> run_latent_layer(Bench& bench, const LatentCase& shape) {
  constexpr int64_t kHeads = 3;
  constexpr int64_t kRope = 32;
  const Sequences sequences(shape.sequences);
  const int64_t rows = sequences.added().rows();
  const LatentAttention attention{bench->declare_cache_stream(1, shape.rank + kRope),
                                  bench.matrix(WeightType::kQ8_0, {kHeads, shape.rank, 64}),
                                  bench.matrix(WeightType::kQ8_0, {kHeads, 80, shape.rank}), 0.05F};
  bench->load(sequences.pool_slots(), {});
  bench.fill_cache(*attention.latents, sequences, Values::kGaussian);
  const Vector frequencies = bench->upload(std::vector(kRope / 2, 0.3F));
  const Rows queries = aligned_rows(bench, rows, kHeads * (64 + kRope));
  const Rows latent = bench.rows(rows, shape.rank + kRope);
  const Rows compressed = latent.columns(0, shape.rank);
  const Vector weight = bench.vector(shape.rank);
  const Rows out = bench.rows(rows, kHeads * 80);
  bench->begin_step(sequences.added());
  bench->enqueue(
      op::Rope{queries, {frequencies, RopeStyle::kPairs, 64 + kRope, shape.rotated_from}});
  bench->enqueue(op::RmsNorm{compressed, weight, 1e-5F, compressed});
  bench->enqueue(op::Rope{latent, {frequencies, RopeStyle::kPairs, latent.width, shape.rank}});
  bench->enqueue(op::CacheWrite{latent, attention.latents});
  bench->enqueue(op::Mla{queries, attention, out});
  return bench.results(out);
}

// With one split of the keys, fewer than there are teams to merge them, and many. The last rotates
// what the absorption reads, so it cannot run beside it.
TEST_P(OpTest, ADecodeStepsLatentAttentionMatchesTheReferenceWithTheOpsBeforeIt) {
  for (const LatentCase& shape :
       {LatentCase{{{3, 1}}, 512, 64}, LatentCase{{{70, 1}}, 96, 64},
        LatentCase{{{1300, 1}}, 512, 64}, LatentCase{{{2, 3}, {90, 1}}, 512, 64},
        LatentCase{{{5, 1}}, 96, 32}}) {
    SCOPED_TRACE(::testing::Message() << "after " << shape.sequences[0].cached);
    expect_rounds_like_reference([&](Bench& bench) { return run_latent_layer(bench, shape); });
  }
}

// A card runs blocks and warps in another order each time.
TEST_P(OpTest, ADecodeStepsLatentAttentionHasTheSameBitsEachTime) {
  const Scenario scenario = [](Bench& bench) {
    return run_latent_layer(bench, {{{300, 1}}, 512, 64});
  };
  EXPECT_EQ(run(options(), scenario), run(options(), scenario));
}

struct Routed {
  std::vector<int32_t> experts;
  std::vector<float> weights;
  std::vector<uint32_t> counts;
  std::vector<float> sum;
};

enum class Between { kNothing, kRead, kChangeOfLogits };

// Every row's best expert is the same.
Routed route_and_join(const BackendOptions& options, int64_t rows, Between between) {
  const ExpertsConfig config{
      .count = 40, .used = 4, .groups = 4, .groups_used = 2, .normalise = true};
  Bench bench(options);
  const auto stack = [&] {
    return bench.matrix(WeightType::kQ8_0, {config.count, 160, 160}, MatrixUse::kExperts);
  };
  const GatedMlp experts{stack(), stack(), stack()};
  bench->load(0, {});
  const Routing routing{bench->allocate_array<int32_t>(rows * config.used),
                        bench->allocate_array<float>(rows * config.used),
                        config.used,
                        {.counts = bench.array(std::vector<uint32_t>(config.count))}};
  std::vector<float> bias(config.count);
  bias[17] = 5;
  const Rows logits = bench.rows(rows, config.count);
  const Rows change = bench.rows(rows, config.count);
  const Rows sum = bench.rows(rows, 160);
  const op::StartExperts started{bench.rows(rows, 160), experts, routing};
  bench->enqueue(op::Route{logits, bench->upload(bias), config, routing});
  if (between == Between::kRead) bench->read({});
  bench->enqueue(started);
  if (between == Between::kChangeOfLogits) bench->enqueue(op::Add{change, logits});
  bench->enqueue(op::JoinExperts{started, sum});
  return {bench.read(routing.experts, rows * config.used),
          bench.read(routing.weights, rows * config.used),
          bench.read(routing.places.counts, config.count), bench.results(sum)};
}

// A read between the two ops keeps them apart.
TEST_P(OpTest, RoutingHasTheSameBitsAloneAndInTheExpertsLaunch) {
  for (const int64_t rows : {1, 4}) {
    const Routed apart = route_and_join(options(), rows, Between::kRead);
    EXPECT_EQ(apart.counts[17], rows);
    for (const Between between : {Between::kNothing, Between::kChangeOfLogits}) {
      const Routed together = route_and_join(options(), rows, between);
      EXPECT_EQ(together.experts, apart.experts);
      EXPECT_EQ(together.weights, apart.weights);
      EXPECT_EQ(together.counts, apart.counts);
      EXPECT_EQ(together.sum, apart.sum);
    }
  }
}

}  // namespace
}  // namespace tacit::test
