#include "runtime/startup.h"

#include <algorithm>
#include <utility>

#include "base/fatal.h"
#include "base/log.h"
#include "base/progress.h"
#include "engine/model_executor.h"
#include "engine/speculation/model_drafter.h"
#include "ranks/mirrored_engine.h"
#include "ranks/world.h"
#include "runtime/disk_cache.h"
#include "runtime/joint_plan.h"

namespace tacit {
namespace {

// Errors of the other ranks name them, so those of rank 0 do too.
template <class Work>
auto as_rank_0(const ranks::World* world, const Work& work) {
  if (world == nullptr) return work();
  try {
    return work();
  } catch (const TemporaryError&) {
    throw;
  } catch (const Error& error) {
    fail("{}: {}", world->name(0), error.what());
  }
}

int64_t total(const JointPlan& joint, int64_t RankSummary::* field) {
  int64_t sum = 0;
  for (const RankSummary& rank : joint.ranks) sum += rank.*field;
  return sum;
}

void log_plan(const EngineOptions& options, const JointPlan& joint) {
  const PlannedModel& own = joint.own;
  const Plan& plan = own.plan;
  const ModelConfig& config = joint.checkpoint.config();
  const ranks::World* world = options.world;
  log::info("model: {} ({}, {} layers, {} of weights)", options.model, config.architecture,
            config.layers.size(), format_bytes(total(joint, &RankSummary::weight_bytes)));
  log::info("back end: {}", own.runner->backend().description());
  if (const std::optional<WeightType> type = options.backend.dense_weights) {
    log::info("dense weights: rounded to {} where they are wider", block_layout(*type).name);
  }
  for (int rank = 0; world != nullptr && rank < world->size(); ++rank) {
    log::info("{}: {} of weights, {}", world->name(rank),
              format_bytes(joint.ranks[rank].weight_bytes), world->whereabouts(rank));
  }
  log::info("placement{}: {}", world != nullptr ? " on rank 0" : "", describe_residency(plan));
  if (own.runner->splits_rows()) {
    log::info("prefill context parallelism: in steps of {} tokens or more", kLeastSplitRows);
  }
  if (own.runner->overlaps_exchanges()) {
    log::info("dual batch overlap: in steps of {} to {} tokens",
              std::max(options.least_overlapped_rows, kLeastSplitRows), own.manifest.step.rows);
  }
  if (!own.drafting.description.empty()) log::info("speculation: {}", own.drafting.description);
  log::info("cache: {} tokens ({}{}{}), at most {} for a request", plan.cache_tokens(),
            format_bytes(plan.cache_bytes), world != nullptr ? " on a rank" : "",
            own.on_gpu() ? "" : ", taken as it is used", plan.limits.max_model_len);
  if (plan.pinned_cache_bytes > 0) {
    log::info("{} of the KV cache is in RAM, where the GPU reads it",
              format_bytes(plan.pinned_cache_bytes));
  }
  if (const SchedulerLimits& limits = plan.limits.scheduler; limits.states > 0) {
    log::info("recurrent states: {} ({}{}), for {} running sequences and for snapshots",
              limits.states, format_bytes(plan.state_bytes), world != nullptr ? " on a rank" : "",
              limits.sequences);
  }

  warn_of_unused_flags(own, config, options);
  if (const int64_t bytes = total(joint, &RankSummary::file_bytes); bytes > 0) {
    log::warning(
        "the weights exceed the memory, so {} will be read from the files as needed, which is "
        "slower",
        format_bytes(bytes));
  }
  if (!options.capacity.max_model_len && plan.limits.max_model_len < config.context_length) {
    log::warning("the cache holds {} tokens, so requests are limited to that, not the model's {}",
                 plan.limits.max_model_len, config.context_length);
  }
}

}  // namespace

PreparedModel prepare_model(const EngineOptions& options) {
  JointPlan joint = as_rank_0(options.world, [&] { return plan_jointly(options); });
  log_plan(options, joint);
  std::unique_ptr<BlockStore> store = open_disk_cache(options, joint);
  std::vector<ranks::SlotPart> parts = split_slot_parts(joint);
  std::vector<int64_t> state_bytes(joint.ranks.size());
  std::ranges::transform(joint.ranks, state_bytes.begin(), &RankSummary::state_bytes);

  PlannedModel& own = joint.own;
  Drafting& drafting = own.drafting;
  if (drafting.model) {
    drafting.drafters.push_back(std::make_unique<ModelDrafter>(
        ranks::mirror_draft_model(ranks::Mirror(options.world), std::move(drafting.model)),
        *own.runner, own.plan.limits.vocabulary));
  }
  EnginePolicy policy = options.policy;
  policy.speculation.always = drafting.always;
  // Two branches of a tree would write one entry.
  if (joint.checkpoint.config().compressed_attention) policy.speculation.children = 1;
  return {.checkpoint = std::move(joint.checkpoint),
          .backend_description = own.runner->backend().description(),
          .runner = std::move(own.runner),
          .limits = own.plan.limits,
          .policy = policy,
          .store = std::move(store),
          .drafters = std::move(drafting.drafters),
          .world = options.world,
          .slot_parts = std::move(parts),
          .state_bytes = std::move(state_bytes)};
}

void load_weights(const PreparedModel& model, PoolSizes pools) {
  const int64_t bytes = model.runner->weight_bytes();
  Progress progress("loading weights", bytes);
  int64_t reported = 0;
  const auto report = [&](double fraction) {
    const auto done = static_cast<int64_t>(fraction * static_cast<double>(bytes));
    progress.advance(done - std::exchange(reported, done));
  };
  as_rank_0(model.world,
            [&] { model.mirror().load(pools, [&] { model.runner->load(pools, report); }); });
}

std::unique_ptr<Engine> start_engine(PreparedModel model) {
  load_weights(model, {model.limits.scheduler.pages, model.limits.scheduler.states});
  const int64_t vocabulary = model.limits.vocabulary;
  auto executor = ranks::mirror_executor(
      model.mirror(), std::make_unique<ModelExecutor>(std::move(model.runner), vocabulary),
      vocabulary, std::move(model.slot_parts), std::move(model.state_bytes));
  return std::make_unique<Engine>(std::move(executor), model.limits, model.policy,
                                  std::move(model.store), std::move(model.drafters));
}

}  // namespace tacit
