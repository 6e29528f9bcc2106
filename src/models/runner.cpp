#include "models/runner.h"

#include <algorithm>
#include <utility>

#include "backend/dispatch.h"
#include "backend/draft_chains.h"
#include "backend/row_split.h"
#include "base/error.h"
#include "base/mapping_watch.h"
#include "checkpoint/model_source.h"
#include "models/expert_balancer.h"
#include "models/split_rows.h"
#include "models/transformer.h"

namespace tacit {
namespace {

// No block of rows may be empty.
int64_t least_split_rows(const ModelConfig& config, const Parallelism& parallelism) {
  const std::optional<int64_t> asked = parallelism.least_split_rows;
  if (!asked || parallelism.ranks() == 1 || !can_split_rows(config)) return INT64_MAX;
  return std::max(*asked, RowSplit::kBlocksEach * parallelism.ranks());
}

}  // namespace

ModelRunner::ModelRunner(const ModelSource& source, std::unique_ptr<Backend> backend,
                         StepLimits limits)
    : limits_(limits),
      backend_(std::move(backend)),
      least_split_rows_(least_split_rows(source.config(), backend_->parallelism())),
      model_(std::make_unique<Transformer>(source.config(), Weights(source, *backend_),
                                           with_split(limits), ExpertTracking::kOn)) {
  require_ops(*backend_, [&](Ops& ops) {
    model_->forward(ops, limits);
    if (splits_rows()) model_->forward(ops, with_split(limits));
  });
  if (RoutedExperts* experts = model_->routed_experts()) {
    balancer_ = std::make_unique<ExpertBalancer>(*experts);
  }
}

ModelRunner::~ModelRunner() = default;

int64_t ModelRunner::cache_bytes_per_slot() const {
  return backend_->cache_bytes_per_slot();
}

int64_t ModelRunner::weight_bytes() const {
  return backend_->weight_bytes();
}

bool ModelRunner::overlaps_exchanges() const {
  return splits_rows() && count_micro_batches(limits_.rows, backend_->parallelism()) > 1;
}

void ModelRunner::declare_chains(std::vector<int32_t> lengths, ChainPasses passes) {
  if (lengths.empty()) return;
  passes.verify = [this](int64_t rows) {
    model_->forward(*backend_, {rows, rows});
    return model_->logits(rows);
  };
  record_chains_ = [this, lengths = std::move(lengths), passes = std::move(passes)] {
    DraftChains* chains = backend_->draft_chains();
    if (chains == nullptr) return;
    chains->record(lengths, std::min(limits_.rows, limits_.output_rows), passes);
  };
}

void ModelRunner::load(PoolSizes pools, const std::function<void(double)>& progress) {
  backend_->reserve_states(pools.states);
  backend_->load(pools.pages * kPageSlots, progress);
  die_if_mapping_changed();
  backend_->warm_up(with_split(limits_),
                    [&](StepShape shape) { model_->forward(*backend_, shape); });
  if (record_chains_) std::exchange(record_chains_, {})();
}

void ModelRunner::prepare_for(const Step& step) {
  check_limits(step);
  die_if_mapping_changed(kStalenessInSteps);
  if (balancer_) balancer_->before_step();
  backend_->swap_cached_experts();
}

Rows ModelRunner::start(const Step& step, std::optional<Range> read) {
  prepare_for(step);
  backend_->run_step(step, [&](StepShape shape) { model_->forward(*backend_, with_split(shape)); });
  const Rows logits = model_->logits(std::ssize(step.output_rows));
  backend_->gather_logits(read ? logits.slice(read->begin, read->size()) : logits);
  return logits;
}

void ModelRunner::start_chains(const Step& roots, const Chains& chains) {
  prepare_for(roots);
  backend_->draft_chains()->start(roots, chains);
}

void ModelRunner::accept(const Step& step) {
  check_limits(step);
  backend_->begin_step(step);
  model_->accept(*backend_, step.rows());
}

std::span<const float> ModelRunner::run(const Step& step) {
  const Rows logits = start(step);
  return backend_->read_array(logits.data, logits.count * logits.width);
}

std::span<const float> ModelRunner::run(const Step& step, Ops& ops) {
  check_limits(step);
  ops.begin_step(step);
  model_->forward(ops, with_split(step.shape()));
  const Rows logits = model_->logits(std::ssize(step.output_rows));
  return ops.read_array(logits.data, logits.count * logits.width);
}

std::shared_ptr<const ExpertLoad> ModelRunner::expert_load() {
  return balancer_ ? balancer_->load() : nullptr;
}

StepShape ModelRunner::with_split(StepShape shape) const {
  shape.split = shape.rows >= least_split_rows_;
  return shape;
}

void ModelRunner::check_limits(const Step& step) const {
  check(step.rows() > 0 && step.rows() <= limits_.rows &&
            std::ssize(step.output_rows) <= limits_.output_rows,
        "a step is within the runner's limits");
}

}  // namespace tacit
