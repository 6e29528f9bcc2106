#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "engine/executor.h"
#include "engine/sampler.h"
#include "models/runner.h"

namespace tacit {

// Runs steps on a loaded model, and samples from its logits.
class ModelExecutor final : public Executor {
 public:
  ModelExecutor(std::unique_ptr<ModelRunner> runner, int64_t vocabulary);

  StepResult run(const Step& step, std::span<const OutputTask> tasks) override;

  int64_t slot_bytes() const override;
  void copy_slots(int64_t from, int64_t to, int64_t count) override;
  void export_slots(int64_t first, std::span<std::byte> out) override;
  void import_slots(int64_t first, std::span<const std::byte> in) override;

 private:
  std::unique_ptr<ModelRunner> runner_;
  int64_t vocabulary_;
  Sampler sampler_;
};

}  // namespace tacit
