#include "runtime/joint_plan.h"

#include <algorithm>
#include <string>
#include <utility>

#include "backend/cuda/create.h"
#include "base/error.h"
#include "base/log.h"
#include "base/system_memory.h"
#include "checkpoint/hub/hub.h"
#include "ranks/world.h"
#include "runtime/forecast.h"

namespace tacit {
namespace {

using ranks::World;

template <class T>
std::vector<T> from_all(const World& world, const T& own) {
  std::vector<T> all;
  for (const ranks::Message& message : world.exchange(ranks::encode(own))) {
    all.push_back(ranks::Decoder(message).take<T>());
  }
  return all;
}

void require_same(const World& world, std::string_view what, const std::string& own,
                  std::string_view advice = {}) {
  const std::string leaders = from_all(world, own).front();
  if (own != leaders) fail("its {} is {}, but rank 0's is {}{}", what, own, leaders, advice);
}

// Those that decide what a rank computes. The others matter only on rank 0, or to each by itself.
void require_same_flags(const World& world, const EngineOptions& options) {
  const auto toggle = [&](std::string_view flag, bool on) {
    require_same(world, flag, on ? "on" : "off");
  };
  const auto number = [&](std::string_view flag, std::optional<int64_t> value) {
    require_same(world, flag, value ? std::to_string(*value) : "not given");
  };
  const BackendOptions& backend = options.backend;
  require_same(world, "--dtype", backend.precision == Precision::kAuto ? "auto" : "float32");
  require_same(world, "--kv-cache-dtype", backend.cache_type == CacheType::kAuto ? "auto" : "fp8");
  require_same(world, "--speculative",
               names_a_model(options.speculative) ? "a model" : options.speculative);
  require_same(
      world, "--dense-weights",
      std::string(backend.dense_weights ? block_layout(*backend.dense_weights).name : "not given"));
  require_same(world, "--all-reduce", name_of(backend.parallelism.all_reduce));
  require_same(world, "--prefill-context-parallel", name_of(options.row_splitting));
  require_same(world, "--int8-prefill", name_of(backend.int8_prefill));
  toggle("--deterministic", backend.deterministic);
  toggle("--enable-expert-parallel", backend.parallelism.expert_parallel);
  toggle("--enable-eplb", backend.parallelism.balance);
  number("--num-redundant-experts", backend.parallelism.spare_experts);
  number("--eplb-step-interval", backend.parallelism.balance_interval);
  number("--dbo-prefill-token-threshold", options.least_overlapped_rows);
  number("--kv-cache-tokens", options.capacity.kv_cache_tokens);
  number("--max-model-len", options.capacity.max_model_len);
  number("--recurrent-states", options.capacity.recurrent_states);
  number("--max-num-seqs", options.capacity.max_num_seqs);
  number("--max-num-batched-tokens", options.capacity.max_num_batched_tokens);
}

// The others would only repeat what rank 0 says.
void let_speak(const World& world, bool freely) {
  if (world.leads()) return;
  log::speak_as(fmt::format("rank {}", world.rank()),
                freely ? log::Level::kInfo : log::Level::kError);
}

Device choose_own_device(const World& world, const EngineOptions& options) {
  const std::optional<int> other = world.placement().card_taken_by;
  if (!other || ranks_share_gpus()) return choose_device(options.device, options.backend);
  if (options.device == Device::kCuda) {
    fail("--device cuda needs a GPU for each rank, and the one for this rank is rank {}'s", *other);
  }
  return choose_device(Device::kCpu, options.backend);
}

// Enough GPUs must not go unused for want of NCCL, so its absence is an error under --device auto
// too. The peer all-reduce is not even tried where it cannot be trusted.
void prepare_links(const World& world, Device device, Parallelism& parallelism) {
  if (std::ranges::count(from_all(world, device), Device::kCuda) < world.size()) return;
  cuda::require_nccl();
  const bool unfit = world.placement().ranks_on_host < world.size() ||
                     (!ranks_share_gpus() && ranks::is_behind_iommu(world.card()));
  if (std::ranges::count(from_all(world, int{unfit}), 1) > 0 &&
      parallelism.all_reduce == AllReduceKind::kAuto) {
    parallelism.all_reduce = AllReduceKind::kNccl;
  }
}

Checkpoint open_model(const World& world, const EngineOptions& options) {
  const std::string& name = options.model;
  const bool downloads = world.placement().first_on_host;
  std::filesystem::path path;
  let_speak(world, downloads);
  if (downloads) path = resolve_model(name);
  let_speak(world, false);
  world.exchange({});
  Checkpoint checkpoint =
      Checkpoint::open(downloads ? path : resolve_local_model(name), options.hf_overrides);
  require_same(world, "model's fingerprint", checkpoint.fingerprint(),
               fmt::format(": {} is not the same model", name));
  return checkpoint;
}

RankSummary summarise(const PlannedModel& model) {
  return {.weight_bytes = model.manifest.weight_bytes,
          .expert_bytes = model.manifest.expert_card_bytes(),
          .file_bytes = model.plan.streams_weights ? model.plan.files.bytes : 0,
          .offloaded_experts = model.offloaded_experts(),
          .slot = {model.runner->cache_bytes_per_slot(), model.drafting.disk_slot_bytes},
          .state_bytes = model.manifest.state_bytes,
          .step_rows = model.manifest.step.rows,
          .splits_cache = model.runner->backend().splits_cache(),
          .splits_rows = model.runner->splits_rows(),
          .overlaps = model.runner->overlaps_exchanges(),
          .on_gpu = model.on_gpu(),
          .has_draft_model = model.drafting.model != nullptr};
}

// The first rank with the least of something, if the ranks differ in it.
template <class T>
std::optional<int> poorest(std::span<const RankSummary> ranks, T RankSummary::* field) {
  const auto [least, most] = std::ranges::minmax_element(ranks, {}, field);
  if ((*least).*field == (*most).*field) return std::nullopt;
  return static_cast<int>(least - ranks.begin());
}

bool gains_by_whole_experts(std::span<const RankSummary> ranks) {
  return ranks.front().offloaded_experts > 0 &&
         splits_experts_unevenly(ranks.front().expert_bytes, ranks.back().expert_bytes);
}

// Each round settles one choice that the ranks have made differently.
void plan_until_agreed(const World& world, EngineOptions options, Device device, JointPlan& joint) {
  const CapacityOptions asked = options.capacity;
  OptionalMtp optional_mtp = OptionalMtp::kTake;
  while (true) {
    joint.own = plan_model(joint.checkpoint, options, device, optional_mtp);
    joint.ranks = from_all(world, summarise(joint.own));
    if (const auto rank = poorest(joint.ranks, &RankSummary::on_gpu)) {
      if (options.device == Device::kCuda) fail("--device is cuda, but rank {} has no GPU", *rank);
      log::warning("running on the CPU, as rank {} cannot use a GPU; --device cuda says why",
                   *rank);
      device = options.device = Device::kCpu;
    } else if (may_choose_layout(options) && gains_by_whole_experts(joint.ranks)) {
      log::info("using expert parallelism, since {} ranks cannot split each expert evenly",
                world.size());
      options.backend.parallelism.expert_parallel = true;
      options.capacity = asked;
      optional_mtp = OptionalMtp::kTake;
    } else if (const auto without = poorest(joint.ranks, &RankSummary::has_draft_model)) {
      log::warning("leaving out the MTP layer, since rank {} has no room for it", *without);
      optional_mtp = OptionalMtp::kLeave;
    } else if (const auto smallest = poorest(joint.ranks, &RankSummary::step_rows)) {
      options.capacity.max_num_batched_tokens = joint.ranks[*smallest].step_rows;
    } else if (const auto full = poorest(joint.ranks, &RankSummary::splits_rows)) {
      log::info("no prefill context parallelism, since rank {} has no room for it", *full);
      options.row_splitting = RowSplitting::kOff;
    } else if (const auto slow = poorest(joint.ranks, &RankSummary::overlaps)) {
      log::info("no dual batch overlap, since rank {} offloads experts", *slow);
      options.least_overlapped_rows = INT64_MAX;
    } else {
      return;
    }
    // Its memory must be free for the next plan, and the drafters go before their runner.
    joint.own.drafting = {};
    joint.own.runner.reset();
  }
}

// The smallest pool comes first, since a rank that gives up pages has more room for experts.
void take_common_limits(const World& world, const CapacityOptions& capacity, PlannedModel& model) {
  CommonLimits common;
  // A rank without any of the recurrent heads sets no limit.
  const int64_t states = model.plan.limits.scheduler.states;
  common.states = std::ranges::min(from_all(world, states > 0 ? states : INT64_MAX));
  model.plan = make_plan(model.manifest, capacity, model.memory, common);
  common.pages = std::ranges::min(from_all(world, model.plan.limits.scheduler.pages));
  model.plan = make_plan(model.manifest, capacity, model.memory, common);
  common.card_layers = std::ranges::min(from_all(world, model.plan.card_layers));
  model.plan = make_plan(model.manifest, capacity, model.memory, common);
}

// Every step waits for the slowest rank.
void warn_of_lone_offload(std::span<const RankSummary> ranks) {
  const auto most = std::ranges::max_element(ranks, {}, &RankSummary::offloaded_experts);
  if (most->offloaded_experts == 0 || ranks.front().offloaded_experts > 0) return;
  log::warning(
      "rank {} has less free GPU memory and runs {} experts on its CPU, which slows all ranks",
      most - ranks.begin(), most->offloaded_experts);
}

JointPlan plan_alone(const EngineOptions& options) {
  const Device device = choose_device(options.device, options.backend);
  JointPlan alone{options.outline_types
                      ? open_files_or_outline(options, *options.outline_types)
                      : Checkpoint::open(resolve_model(options.model), options.hf_overrides)};
  alone.own = plan_model(alone.checkpoint, options, device);
  alone.ranks = {summarise(alone.own)};
  return alone;
}

JointPlan plan_with_others(const World& world, EngineOptions options) {
  let_speak(world, false);
  require_same_flags(world, options);
  // Rank 0's decides which chained steps all prepare.
  options.policy.speculation = from_all(world, options.policy.speculation).front();
  const Device device = choose_own_device(world, options);
  prepare_links(world, device, options.backend.parallelism);
  JointPlan joint{open_model(world, options)};
  claim_memory_share(world.placement().ranks_on_machine, world.placement().ranks_on_host);
  plan_until_agreed(world, options, device, joint);

  // Every rank routes and selects for itself, and a last bit could make them choose differently.
  require_same(
      world, "arithmetic", joint.own.runner->backend().cache_signature(),
      "; all ranks need one kind of GPU, or one instruction set, which TACIT_ISA can force");
  require_same(world, "draft model's fingerprint", joint.own.drafting.fingerprint);
  take_common_limits(world, options.capacity, joint.own);
  joint.ranks = from_all(world, summarise(joint.own));
  warn_of_lone_offload(joint.ranks);
  return joint;
}

}  // namespace

JointPlan plan_jointly(const EngineOptions& options) {
  JointPlan joint =
      options.world == nullptr ? plan_alone(options) : plan_with_others(*options.world, options);
  joint.own.runner->backend().place(joint.own.plan.residency);
  return joint;
}

}  // namespace tacit
