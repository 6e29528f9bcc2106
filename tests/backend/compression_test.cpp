// Attention over a window and compressed entries, from step to step.

#include <array>
#include <cmath>
#include <numeric>

#include "backend/harness.h"

namespace tacit::test {
namespace {

struct CompressedShape {
  int64_t ratio = 0;
  int64_t heads = 4;
  int64_t dim = 64;
  int64_t window = 16;
  int64_t top_entries = 0;  // 0: it sees them all
  int64_t delay = 0;
};

constexpr CompressedShape kCompressedShapes[] = {{0},
                                                 {4},
                                                 {4, 4, 64, 16, /*top_entries=*/6},
                                                 {8, 3, 32, 2},
                                                 {128, 2, 64, 130},
                                                 {64, 2, 64, 16, 0, /*delay=*/48},
                                                 {4, 64, 512, 128, 20}};

// One sequence goes through all the ops in `chunks`, each after a row of another sequence, and each
// with `rejected` more rows that are not saved and that the next chunk takes the place of.
Scenario compressed(CompressedShape shape, const std::vector<int32_t>& chunks,
                    int32_t rejected = 0) {
  return [=](Bench& bench) {
    constexpr int64_t kIndexHeads = 3;
    const auto& [ratio, heads, dim, window_size, top_entries, delay] = shape;
    const int64_t halves = ratio == 4 ? 2 : 1;
    const int64_t inputs = ratio > 0 ? 2 * halves * dim : 0;
    const Window window{bench->declare_state((window_size - 1) * dim), window_size - 1};
    const int64_t history = std::max<int64_t>(halves * ratio - 1, 0);
    const Window runs{bench->declare_state(history * inputs), history};
    Entries entries;
    Entries index_keys;
    if (ratio > 0) entries = bench->declare_entries(dim, ratio);
    entries.delay = delay;
    const Window last = delay > 0 ? Window{bench->declare_state(dim), 1} : Window{};
    if (top_entries > 0) index_keys = bench->declare_entries(dim, ratio);
    const int32_t length = std::reduce(chunks.begin(), chunks.end());
    std::vector<int32_t> pages(divide_up(length + rejected, kPageSlots));
    std::iota(pages.rbegin(), pages.rend(), 1);
    bench->reserve_states(2);
    bench->load((std::ssize(pages) + 1) * kPageSlots, {});

    const Vector sinks = bench.vector(heads);
    const Vector bias = bench.vector(std::max<int64_t>(ratio * halves * dim, 1));
    // Whole numbers keep the indexer's scores exact. Its keys are the rows that end runs.
    const int64_t width = dim + heads * dim + kIndexHeads * (dim + 1) + inputs;
    const std::vector<float> all = bench.results(bench.rows(length, width, Values::kWhole));
    std::vector<float> results;
    for (int32_t position = 0; const int32_t chunk : chunks) {
      Step step;
      step.add_sequence(std::array{0}, std::array{0}, 0, 1);
      step.add_sequence(pages, std::vector<TokenId>(chunk + rejected), position, 0);
      std::swap(step.saves[chunk], step.saves.back());
      std::vector<float> values(width, 1);
      values.insert(values.end(), all.begin() + position * width,
                    all.begin() + (position + chunk) * width);
      values.resize(step.rows() * width, 7);
      const Rows in = bench.rows_of(values, width);
      const Rows keys = in.columns(0, dim);
      const Rows run_inputs = in.columns(width - inputs, inputs);
      const Rows pooled = bench.rows_of(std::vector<float>(step.rows() * dim), dim);
      const Rows out = bench.rows_of(std::vector<float>(step.rows() * heads * dim), heads * dim);
      Selection selection;
      if (top_entries > 0) {
        selection = {.top_k = top_entries * ratio, .pool = ratio};
        selection.slots = bench->allocate_array<int32_t>(step.rows() * selection.stride());
      }
      bench->begin_step(step);
      if (ratio > 0) {
        bench->enqueue(op::Compress{run_inputs, bias, runs, ratio, pooled, last});
        bench->enqueue(op::WriteEntries{pooled, entries});
        bench->enqueue(op::SaveWindow{run_inputs, runs});
      }
      if (delay > 0) bench->enqueue(op::SaveWindow{pooled, last});
      if (top_entries > 0) {
        const Rows index = in.columns(dim + heads * dim, kIndexHeads * (dim + 1));
        bench->enqueue(op::WriteEntries{keys, index_keys});
        bench->enqueue(op::Select{index.columns(0, kIndexHeads * dim),
                                  index.columns(kIndexHeads * dim, kIndexHeads), index_keys.stream,
                                  selection, index_keys.span()});
      }
      bench->enqueue(op::WindowAttention{in.columns(dim, heads * dim), keys, window, entries,
                                         selection, sinks, 1 / std::sqrt(static_cast<float>(dim)),
                                         out, delay > 0 ? pooled : Rows{}});
      bench->enqueue(op::SaveWindow{keys, window});
      const std::vector<float> got = bench.results(out.slice(1, chunk));
      results.insert(results.end(), got.begin(), got.end());
      position += chunk;
    }
    return results;
  };
}

TEST_P(OpTest, CompressedAttentionMatchesTheReference) {
  for (const CompressedShape& shape : kCompressedShapes) {
    SCOPED_TRACE(::testing::Message() << "ratio " << shape.ratio << ", heads " << shape.heads);
    // The entries and the softmax's weights are rounded to BF16.
    expect_matches_reference(compressed(shape, {shape.heads > 4 ? 90 : 280, 1}), 2 * kBf16Error);
  }
  expect_matches_reference(compressed({2, 2, 16}, {700, 1}), 2 * kBf16Error);  // two segments
}

TEST_P(OpTest, CompressedAttentionGivesTheSameBitsInAnyChunksAndAfterRejectedDrafts) {
  for (const CompressedShape& shape : std::span(kCompressedShapes).first(6)) {
    SCOPED_TRACE(shape.ratio);
    EXPECT_EQ(run(deterministic(3),
                  compressed(shape, {1, 2, 1, 30, 92, 1, 1, 1, 130, 1}, /*rejected=*/5)),
              run(deterministic(1), compressed(shape, {260})));
  }
}

TEST_P(OpTest, AnEntrysDelayChangesNoBit) {
  const std::vector chunks{70, 1, 55, 1, 1, 1, 60};
  const std::vector<float> at_once = run(deterministic(), compressed({64, 2}, chunks));
  for (const int64_t delay : {16, 48}) {
    EXPECT_EQ(run(deterministic(), compressed({64, 2, 64, 16, 0, delay}, chunks)), at_once)
        << delay;
  }
}

TEST_P(OpTest, AnEntryTakesItsRunsSecondHalvesAndTheFirstOfTheRunBefore) {
  Bench bench(options());
  const Window window{bench->declare_state(12), 3};
  bench->reserve_states(1);
  bench->load(0, {});
  Step step;
  step.add_sequence(std::array{0}, std::vector<TokenId>(4), 0);
  // Each row is two halves of one value, then their gates. The bias triples one term.
  const Rows in = bench.rows_of({1, 10, 0, 0, 2, 20, 0, 0, 3, 30, 0, 0, 4, 40, 0, 0}, 4);
  const Vector bias = bench->upload(std::array{0.F, 0.F, 0.F, std::log(3.F)});
  const Rows out = bench.rows(4, 1);
  bench->begin_step(step);
  bench->enqueue(op::Compress{in, bias, window, 2, out});
  const std::vector<float> expected{0, (10 + 3 * 20) / 4.F, 0, (1 + 2 + 30 + 3 * 40) / 6.F};
  EXPECT_LE(relative_errors(bench.results(out), expected).largest, kFloatError);
}

TEST_P(OpTest, RopeCanTakeThePositionAtWhichTheLastWholeRunBegan) {
  Bench bench(options());
  Step step;
  step.add_sequence(std::array{0}, std::vector<TokenId>(2), 10);
  const Rows rows = bench.rows_of({1, 0, 1, 0}, 2);
  const Rotation rotation{.frequencies = bench->upload(std::array{0.25F}), .head_dim = 2, .run = 4};
  bench->begin_step(step);
  bench->enqueue(op::Rope{rows, rotation});
  const std::vector<float> expected{std::cos(1.F), std::sin(1.F), std::cos(2.F), std::sin(2.F)};
  EXPECT_LE(relative_errors(bench.results(rows), expected).largest, kFloatError);
}

}  // namespace
}  // namespace tacit::test
