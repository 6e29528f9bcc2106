#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <random>
#include <span>
#include <vector>

#include "engine/executor.h"
#include "engine/scheduler.h"

namespace tacit::test {

inline constexpr TokenId kFakeVocabulary = 50;

// The fake model's logits are not finite anywhere after this token, which it never generates.
inline constexpr TokenId kPoisonToken = kFakeVocabulary - 1;

// What the fake model generates after `history`.
TokenId fake_next_token(std::span<const TokenId> history);

// The logprob that it gives to the token after `history`.
float fake_logprob(std::span<const TokenId> history);

std::vector<TokenId> fake_reply(std::vector<TokenId> prompt, int64_t length);

// A model whose cache holds, for each token, a hash of the whole sequence up to it. It fails the
// test if a step is malformed, if it writes to a shared page, or if a row sees anything but its own
// sequence through its pages. With slots for recurrent state, each holds such a hash too, and a
// sequence must start from its own.
class FakeExecutor final : public Executor, public StateMemory {
 public:
  explicit FakeExecutor(SchedulerLimits limits);

  bool overlaps() const override { return draws; }
  void start(const Step& step, std::span<const OutputTask> tasks) override;
  void start_chains(const Step& roots, const Chains& chains) override;
  StepResult finish() override;
  void discard() override { unfinished_.clear(); }

  int64_t slot_bytes() const override { return sizeof(Entry); }
  void copy_slots(int64_t from, int64_t to, int64_t count) override;
  void export_slots(int64_t first, std::span<std::byte> out) override;
  void import_slots(int64_t first, std::span<const std::byte> in) override;

  StateMemory* state_memory() override { return states_.empty() ? nullptr : this; }
  int64_t state_bytes() const override { return sizeof(Entry); }
  void export_state(int32_t slot, std::span<std::byte> out) override;
  void import_state(int32_t slot, std::span<const std::byte> in) override;
  void accept_drafts(const Step& step) override;

  std::function<void(const Step&)> before_step;

  // Whether it acts as a back end that draws tokens and runs steps in the background.
  bool draws = false;

  // In chained steps, the chance that a draft is right.
  double chain_accuracy = 0.7;

  // While set, the entries that are written make logits that are not finite, as the poison does.
  bool faulty = false;

 private:
  struct Entry {
    TokenId token = -1;
    int32_t faulty = 0;
    uint64_t hash = 0;
  };

  // Where a sequence goes on after a chained step.
  struct Tip {
    TokenId token = 0;
    int32_t position = 0;
    int32_t source = 0;
  };

  Tip run_chain(Tip root, std::span<const int32_t> pages, int32_t rows, StepResult& result);
  void check_shape(const Step& step, std::span<const OutputTask> tasks) const;
  TokenId resolve(TokenId token) const;
  std::span<std::byte> bytes_of(int64_t first, size_t size);
  void write_cache(const Step& step, int64_t sequence);
  void advance_states(const Step& step);
  std::vector<TokenId> read_cache(const Step& step, int64_t row) const;

  SchedulerLimits limits_;
  std::vector<Entry> cache_;
  std::vector<Entry> states_;
  std::vector<Entry> outputs_;        // of the last step
  std::vector<uint64_t> row_hashes_;  // likewise
  std::vector<Tip> tips_;             // likewise; empty unless it was chained
  std::mt19937 random_;
  std::deque<StepResult> unfinished_;
  bool all_plain_ = false;  // the tasks of the last step
};

}  // namespace tacit::test
