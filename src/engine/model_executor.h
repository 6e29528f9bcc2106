#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "backend/token_drawer.h"
#include "engine/executor.h"
#include "engine/sampler.h"
#include "engine/stopwatch.h"
#include "models/runner.h"

namespace tacit {

// What every rank does with a step's logits.
struct LogitUse {
  std::vector<Draw> draws;  // for each output row, or empty if none is drawn
  Range read;               // spans the output rows that the host may sample from
};

LogitUse logit_use(std::span<const OutputTask> tasks, int64_t vocabulary, bool has_drawer);

// Runs steps on a loaded model, and samples from its logits. If the back end can draw tokens, it
// does so for every plain task, and only the other rows' logits come to the host.
class ModelExecutor final : public Executor, public StateMemory {
 public:
  ModelExecutor(std::unique_ptr<ModelRunner> runner, int64_t vocabulary);

  bool overlaps() const override { return drawer_ != nullptr; }
  void start(const Step& step, std::span<const OutputTask> tasks) override;
  std::vector<ChainShape> chain_shapes() const override;
  void start_chains(const Step& roots, const Chains& chains) override;
  StepResult finish() override;
  void discard() override;
  std::shared_ptr<const ExpertLoad> expert_load() override;

  StateMemory* state_memory() override { return state_bytes() > 0 ? this : nullptr; }
  int64_t state_bytes() const override;
  void export_state(int32_t slot, std::span<std::byte> out) override;
  void import_state(int32_t slot, std::span<const std::byte> in) override;
  void accept_drafts(const Step& step) override { runner_->accept(step); }

  int64_t slot_bytes() const override;
  void copy_slots(int64_t from, int64_t to, int64_t count) override;
  void export_slots(int64_t first, std::span<std::byte> out) override;
  void import_slots(int64_t first, std::span<const std::byte> in) override;

 private:
  struct Started {
    Rows logits;
    Range readable;
    std::vector<std::optional<OutputTask>> host_tasks;  // per output row; empty if drawn or drafted
    bool drawing = false;                               // some row is drawn
    bool has_drafts = false;
    bool chained = false;  // if so, the rest is unset
  };

  StepResult finish_step(const Started& step);
  StepResult finish_chains();
  std::span<const float> read(Rows logits);
  void check_weights_for_export();
  void sample_on_host(const Started& step, StepResult& result);

  std::unique_ptr<ModelRunner> runner_;
  TokenDrawer* drawer_;
  DraftChains* chains_;
  int64_t vocabulary_;
  Sampler sampler_;
  std::deque<Started> unfinished_;
  std::shared_ptr<const ExpertLoad> expert_load_;
  Stopwatch since_expert_load_;
  bool has_unchecked_slots_ = false;
};

}  // namespace tacit
