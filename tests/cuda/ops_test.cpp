// Ops that the CPU takes from the reference, and sizes at which a GPU changes kernel.

#include <algorithm>
#include <array>
#include <cmath>

#include "backend/harness.h"
#include "backend/self_test.h"

namespace tacit::test {
namespace {

TEST_P(OpTest, TheSelfTestPasses) {
  BackendOptions every_kernel = options();
  every_kernel.int8_prefill = Int8Prefill::kOn;
  self_test(*create_tested_backend(every_kernel));  // throws if it does not
}

TEST_P(OpTest, RopeMatchesTheReferenceAtDistantPositions) {
  for (const RopeStyle style : {RopeStyle::kPairs, RopeStyle::kHalves}) {
    for (const int64_t couples : {3, 32}) {
      const Scenario scenario = [=](Bench& bench) {
        const Sequences sequences({{0, 9}, {200'000, 2}});
        bench->load(sequences.pool_slots(), {});
        std::vector<float> frequencies(couples);
        for (int64_t i = 0; i < couples; ++i) frequencies[i] = std::pow(1e6F, -1.F * i / couples);
        const Rotation rotation{bench->upload(frequencies), style, 2 * couples + 11, 7, 1.25F};
        const Rows x = bench.rows(11, 20 * rotation.head_dim);
        bench->begin_step(sequences.added());
        bench->enqueue(op::Rope{x, rotation});
        return bench.results(x);
      };
      expect_matches_reference(scenario, 0);
    }
  }
}

TEST_P(OpTest, NormsMatchTheReferenceAtRealWidths) {
  for (const int64_t width : {7, 128, 6144}) {
    expect_matches_reference(
        [=](Bench& bench) {
          bench->load(0, {});
          const Rows in = bench.rows(5, width);
          const Rows out = bench.rows(5, width);
          const Vector weight = bench.vector(width);
          bench->enqueue(op::LayerNorm{in, weight, bench.vector(width), 0.1F});
          bench->enqueue(op::RmsNorm{in, weight, 1e-5F, out});
          return bench.results(out);
        },
        0);
  }
}

// Aligned rows have a kernel of their own, but only while nothing else shares the launch.
TEST_P(OpTest, ANormHasTheSameBitsAloneAndAmongOtherOps) {
  for (const int64_t width : {512, 6144}) {
    Bench bench(options());
    bench->load(0, {});
    const Rows given = bench.rows(3, width);
    const Rows in{bench.array(bench.results(given)), 3, width, width};
    const Vector weight = bench.vector(width);
    const Rows alone = bench->allocate_rows(3, width);
    const Rows among = bench.rows(3, width);
    const Rows other = bench.rows(3, 8192);
    bench->enqueue(op::RmsNorm{in, weight, 1e-5F, alone});
    const std::vector<float> expected = bench.read(alone.data, 3 * width);
    bench->enqueue(op::Add{other, other});
    bench->enqueue(op::RmsNorm{given, weight, 1e-5F, among});
    EXPECT_EQ(bench.results(among), expected) << width;
  }
}

// As in grouped-query attention. The heads are spread over blocks, and the ops overlap in part.
TEST_P(OpTest, NormsAndRopeOnPartsOfARowKeepTheirOrder) {
  for (const int32_t rows : {2, 200}) {
    expect_matches_reference(
        [=](Bench& bench) {
          constexpr int64_t kDim = 12;
          const Sequences sequences({{5, rows}});
          bench->load(sequences.pool_slots(), {});
          const Rotation rotation{bench->upload(std::array{1.F, 0.1F, 0.01F}), RopeStyle::kHalves,
                                  kDim, 4, 1};
          const Rows x = bench.rows(rows, 27 * kDim);
          const Rows queries = x.columns(0, 19 * kDim);
          const Rows keys = x.columns(19 * kDim, 3 * kDim);
          const Vector query_norm = bench.vector(kDim);
          const Vector key_norm = bench.vector(kDim);
          bench->begin_step(sequences.added());
          bench->enqueue(op::RmsNorm{queries, query_norm, 1e-5F, queries});
          bench->enqueue(op::RmsNorm{keys, key_norm, 1e-5F, keys});
          bench->enqueue(op::Rope{x.columns(kDim, 21 * kDim), rotation});
          return bench.results(x);
        },
        0);
  }
}

TEST_P(OpTest, GatherCopiesTheOutputRows) {
  const Scenario scenario = [](Bench& bench) {
    const Sequences sequences({{0, 30}, {5, 1}, {0, 9}});
    bench->load(sequences.pool_slots(), {});
    Step step = sequences.added();
    step.output_rows = {3, 29, 30, 39};
    const Rows in = bench.rows(40, 1301);
    const Rows out = bench.rows(4, 1301);
    bench->begin_step(step);
    bench->enqueue(op::GatherOutputs{in, out});
    return bench.results(out);
  };
  EXPECT_EQ(run(options(), scenario), run(kReference, scenario));
}

// As when drafts are accepted: the rows come from an earlier step, which had more.
TEST_P(OpTest, GatherReachesPastTheStepsRows) {
  const Scenario scenario = [](Bench& bench) {
    Step step = Sequences({{7, 2}}).added();
    step.output_rows = {4, 11};
    const Rows out = bench.rows(2, 40);
    const Rows in = bench.rows(12, 29);
    bench->begin_step(step);
    bench->enqueue(op::GatherOutputs{in, out.columns(3, 29)});
    return bench.results(out);
  };
  EXPECT_EQ(run(options(), scenario), run(kReference, scenario));
}

// A shared expert's gate, and the mixes of hyper-connections.
TEST_P(OpTest, FloatProductsWithFewOutputsMatchTheReference) {
  for (const auto& [outputs, inputs] : {std::pair(1, 2048), {1, 64}, {24, 16384}, {24, 256}}) {
    const Scenario scenario = [shape = Shape{outputs, inputs}](Bench& bench) {
      const Matrix* weights = bench.matrix(WeightType::kBF16, shape, MatrixUse::kFloatProduct);
      bench->load(0, {});
      const Rows out = bench.rows(9, weights->outputs);
      bench->project(bench.rows(9, weights->inputs), {weights, out});
      return bench.results(out);
    };
    expect_matches_reference(scenario, 0);
  }
}

// Each op overwrites rows that a product has just read, and whose BF16 copy is therefore stale.
TEST_P(OpTest, ProductsSeeWhatGatesAndHyperConnectionsHaveWritten) {
  expect_matches_reference(
      [](Bench& bench) {
        const HyperConnectionsConfig config{2, 3, 1e-6F};
        const Matrix* weights = bench.matrix(WeightType::kBF16, {16, 256});
        bench->load(0, {});
        const Rows x = bench.rows(3, 256);
        const Rows streams = bench.rows(3, 512);
        const Rows out = bench.rows(3, 16);
        const Sequences sequences({{0, 3}});
        const std::array<Op, 4> ops{
            op::Gate{x, bench.rows(3, 256)},
            op::SpreadStreams{x, bench.rows(3, config.mixes()), streams},
            op::MergeStreams{.streams = streams, .config = config, .out = x},
            op::Gate{x, bench.rows(3, 256), GateFunction::kSilu}};
        bench->begin_step(sequences.added());
        bench->project(x, {weights, out});
        for (const Op& op : ops) {
          bench->enqueue(op);
          bench->project(x, {.weights = weights, .out = out, .accumulate = true});
        }
        return bench.results(out);
      },
      kBf16Error);
}

// With no delta rule to share its launch.
TEST_P(OpTest, AWindowIsSavedByItself) {
  const Scenario scenario = [](Bench& bench) {
    const Window window{bench->declare_state(3 * 16), 3};
    bench->reserve_states(1);
    bench->load(0, {});
    const Sequences sequences({{0, 2}});
    const Rows in = bench.rows(2, 16);
    bench->begin_step(sequences.added());
    bench->enqueue(op::SaveWindow{in, window});
    return bench.read(bench->states().at(0, window.state), window.state.values);
  };
  EXPECT_EQ(run(options(), scenario), run(kReference, scenario));
}

// So a cache on disk means the same on either device.
TEST_P(OpTest, TheCacheExportsTheBytesOfTheCpu) {
  const auto exported = [](BackendOptions chosen, CacheType type) {
    chosen.cache_type = type;
    Bench bench(chosen);
    const Sequences sequences({{0, kPageSlots}});
    const std::array streams{bench->declare_cache_stream(3, 6), bench->declare_cache_stream(1, 576),
                             bench->declare_cache_stream(2, 128)};
    bench->load(sequences.pool_slots(), {});
    bench->begin_step(sequences.added());
    for (const CacheStream* stream : streams) {
      // Rows of every size, with values small enough beside their neighbours to be subnormal.
      std::vector<float> values = bench.results(bench.rows(kPageSlots, stream->width));
      for (int i = 0; i < std::ssize(values); ++i) {
        values[i] = std::ldexp(values[i], static_cast<int>(i / stream->width) * 5 - 40 - i % 7 * 3);
      }
      std::fill_n(values.begin(), stream->width, 0);
      bench->enqueue(op::CacheWrite{bench.rows_of(values, stream->width), stream});
    }
    std::vector<std::byte> bytes(kPageSlots * bench->cache_bytes_per_slot());
    bench->export_slots(sequences.added().slots[0], bytes);
    return bytes;
  };
  for (const CacheType type : {CacheType::kAuto, CacheType::kFp8}) {
    EXPECT_TRUE(exported(options(), type) == exported({GetParam().precision, 1}, type))
        << (type == CacheType::kFp8 ? "FP8" : "auto");
  }
}

using enum WeightType;
constexpr std::array kTunedTypes{kQ4_K, kQ5_K, kQ6_K, kQ8_0, kFP8, kNVFP4, kBF16};
constexpr std::array kLowBitTypes{kQ2_K,  kQ3_K,    kIQ1_S, kIQ1_M,    kIQ2_XXS, kIQ2_XS,
                                  kIQ2_S, kIQ3_XXS, kIQ3_S, kIQ4_NL,   kIQ4_XS,  kQ4_0,
                                  kINT4,  kMXFP4,   kUINT4, kUINT4_128};

// Neither size is a whole number of tiles, where the type allows that.
TEST_P(OpTest, LowBitProductsMatchTheReferenceInEveryKernel) {
  for (const WeightType type : kLowBitTypes) {
    for (const int64_t rows : {1, 12, 200}) {
      SCOPED_TRACE(::testing::Message() << block_layout(type).name << ", rows " << rows);
      const Scenario scenario = [=](Bench& bench) {
        const int64_t inputs = 512 + block_layout(type).values % 256;
        const Matrix* weights = bench.matrix(type, {27, inputs});
        bench->load(0, {});
        const Rows out = bench.rows(rows, 27);
        bench->project(bench.rows(rows, inputs, Values::kExact), {weights, out});
        return bench.results(out);
      };
      expect_matches_reference(scenario, GetParam().weight_rounding);
    }
  }
}

// In each of the kernels, with rows that are whole chunks and aligned, and with others.
TEST_P(OpTest, ARouterIsExactOnAnyNumberOfRows) {
  for (const WeightType type : {kF32, kBF16}) {
    for (const auto& [rows, inputs] : {std::pair(3, 1003), {21, 1003}, {261, 1003}, {70, 512}}) {
      SCOPED_TRACE(::testing::Message() << rows << " rows of " << inputs);
      const Scenario scenario = [=, count = rows, width = inputs](Bench& bench) {
        const Matrix* weights = bench.matrix(type, {71, width}, MatrixUse::kFloatProduct);
        bench->load(0, {});
        const Rows in{bench.array(bench.results(bench.rows(count, width))), count, width, width};
        const Rows out = bench.rows(count, 71);
        bench->project(in, {weights, out, count == 261 ? bench.vector(71) : Vector{}});
        return bench.results(out);
      };
      expect_matches_reference(scenario, 0);
    }
  }
}

// As before an indexer, whose head weights are exact. Few rows take one launch for them all.
TEST_P(OpTest, ProjectionsOfOneInputMatchTheReferenceInWideAndNarrowKernels) {
  for (const int64_t rows : {1, 7, 140}) {
    SCOPED_TRACE(::testing::Message() << "rows " << rows);
    const Scenario scenario = [=](Bench& bench) {
      constexpr int64_t kInputs = 768;
      const std::array matrices{bench.matrix(kQ8_0, {40, kInputs}),
                                bench.matrix(kQ8_0, {5, kInputs}, MatrixUse::kFloatProduct),
                                bench.matrix(kQ8_0, {17, kInputs}),
                                bench.matrix(kQ4_K, {9, kInputs}),
                                bench.matrix(kBF16, {2, kInputs}, MatrixUse::kFloatProduct)};
      bench->load(0, {});
      const Rows out = bench.rows(rows, 73);
      std::vector<Projection> projections;
      for (int64_t first = 0; const Matrix* weights : matrices) {
        projections.push_back({weights, out.columns(first, weights->outputs)});
        first += weights->outputs;
      }
      bench->enqueue(op::Linear{bench.rows(rows, kInputs, Values::kExact), projections});
      return bench.results(out);
    };
    expect_matches_reference(scenario, GetParam().weight_rounding);
  }
}

// A few rows' shared expert runs in the routed ones' launches, whatever the forms of the two.
TEST_P(OpTest, ADecodeStepsExpertsMatchTheReferenceInMixedTypes) {
  struct Mix {
    WeightType gate, up, down, shared;
    int64_t shared_width, rows;
  };
  for (const Mix& mix :
       {Mix{kNVFP4, kNVFP4, kNVFP4, kBF16, 520, 4}, Mix{kIQ2_XS, kIQ3_S, kIQ4_XS, kQ8_0, 32, 3},
        Mix{kQ4_1, kQ2_K, kQ4_K, kQ3_K, 256, 1}, Mix{kQ4_K, kQ4_K, kQ6_K, kQ5_0, 64, 2}}) {
    SCOPED_TRACE(block_layout(mix.gate).name);
    expect_rounds_like_reference([=](Bench& bench) {
      const ExpertsConfig config{.count = 10, .used = 8, .normalise = true};
      const auto stack = [&](WeightType type, int64_t outputs) {
        std::vector<float> scales(config.count, 1);
        scales[3] = 2;
        return bench.matrix(type, {config.count, outputs, 256}, MatrixUse::kExperts, scales);
      };
      const GatedMlp experts{stack(mix.gate, 256), stack(mix.up, 256), stack(mix.down, 40)};
      const GatedMlp shared{bench.matrix(mix.shared, {mix.shared_width, 256}),
                            bench.matrix(mix.shared, {mix.shared_width, 256}),
                            bench.matrix(mix.shared, {40, mix.shared_width})};
      bench->load(0, {});
      const Routing routing{bench->allocate_array<int32_t>(mix.rows * config.used),
                            bench->allocate_array<float>(mix.rows * config.used), config.used};
      const Rows sum = bench.rows(mix.rows, 40);
      const op::StartExperts started{bench.rows(mix.rows, 256), experts, routing};
      bench->enqueue(op::Route{bench.rows(mix.rows, config.count), {}, config, routing});
      bench->enqueue(started);
      bench->enqueue(op::FeedForward{started.in, shared, sum});
      bench->enqueue(op::JoinExperts{started, sum});
      return bench.results(sum);
    });
  }
}

TEST_P(OpTest, WideProductsMatchTheReference) {
  for (const WeightType type : kTunedTypes) {
    for (const int64_t rows : {50, 333}) {
      SCOPED_TRACE(::testing::Message() << block_layout(type).name << ", rows " << rows);
      const Scenario scenario = [=](Bench& bench) {
        const Matrix* weights = bench.matrix(type, {150, 512});
        bench->load(0, {});
        const Rows out = bench.rows(rows, 150);
        const Rows in = bench.rows(rows, 512, Values::kExact);
        bench->project(in, {weights, out, bench.vector(150), true});
        return bench.results(out);
      };
      expect_matches_reference(scenario, GetParam().weight_rounding);
    }
  }
}

// Long enough rows for every warp to take several tiles, from an address that is not aligned.
TEST_P(OpTest, LongProductsMatchTheReference) {
  for (const WeightType type : kTunedTypes) {
    for (const int64_t rows : {1, 12}) {
      SCOPED_TRACE(::testing::Message() << block_layout(type).name << ", rows " << rows);
      const Scenario scenario = [=](Bench& bench) {
        constexpr int64_t kInputs = 27 * 256;
        const Matrix* weights = bench.matrix(type, {50, kInputs});
        bench->load(0, {});
        const Rows out = bench.rows(rows, 50);
        bench->project(bench.rows(rows, kInputs + 1, Values::kWhole).columns(1, kInputs),
                       {weights, out});
        return bench.results(out);
      };
      expect_matches_reference(scenario, GetParam().weight_rounding);
    }
  }
}

// Groups of every size, so that each version of the wide kernels runs.
TEST_P(OpTest, BusyExpertsMatchTheReferenceInWideKernels) {
  expect_rounds_like_reference([](Bench& bench) {
    constexpr int64_t kRows = 200;
    const auto stack = [&](int64_t outputs, int64_t inputs) {
      return bench.matrix(kQ8_0, {3, outputs, inputs}, MatrixUse::kExperts, {1, 2, 0.5F});
    };
    const GatedMlp experts{stack(96, 288), stack(96, 288), stack(36, 96)};
    bench->load(0, {});
    std::vector<int32_t> chosen(kRows);
    for (int64_t row = 0; row < kRows; ++row) chosen[row] = row % 20 < 1 ? 0 : row % 20 < 6 ? 2 : 1;
    const Routing routing{bench.array(chosen), bench.array(std::vector<float>(kRows, 1)), 1};
    const Rows sum = bench.rows(kRows, 36);
    const op::StartExperts started{bench.rows(kRows, 288), experts, routing};
    bench->enqueue(started);
    bench->enqueue(op::JoinExperts{started, sum});
    return bench.results(sum);
  });
}

TEST_P(OpTest, ManyExpertsMatchTheReference) {
  for (const int64_t rows : {3, 90}) {
    SCOPED_TRACE(::testing::Message() << "rows " << rows);
    expect_rounds_like_reference([=](Bench& bench) {
      const ExpertsConfig config{.count = 256, .used = 8, .normalise = true};
      const auto stack = [&] {
        return bench.matrix(WeightType::kQ8_0, {config.count, 32, 32}, MatrixUse::kExperts);
      };
      const GatedMlp experts{stack(), stack(), stack()};
      bench->load(0, {});
      const Routing routing{bench->allocate_array<int32_t>(rows * config.used),
                            bench->allocate_array<float>(rows * config.used), config.used};
      const Rows in = bench.rows(rows, 32);
      const Rows sum = bench.rows(rows, 32);
      bench->enqueue(op::Route{bench.rows(rows, config.count), {}, config, routing});
      const op::StartExperts started{in, experts, routing};
      bench->enqueue(started);
      bench->enqueue(op::JoinExperts{started, sum});
      return bench.results(sum);
    });
  }
}

}  // namespace
}  // namespace tacit::test
