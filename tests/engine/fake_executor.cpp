#include "engine/fake_executor.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

namespace tacit::test {
namespace {

uint64_t extend_hash(uint64_t hash, TokenId token) {
  hash = (hash + token + 1) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 29;
}

uint64_t hash_of(std::span<const TokenId> history) {
  return std::accumulate(history.begin(), history.end(), uint64_t{0}, extend_hash);
}

std::optional<ScoredToken> respond(std::span<const TokenId> seen, const OutputTask& task) {
  if (std::ranges::count(seen, kPoisonToken) > 0) return std::nullopt;
  EXPECT_EQ(std::ssize(seen), task.position());
  EXPECT_TRUE(std::ranges::equal(seen.first(seen.size() - task.unseen), task.history));
  return ScoredToken{task.known_token.value_or(fake_next_token(seen)), fake_logprob(seen)};
}

}  // namespace

TokenId fake_next_token(std::span<const TokenId> history) {
  return static_cast<TokenId>(hash_of(history) % kPoisonToken);
}

float fake_logprob(std::span<const TokenId> history) {
  return -static_cast<float>(hash_of(history) % 100000);
}

std::vector<TokenId> fake_reply(std::vector<TokenId> prompt, int64_t length) {
  for (int64_t i = 0; i < length; ++i) prompt.push_back(fake_next_token(prompt));
  return {prompt.end() - length, prompt.end()};
}

FakeExecutor::FakeExecutor(SchedulerLimits limits)
    : limits_(limits), cache_(limits.pages * kPageSlots), states_(limits.states) {}

void FakeExecutor::start(const Step& step, std::span<const OutputTask> tasks) {
  if (before_step) before_step(step);
  check_shape(step, tasks);
  const bool after_plain =
      std::exchange(all_plain_, std::ranges::all_of(tasks, &OutputTask::plain));
  EXPECT_LE(unfinished_.size(), draws && after_plain && all_plain_ ? 1 : 0);
  for (int64_t sequence = 0; sequence < step.sequences(); ++sequence) write_cache(step, sequence);
  if (!states_.empty()) advance_states(step);
  tips_.clear();
  row_hashes_.clear();
  for (const int32_t slot : step.slots) row_hashes_.push_back(cache_.at(slot).hash);
  outputs_.clear();
  for (const int32_t row : step.output_rows) outputs_.push_back(cache_.at(step.slots[row]));

  StepResult result;
  std::vector<std::vector<TokenId>> drafted(tasks.size());
  size_t output = 0;
  for (int64_t sequence = 0; sequence < step.sequences(); ++sequence) {
    const int32_t first = step.row_offsets[sequence];
    const int32_t end = step.row_offsets[sequence + 1];
    EXPECT_EQ(step.page_offsets[sequence + 1] - step.page_offsets[sequence],
              pages_for(step.positions[first] + end - first));
    std::vector<TokenId> seen = read_cache(step, end - 1);
    for (; output < tasks.size() && step.output_rows[output] < end; ++output) {
      const int32_t row = step.output_rows[output];
      if (step.ancestors_of(row) != 0) seen = read_cache(step, row);
      const std::span history = std::span(seen).first(step.positions[row] + 1);
      result.outputs.push_back(respond(history, tasks[output]));
      if (tasks[output].drafted) drafted[output].assign(history.begin(), history.end());
    }
  }
  result.sample_drafted = [drafted](int64_t row, const OutputTask& task) {
    return respond(drafted.at(row), task);
  };
  unfinished_.push_back(std::move(result));
}

void FakeExecutor::start_chains(const Step& roots, const Chains& chains) {
  const int32_t rows = 1 + chains.drafts;
  EXPECT_LE(unfinished_.size(), tips_.empty() ? 0 : 1);
  EXPECT_LE(roots.rows() * rows, std::min(limits_.rows, limits_.output_rows));
  ASSERT_EQ(std::ssize(chains.sequences), roots.rows());
  all_plain_ = false;
  const std::vector<Tip> earlier_tips = std::exchange(tips_, {});
  const std::vector<uint64_t> earlier_hashes = std::exchange(row_hashes_, {});
  StepResult result;
  for (int64_t sequence = 0; sequence < roots.rows(); ++sequence) {
    const Chain& chain = chains.sequences[sequence];
    const TokenId token = roots.tokens[sequence];
    EXPECT_EQ(token < 0, !unfinished_.empty());
    const Tip root = token < 0 ? earlier_tips.at(drawn_token(token))
                               : Tip{token, roots.positions[sequence], chain.source};
    const std::span pages(roots.pages.begin() + roots.page_offsets[sequence],
                          roots.pages.begin() + roots.page_offsets[sequence + 1]);
    const int32_t computed = std::clamp(chain.end - root.position, 0, rows);
    if (computed > 0) {
      ASSERT_GE(std::ssize(pages), pages_for(root.position + computed));
      EXPECT_EQ(earlier_hashes.at(root.source),
                cache_.at(roots.slot_of(sequence, root.position - 1)).hash);
    }
    tips_.push_back(run_chain(root, pages, computed, result));
    result.verified.resize((sequence + 1) * rows);
    result.outputs.resize(result.verified.size());
    row_hashes_.resize(result.verified.size());
  }
  result.sample_drafted = [outputs = result.outputs](int64_t row, const OutputTask& /*task*/) {
    return outputs.at(row);
  };
  unfinished_.push_back(std::move(result));
}

FakeExecutor::Tip FakeExecutor::run_chain(Tip root, std::span<const int32_t> pages, int32_t rows,
                                          StepResult& result) {
  Tip tip = root;
  TokenId token = root.token;
  bool accepted = true;
  for (int32_t position = root.position; position < root.position + rows; ++position) {
    Step step;
    step.add_sequence(pages, {&token, 1}, position);
    write_cache(step, 0);
    const std::vector<TokenId> seen = read_cache(step, 0);
    const std::optional output = respond(seen, {.history = seen});
    const TokenId sampled = output ? output->token : 0;
    if (accepted) tip = {sampled, position + 1, static_cast<int32_t>(result.outputs.size())};
    result.verified.push_back(token);
    result.outputs.push_back(output);
    row_hashes_.push_back(hash_of(seen));
    const bool right = std::bernoulli_distribution(chain_accuracy)(random_);
    accepted &= right && output.has_value();
    token = (sampled + (right ? 0 : 1)) % kPoisonToken;
  }
  return tip;
}

StepResult FakeExecutor::finish() {
  StepResult result = std::move(unfinished_.at(0));
  unfinished_.pop_front();
  return result;
}

TokenId FakeExecutor::resolve(TokenId token) const {
  if (token >= 0) return token;
  return unfinished_.at(0).outputs.at(drawn_token(token)).value_or(ScoredToken{}).token;
}

void FakeExecutor::check_shape(const Step& step, std::span<const OutputTask> tasks) const {
  EXPECT_LE(step.rows(), limits_.rows);
  EXPECT_LE(step.sequences(), limits_.sequences);
  EXPECT_LE(std::ssize(tasks), limits_.output_rows);
  EXPECT_EQ(tasks.size(), step.output_rows.size());
  EXPECT_TRUE(std::ranges::is_sorted(step.output_rows));
  EXPECT_TRUE(step.ancestors.empty() || std::ssize(step.ancestors) == step.rows());
  EXPECT_EQ(step.row_offsets.back(), step.rows());
  EXPECT_EQ(step.page_offsets.back(), std::ssize(step.pages));
  const std::multiset<int32_t> pages(step.pages.begin(), step.pages.end());
  for (const int32_t slot : step.slots) {
    if (pages.count(slot / kPageSlots) != 1) ADD_FAILURE() << "a shared page is written";
  }
}

void FakeExecutor::copy_slots(int64_t from, int64_t to, int64_t count) {
  import_slots(to, bytes_of(from, count * sizeof(Entry)));
}

void FakeExecutor::export_slots(int64_t first, std::span<std::byte> out) {
  std::ranges::copy(bytes_of(first, out.size()), out.begin());
}

void FakeExecutor::import_slots(int64_t first, std::span<const std::byte> in) {
  std::ranges::copy(in, bytes_of(first, in.size()).begin());
}

std::span<std::byte> FakeExecutor::bytes_of(int64_t first, size_t size) {
  EXPECT_LE(first % kPageSlots + size / sizeof(Entry), kPageSlots);
  return std::as_writable_bytes(std::span(cache_).subspan(first)).first(size);
}

void FakeExecutor::write_cache(const Step& step, int64_t sequence) {
  const int32_t first = step.row_offsets[sequence];
  for (int32_t row = first; row < step.row_offsets[sequence + 1]; ++row) {
    const int32_t position = step.positions[row];
    const int32_t place = step.positions[first] + row - first;
    EXPECT_EQ(step.place_seen(row, position), place);
    EXPECT_EQ(step.slots[row], step.slot_of(sequence, place));
    const uint64_t before =
        position == 0 ? 0
                      : cache_.at(step.slot_of(sequence, step.place_seen(row, position - 1))).hash;
    const TokenId token = resolve(step.tokens[row]);
    cache_.at(step.slots[row]) = {token, faulty, extend_hash(before, token)};
  }
}

void FakeExecutor::export_state(int32_t slot, std::span<std::byte> out) {
  std::ranges::copy(std::as_bytes(std::span(&states_.at(slot), 1)), out.begin());
}

void FakeExecutor::import_state(int32_t slot, std::span<const std::byte> in) {
  std::ranges::copy(in, std::as_writable_bytes(std::span(&states_.at(slot), 1)).begin());
}

void FakeExecutor::accept_drafts(const Step& step) {
  ASSERT_EQ(std::ssize(step.output_rows), step.rows());
  for (int64_t row = 0; row < step.rows(); ++row) {
    EXPECT_EQ(outputs_.at(step.output_rows[row]).hash, cache_.at(step.slots[row]).hash);
  }
  advance_states(step);
}

// The rows' entries have been written, and a state is a copy of its last row's.
void FakeExecutor::advance_states(const Step& step) {
  ASSERT_EQ(std::ssize(step.states), step.sequences());
  ASSERT_EQ(std::ssize(step.saves), step.rows());
  for (int64_t sequence = 0; sequence < step.sequences(); ++sequence) {
    const int32_t first = step.row_offsets[sequence];
    const std::span saves =
        std::span(step.saves).subspan(first, step.row_offsets[sequence + 1] - first);
    const int64_t count = std::ssize(saves) - std::ranges::count(saves, kNoState);
    const int32_t from = step.states[sequence];
    if (const int32_t position = step.positions[first]; position > 0) {
      EXPECT_EQ(states_.at(from).hash, cache_.at(step.slot_of(sequence, position - 1)).hash)
          << "a foreign state at position " << position;
      EXPECT_EQ(states_.at(from).faulty, 0);
    }
    for (int32_t row = first; const int32_t slot : saves) {
      EXPECT_TRUE(step.ancestors_of(row) == 0 ||
                  (step.ancestors_of(row) == 1) == (slot != kNoState));
      if (slot != kNoState) {
        EXPECT_EQ(std::ranges::count(step.saves, slot), 1);
        EXPECT_EQ(std::ranges::count(step.states, slot), slot == from && count == 1 ? 1 : 0);
        states_.at(slot) = cache_.at(step.slots[row]);
      }
      ++row;
    }
  }
}

// What the row attends to. An entry left by another sequence or branch breaks the chain.
std::vector<TokenId> FakeExecutor::read_cache(const Step& step, int64_t row) const {
  std::vector<int32_t> slots(step.positions[row] + 1);
  step.list_seen_slots(row, 0, slots);
  std::vector<TokenId> tokens;
  uint64_t hash = 0;
  for (int32_t position = 0; position < std::ssize(slots); ++position) {
    const Entry& entry = cache_.at(slots[position]);
    hash = extend_hash(hash, entry.token);
    if (entry.hash != hash) ADD_FAILURE() << "a foreign entry at position " << position;
    tokens.push_back(entry.faulty != 0 ? kPoisonToken : entry.token);
  }
  return tokens;
}

}  // namespace tacit::test
