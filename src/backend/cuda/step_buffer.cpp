#include "backend/cuda/step_buffer.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <utility>

#include "backend/row_split.h"
#include "base/arithmetic.h"

namespace tacit::cuda {
namespace {

constexpr int64_t kRowWords = sizeof(StepRow) / sizeof(int32_t);
constexpr int64_t kVisitWords = sizeof(StateVisit) / sizeof(int32_t);

int64_t bytes_for(int64_t rows, int64_t pages, int64_t visits) {
  return (rows * kRowWords + pages + visits * kVisitWords) * int64_t{sizeof(int32_t)};
}

int64_t most_bytes_for(int64_t rows, int64_t pages) {
  return bytes_for(rows, pages, rows * StateVisit::kMostPerRow);
}

// A prompt gets a run of its own. The short sequences and trees between prompts share one.
std::vector<RowRun> find_runs(const Step& step) {
  constexpr int64_t kLeastAdjacentRows = 16;
  std::vector<RowRun> runs;
  for (int64_t sequence = 0; sequence < step.sequences(); ++sequence) {
    const int64_t first = step.row_offsets[sequence];
    const int64_t count = step.row_offsets[sequence + 1] - first;
    if (count == 0) continue;
    const int64_t longest = std::ranges::max(std::span(step.positions).subspan(first, count)) + 1;
    const bool is_tree = !step.ancestors.empty() && step.ancestors[first + count - 1] != 0;
    const bool adjacent = count >= kLeastAdjacentRows && !is_tree;
    if (adjacent || runs.empty() || runs.back().adjacent) {
      runs.push_back({first, count, longest, adjacent});
    } else {
      runs.back().count += count;
      runs.back().longest = std::max(runs.back().longest, longest);
    }
  }
  return runs;
}

}  // namespace

void StepBuffer::reserve_fixed(int64_t rows, int64_t longest) {
  fixed_ = Memory(most_bytes_for(rows, rows * divide_up(longest, kPageSlots)));
  for (Staging& staging : staging_) staging.memory.reserve<std::byte>(fixed_.size());
}

bool StepBuffer::fits_fixed(const Step& step, int64_t rows) const {
  return most_bytes_for(rows, std::ssize(step.pages)) <= fixed_.size();
}

void StepBuffer::upload(const Step& step, int64_t rows) {
  std::byte* fixed = fits_fixed(step, rows) ? fixed_.data() : nullptr;
  show(copy_to_card(step, rows, fixed, overflow_), &step);
}

void StepBuffer::show(Outline whole, const Step* step) {
  whole_ = std::move(whole);
  for (Part& part : parts_) part.outline.reset();
  shown_part_ = nullptr;
  step_ = step;
  is_assumed_ = step == nullptr;
}

void StepBuffer::use_rows(const op::UseRows& use, const RankGroup& group) {
  shown_part_ = nullptr;
  if (use.takes_all()) return;
  Part& part = parts_.at(2 * use.batch.index + (use.own ? 1 : 0));
  if (!part.outline) part.outline = copy_part(use, group, part.memory);
  shown_part_ = &*part.outline;
}

StepBuffer::Outline StepBuffer::copy_part(const op::UseRows& use, const RankGroup& group,
                                          Scratch& memory) {
  if (!is_assumed_) {
    const Step part = use.taken_from(*step_, group.rank(), group.size());
    return copy_to_card(part, part.rows(), nullptr, memory);
  }
  RowRun run = whole_.runs.front();
  run.count = use.batch.rows_of(run.count).size();
  if (use.own) run.count = RowSplit{run.count, group.size()}.count_of(group.rank());
  return {whole_.rows, {run}, {}};
}

StepBuffer::Outline StepBuffer::copy_to_card(const Step& step, int64_t rows, std::byte* fixed,
                                             Scratch& overflow) {
  find_visits(step);
  const int64_t bytes = bytes_for(rows, std::ssize(step.pages), std::ssize(visits_));
  Staging& staging = staging_[uploads_++ % staging_.size()];
  staging.copied.wait();
  auto* out = reinterpret_cast<StepRow*>(staging.memory.reserve<std::byte>(bytes));
  std::fill_n(out, rows, StepRow{});
  for (int64_t sequence = 0; sequence < step.sequences(); ++sequence) {
    const int32_t first = step.row_offsets[sequence];
    for (int32_t row = first; row < step.row_offsets[sequence + 1]; ++row) {
      out[row] = {.ancestors = step.ancestors.empty() ? 0 : step.ancestors[row],
                  .token = step.tokens[row],
                  .position = step.positions[row],
                  .slot = step.slots[row],
                  .page_table =
                      static_cast<int32_t>((rows - row) * kRowWords + step.page_offsets[sequence]),
                  .state = step.states.empty() ? kNoState : step.states[sequence],
                  .earlier_rows = step.positions[row] - step.positions[first]};
    }
  }
  for (size_t row = 0; row < step.output_rows.size(); ++row) {
    out[row].output_source = step.output_rows[row];
  }
  for (int64_t row = 0; const Range visits : sequence_visits_) {
    out[row].visits = static_cast<int32_t>((rows - row) * kRowWords + std::ssize(step.pages) +
                                           visits.begin * kVisitWords);
    out[row++].visit_count = static_cast<int32_t>(visits.size());
  }
  int32_t* pages_end = std::ranges::copy(step.pages, reinterpret_cast<int32_t*>(out + rows)).out;
  std::ranges::copy(visits_, reinterpret_cast<StateVisit*>(pages_end));

  std::byte* memory = fixed != nullptr ? fixed : overflow.reserve<std::byte>(bytes);
  stream_.copy(memory, out, bytes);
  stream_.record(staging.copied);
  Outline outline{reinterpret_cast<const StepRow*>(memory), find_runs(step), {}};
  if (!step.pages.empty()) {
    const auto [lowest, highest] = std::ranges::minmax(step.pages);
    outline.slots = {int64_t{lowest} * kPageSlots, (int64_t{highest} + 1) * kPageSlots};
  }
  return outline;
}

void StepBuffer::assume(RowRun run, const StepRow* rows) {
  show({rows, {run}, {}}, nullptr);
  sequences_ = run.count;
  longest_sequence_ = 1;
}

void StepBuffer::find_visits(const Step& step) {
  visits_.clear();
  sequence_visits_.clear();
  longest_sequence_ = 1;
  const bool has_states = plans_visits_ && !step.states.empty();
  for (int64_t sequence = 0; has_states && sequence < step.sequences(); ++sequence) {
    const int64_t rows = step.row_offsets[sequence + 1] - step.row_offsets[sequence];
    if (rows == 0) continue;
    const int64_t first = std::ssize(visits_);
    add_state_visits(step, sequence, visits_);
    sequence_visits_.push_back({first, std::ssize(visits_)});
    longest_sequence_ = std::max(longest_sequence_, rows);
  }
  std::ranges::sort(sequence_visits_, std::greater(), &Range::size);
  sequences_ = std::ssize(sequence_visits_);
}

}  // namespace tacit::cuda
