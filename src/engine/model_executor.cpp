#include "engine/model_executor.h"

#include <utility>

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

}  // namespace tacit
