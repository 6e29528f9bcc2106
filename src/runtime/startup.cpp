#include "runtime/startup.h"

#include <numeric>
#include <utility>

#include "base/fatal.h"
#include "base/log.h"
#include "base/progress.h"
#include "engine/model_executor.h"
#include "engine/speculation/model_drafter.h"
#include "ranks/mirrored_engine.h"
#include "ranks/world.h"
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

std::vector<int64_t> per_rank(const JointPlan& joint, int64_t RankSummary::* field) {
  std::vector<int64_t> values;
  values.reserve(joint.ranks.size());
  for (const RankSummary& rank : joint.ranks) values.push_back(rank.*field);
  return values;
}

int64_t total(std::span<const int64_t> values) {
  return std::reduce(values.begin(), values.end());
}

// Ranks divide the heads of grouped attention, whereas each holds all of a latent cache.
std::vector<int64_t> split_slot_bytes(const JointPlan& joint) {
  const bool split =
      std::holds_alternative<GroupedAttentionConfig>(joint.checkpoint.config().attention) ||
      joint.own.drafting.has_grouped_attention;
  if (!split || joint.ranks.size() == 1) return {};
  return per_rank(joint, &RankSummary::slot_bytes);
}

std::unique_ptr<BlockStore> open_store(const EngineOptions& options, const JointPlan& joint) {
  if (!options.kv_cache_dir) return nullptr;
  const Drafting& drafting = joint.own.drafting;
  const Backend& backend = joint.own.runner->backend();
  std::string identity =
      fmt::format("{} {}", joint.checkpoint.fingerprint(), backend.cache_signature());
  if (!drafting.fingerprint.empty()) identity += " draft " + drafting.fingerprint;
  // How the sums are split decides their last bits.
  if (const Parallelism& parallelism = backend.parallelism(); parallelism.ranks() > 1) {
    identity += fmt::format(" on {} ranks{}{}", parallelism.ranks(),
                            parallelism.places_experts() ? ", whole experts" : "",
                            options.backend.deterministic ? ", deterministic" : "");
  }
  const std::vector<int64_t> parts = split_slot_bytes(joint);
  auto store =
      std::make_unique<BlockStore>(*options.kv_cache_dir, options.kv_cache_dir_bytes, identity,
                                   parts.empty() ? drafting.disk_slot_bytes : total(parts));
  log::info("disk cache: {} ({} used of {})", options.kv_cache_dir->string(),
            format_bytes(store->bytes()), format_bytes(options.kv_cache_dir_bytes));
  return store;
}

void log_plan(const EngineOptions& options, const JointPlan& joint) {
  const Plan& plan = joint.own;
  const Backend& backend = plan.runner->backend();
  const ModelConfig& config = joint.checkpoint.config();
  const std::vector<int64_t> weights = per_rank(joint, &RankSummary::weight_bytes);
  log::info("model: {} ({}, {} layers, {} of weights)", options.model, config.architecture,
            config.layers, format_bytes(total(weights)));
  log::info("back end: {}", backend.description());
  for (int rank = 0; options.world != nullptr && rank < options.world->size(); ++rank) {
    log::info("{}: {} of weights, {}", options.world->name(rank), format_bytes(weights[rank]),
              options.world->whereabouts(rank));
  }
  if (!plan.drafting.description.empty()) log::info("speculation: {}", plan.drafting.description);
  const int64_t slots = plan.limits.scheduler.pages * kPageSlots;
  log::info("cache: {} tokens ({}{}{}), at most {} for a request", slots,
            format_bytes(slots * plan.footprint.cache_bytes_per_slot),
            options.world != nullptr ? " on a rank" : "",
            backend.device_memory() ? "" : ", taken as it is used", plan.limits.max_model_len);
}

}  // namespace

PreparedModel prepare_model(const EngineOptions& options) {
  JointPlan joint = as_rank_0(options.world, [&] { return plan_jointly(options); });
  log_plan(options, joint);
  std::unique_ptr<BlockStore> store = open_store(options, joint);
  std::vector<int64_t> parts = split_slot_bytes(joint);

  Plan& plan = joint.own;
  Drafting& drafting = plan.drafting;
  if (drafting.model) {
    drafting.drafters.push_back(std::make_unique<ModelDrafter>(
        ranks::mirror_draft_model(ranks::Mirror(options.world), std::move(drafting.model)),
        *plan.runner, plan.limits.vocabulary));
  }
  EnginePolicy policy = options.policy;
  policy.speculation.always = drafting.always;
  return {.checkpoint = std::move(joint.checkpoint),
          .backend_description = plan.runner->backend().description(),
          .runner = std::move(plan.runner),
          .limits = plan.limits,
          .policy = policy,
          .store = std::move(store),
          .drafters = std::move(drafting.drafters),
          .world = options.world,
          .split_slot_bytes = std::move(parts)};
}

void load_weights(const PreparedModel& model, int64_t cache_pages) {
  const int64_t bytes = model.runner->weight_bytes();
  Progress progress("loading weights", bytes);
  int64_t reported = 0;
  const auto report = [&](double fraction) {
    const auto done = static_cast<int64_t>(fraction * static_cast<double>(bytes));
    progress.advance(done - std::exchange(reported, done));
  };
  as_rank_0(model.world, [&] {
    model.mirror().load(cache_pages, [&] { model.runner->load(cache_pages, report); });
  });
}

std::unique_ptr<Engine> start_engine(PreparedModel model) {
  load_weights(model, model.limits.scheduler.pages);
  const int64_t vocabulary = model.limits.vocabulary;
  auto executor = ranks::mirror_executor(
      model.mirror(), std::make_unique<ModelExecutor>(std::move(model.runner), vocabulary),
      vocabulary, std::move(model.split_slot_bytes));
  return std::make_unique<Engine>(std::move(executor), model.limits, model.policy,
                                  std::move(model.store), std::move(model.drafters));
}

}  // namespace tacit
