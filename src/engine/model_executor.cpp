#include "engine/model_executor.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "backend/backend.h"
#include "base/error.h"
#include "base/log.h"
#include "base/mapping_watch.h"

namespace tacit {
namespace {

std::optional<ScoredToken> output_of(TokenId drawn) {
  return drawn == TokenDrawer::kNotFinite ? std::nullopt : std::optional(ScoredToken{drawn});
}

}  // namespace

LogitUse logit_use(std::span<const OutputTask> tasks, int64_t vocabulary, bool has_drawer) {
  LogitUse use;
  for (int64_t row = 0; row < std::ssize(tasks); ++row) {
    const bool drawn = has_drawer && tasks[row].plain();
    if (drawn) {
      use.draws.resize(tasks.size());
      use.draws[row] = draw_of(tasks[row], vocabulary);
    }
    if (drawn && !tasks[row].may_be_masked) continue;
    use.read = {use.read.size() > 0 ? use.read.begin : row, row + 1};
  }
  return use;
}

ModelExecutor::ModelExecutor(std::unique_ptr<ModelRunner> runner, int64_t vocabulary)
    : runner_(std::move(runner)),
      drawer_(runner_->backend().token_drawer()),
      chains_(runner_->backend().draft_chains()),
      vocabulary_(vocabulary),
      sampler_(vocabulary) {}

void ModelExecutor::start(const Step& step, std::span<const OutputTask> tasks) {
  const auto [draws, read] = logit_use(tasks, vocabulary_, drawer_ != nullptr);
  Started started{
      .logits = runner_->start(step, read), .readable = read, .drawing = !draws.empty()};
  check(started.logits.count == std::ssize(tasks) && started.logits.width == vocabulary_,
        "each task has a row of logits");
  for (const OutputTask& task : tasks) {
    const bool drawn = drawer_ != nullptr && task.plain();
    started.host_tasks.push_back(drawn || task.drafted ? std::nullopt : std::optional(task));
    started.has_drafts |= task.drafted;
  }
  if (started.drawing) drawer_->start(started.logits, draws);
  unfinished_.push_back(std::move(started));
}

std::vector<ChainShape> ModelExecutor::chain_shapes() const {
  return chains_ != nullptr ? chains_->shapes() : std::vector<ChainShape>();
}

void ModelExecutor::start_chains(const Step& roots, const Chains& chains) {
  runner_->start_chains(roots, chains);
  unfinished_.push_back({.chained = true});
}

StepResult ModelExecutor::finish() {
  const Started step = std::move(unfinished_.front());
  unfinished_.pop_front();
  StepResult result = step.chained ? finish_chains() : finish_step(step);
  die_if_mapping_changed(kStalenessInSteps);
  has_unchecked_slots_ = true;
  return result;
}

StepResult ModelExecutor::finish_chains() {
  const auto [verified, sampled] = chains_->finish();
  StepResult result{.verified = {verified.begin(), verified.end()}};
  for (const TokenId token : sampled) result.outputs.push_back(output_of(token));
  result.sample_drafted = [drawn = result.outputs](int64_t output, const OutputTask& /*task*/) {
    return drawn[output];
  };
  return result;
}

StepResult ModelExecutor::finish_step(const Started& step) {
  StepResult result;
  result.outputs.resize(step.logits.count);
  if (step.drawing) std::ranges::transform(drawer_->finish(), result.outputs.begin(), output_of);
  if (step.logits.count == 0) read(step.logits);  // the scheduler needs to know what a chunk took
  if (step.has_drafts) {
    result.sample_drafted = [this, logits = step.logits, readable = step.readable,
                             drawn = result.outputs](int64_t output, const OutputTask& task) {
      if (drawer_ != nullptr && task.plain()) return drawn[output];
      check(readable.begin <= output && output < readable.end,
            "the host has a drafted row's logits");
      return sampler_.run(read(logits.slice(output, 1)), task);
    };
  }
  sample_on_host(step, result);
  return result;
}

void ModelExecutor::discard() {
  for (const Started& step : std::exchange(unfinished_, {})) {
    try {
      if (step.drawing) drawer_->finish();
      if (step.chained) chains_->finish();
    } catch (const std::exception& error) {
      log::error("a step that was given up has failed too: {}", error.what());
    }
  }
}

// Reading it waits for the unfinished steps, which would undo their overlap if it were done often.
std::shared_ptr<const ExpertLoad> ModelExecutor::expert_load() {
  constexpr double kMostAgeSeconds = 0.5;
  if (unfinished_.empty() || since_expert_load_.seconds() > kMostAgeSeconds) {
    expert_load_ = runner_->expert_load();
    since_expert_load_ = {};
  }
  return expert_load_;
}

std::span<const float> ModelExecutor::read(Rows logits) {
  return runner_->backend().read_array(logits.data, logits.count * logits.width);
}

// Adjacent rows are read together.
void ModelExecutor::sample_on_host(const Started& step, StepResult& result) {
  for (int64_t row = 0; row < step.logits.count; ++row) {
    int64_t end = row;
    while (end < step.logits.count && step.host_tasks[end]) ++end;
    if (end == row) continue;
    for (auto logits = read(step.logits.slice(row, end - row)); row < end; ++row) {
      result.outputs[row] = sampler_.run(logits.first(vocabulary_), *step.host_tasks[row]);
      logits = logits.subspan(vocabulary_);
    }
  }
}

int64_t ModelExecutor::state_bytes() const {
  return runner_->backend().state_bytes();
}

void ModelExecutor::export_state(int32_t slot, std::span<std::byte> out) {
  std::ranges::copy(runner_->backend().export_state(slot), out.begin());
  check_weights_for_export();
}

void ModelExecutor::import_state(int32_t slot, std::span<const std::byte> in) {
  runner_->backend().import_state(slot, in);
}

int64_t ModelExecutor::slot_bytes() const {
  return runner_->cache_bytes_per_slot();
}

void ModelExecutor::copy_slots(int64_t from, int64_t to, int64_t count) {
  runner_->backend().copy_slots(from, to, count);
}

void ModelExecutor::export_slots(int64_t first, std::span<std::byte> out) {
  runner_->backend().export_slots(first, out);
  check_weights_for_export();
}

// What is exported outlives the process, so no change to the weights may have been missed.
void ModelExecutor::check_weights_for_export() {
  if (std::exchange(has_unchecked_slots_, false)) die_if_mapping_changed();
}

void ModelExecutor::import_slots(int64_t first, std::span<const std::byte> in) {
  runner_->backend().import_slots(first, in);
}

}  // namespace tacit
