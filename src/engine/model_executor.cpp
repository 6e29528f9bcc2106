#include "engine/model_executor.h"

#include <utility>

#include "backend/backend.h"
#include "base/error.h"

namespace tacit {

ModelExecutor::ModelExecutor(std::unique_ptr<ModelRunner> runner, int64_t vocabulary)
    : runner_(std::move(runner)), vocabulary_(vocabulary), sampler_(vocabulary) {}

StepResult ModelExecutor::run(const Step& step, std::span<const OutputTask> tasks) {
  std::span<const float> logits = runner_->run(step);
  check(std::ssize(logits) == std::ssize(tasks) * vocabulary_, "each task has a row of logits");
  StepResult result;
  result.outputs.reserve(tasks.size());
  for (const OutputTask& task : tasks) {
    result.outputs.push_back(sampler_.run(logits.first(vocabulary_), task));
    logits = logits.subspan(vocabulary_);
  }
  return result;
}

int64_t ModelExecutor::slot_bytes() const {
  return runner_->cache_bytes_per_slot();
}

void ModelExecutor::copy_slots(int64_t from, int64_t to, int64_t count) {
  runner_->backend().copy_slots(from, to, count);
}

void ModelExecutor::export_slots(int64_t first, std::span<std::byte> out) {
  runner_->backend().export_slots(first, out);
}

void ModelExecutor::import_slots(int64_t first, std::span<const std::byte> in) {
  runner_->backend().import_slots(first, in);
}

}  // namespace tacit
