#include "runtime/forecast.h"

#include <algorithm>
#include <set>

#include "backend/cpu/ceilings.h"
#include "base/arithmetic.h"
#include "base/error.h"
#include "base/topology.h"
#include "checkpoint/hub/headers.h"
#include "checkpoint/hub/hub.h"
#include "checkpoint/model_files.h"
#include "checkpoint/safetensors/file.h"
#include "engine/speculation/chain_chooser.h"
#include "models/dry_steps.h"

namespace tacit {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTypesNeedAConfig =
    "--expert-type and --weight-type need a config.json as the model";

// No weights are downloaded for a plan.
fs::path find_model(const std::string& name) {
  try {
    return resolve_local_model(name);
  } catch (const Error&) {
    return resolve_model(name, ModelPart::kConfig);
  }
}

// Nothing if the flags describe no card.
std::optional<Card> described_card(const MachineDescription& machine) {
  Card card = machine.card;
  if (machine.gpu_memory_bytes > 0) card.memory_bytes = machine.gpu_memory_bytes;
  if (machine.gpu_bytes_a_second > 0) card.bytes_a_second = machine.gpu_bytes_a_second;
  if (machine.gpu_tflops > 0) card.bf16_tflops = machine.gpu_tflops;
  if (card == Card{}) return std::nullopt;
  if (card.memory_bytes == 0) fail("a described card needs --gpu or --gpu-memory");
  return card;
}

// Tensor cores multiply quantised weights as BF16 too, and float32 runs at an eighth of that or so.
Ceilings ceilings_of(const Card& card) {
  const double multiply_adds = card.bf16_tflops * 1e12 / 2;
  return {.bytes = static_cast<double>(card.bytes_a_second),
          .multiply_adds = {multiply_adds, multiply_adds, multiply_adds / 8}};
}

// One rank's share of the host. More threads than there are here are taken to multiply as fast.
Ceilings host_ceilings(const PlanOptions& options) {
  BackendOptions here = options.engine.backend;
  here.parallelism = {};
  const int ranks = options.engine.tensor_parallel_size;
  const int cores = Topology::system()->default_threads();
  const int threads = here.threads > 0 ? here.threads * ranks : cores;
  here.threads = std::min(threads, cores);
  Ceilings ceilings = create_backend(here)->measure_ceilings();
  if (options.machine.memory_bytes_a_second > 0) {
    ceilings.bytes = static_cast<double>(options.machine.memory_bytes_a_second);
  }
  ceilings.bytes /= ranks;
  for (double& rate : ceilings.multiply_adds) rate = rate * threads / here.threads / ranks;
  return ceilings;
}

// A token reads the rows that it sees, unless the whole context is fewer and is copied once.
double pinned_cache_bytes_read(const PlannedModel& model, int64_t context, int64_t tokens) {
  const size_t pinned = model.plan.residency.pinned_kv_tensors.size();
  int64_t bytes = 0;
  for (const OffloadableKv& tensor : std::span(model.manifest.offloadable_kv).first(pinned)) {
    bytes += tensor.slot_bytes * std::min(context, tokens * std::min(context, tensor.most_seen));
  }
  return static_cast<double>(bytes);
}

// Of the disk that holds the largest tensor.
double measure_disk(const Checkpoint& checkpoint) {
  const auto largest = std::ranges::max_element(
      checkpoint.stored_tensors(), {}, [](const auto& entry) { return entry.second.data.size(); });
  return cpu::measure_disk_rate(largest->second.file);
}

// The root of a chain gives one token, and each draft another if all before it were accepted.
double tokens_of_chain(int32_t drafts, double acceptance) {
  double tokens = 1;
  for (int32_t draft = 0; draft < drafts; ++draft) tokens = 1 + acceptance * tokens;
  return tokens;
}

Speeds estimate_steps(const PlanOptions& options, const Checkpoint& checkpoint,
                      const PlannedModel& model, const RankRates& rates) {
  const ModelRunner& runner = *model.runner;
  const EngineLimits& limits = model.plan.limits;
  const int64_t depth = options.depth;
  if (depth >= limits.max_model_len) {
    fail("-d {} is past the {} tokens that a request may have", depth, limits.max_model_len);
  }
  BackendOptions backend = options.engine.backend;
  backend.parallelism = runner.backend().parallelism();
  backend.longest_context = limits.max_model_len;
  DrySteps dry(checkpoint, backend, model.on_gpu(), runner.limits());
  const auto time_of = [&](std::span<const TalliedOp> ops, int64_t streams, int64_t tokens) {
    StepTime time = estimate_step(ops, rates);
    time[Term::kPinnedCache] = static_cast<double>(streams) *
                               pinned_cache_bytes_read(model, depth + tokens, tokens) /
                               rates.link.bytes_a_second;
    return time;
  };
  const int64_t most_streams = std::min(
      {options.streams, limits.scheduler.sequences, limits.scheduler.pages / pages_for(depth + 1)});

  Speeds speeds;
  for (const int64_t streams : std::set<int64_t>{1, std::max<int64_t>(most_streams, 1)}) {
    speeds.estimates.push_back(
        {"decode", streams, streams, time_of(dry.decode(streams, depth), streams, 1)});
  }
  const int64_t prompt = std::min(limits.scheduler.rows, limits.max_model_len - depth);
  speeds.estimates.push_back(
      {"prefill", 1, prompt, time_of(dry.prefill(prompt, depth), 1, prompt)});
  if (!model.on_gpu() || model.drafting.chain_lengths == 0) return speeds;

  SpeculationPolicy policy = options.engine.policy.speculation;
  policy.always = model.drafting.always;
  const int32_t drafts = chain_lengths(policy).back();
  const int64_t most_chains = std::min(most_streams, dry.most_chained_rows() / (1 + drafts));
  if (most_chains == 0 || depth + drafts >= limits.max_model_len) return speeds;
  speeds.drafts = drafts;
  for (const int64_t streams : std::set<int64_t>{1, most_chains}) {
    speeds.with_drafts.push_back(
        {"decode", streams, streams * (1 + drafts),
         time_of(dry.chains(streams, depth, drafts), streams, 1 + drafts),
         tokens_of_chain(drafts, options.draft_acceptance) / (1 + drafts)});
  }
  return speeds;
}

}  // namespace

Checkpoint open_files_or_outline(const EngineOptions& options, const AssumedTypes& types) {
  const fs::path path = find_model(options.model);
  const std::string& overrides = options.hf_overrides;
  const bool names_config = path.extension() == ".json";
  const fs::path config = names_config ? path : path / "config.json";
  const fs::path folder = fs::absolute(config).parent_path();
  std::error_code absent;
  const bool has_config = fs::exists(config, absent);
  if (types.experts || types.others) {
    if (!has_config) fail("{}", kTypesNeedAConfig);
    return Checkpoint::open_outline(config, types, overrides);
  }
  const bool alone = has_config && !has_safetensors(folder) &&
                     (names_config || files_with_extension(folder, ".gguf").empty());
  return alone ? Checkpoint::open_outline(config, {}, overrides)
               : Checkpoint::open(path, overrides);
}

// The headers stay mapped after their folder has gone.
ModelToPlan open_to_plan(const PlanOptions& options) {
  if (const std::optional<GgufHeaders> headers = fetch_gguf_headers(options.engine.model)) {
    if (options.types.experts || options.types.others) fail("{}", kTypesNeedAConfig);
    return {Checkpoint::open(headers->first_shard, options.engine.hf_overrides)};
  }
  ModelToPlan model{open_files_or_outline(options.engine, options.types)};
  model.has_weights = !model.checkpoint.outline();
  return model;
}

PlannedModel make_forecast(const PlanOptions& options, const Checkpoint& checkpoint) {
  EngineOptions engine = options.engine;
  if (const std::optional<Card> card = described_card(options.machine)) {
    if (engine.device == Device::kCpu) fail("--device cpu excludes a described card");
    engine.supposed.gpu_bytes = card->memory_bytes;
  }
  if (options.machine.memory_bytes > 0) {
    engine.supposed.host_bytes = options.machine.memory_bytes / engine.tensor_parallel_size;
  }
  return preview_plan(checkpoint, engine);
}

Speeds estimate_speeds(const PlanOptions& options, const ModelToPlan& source,
                       const PlannedModel& model) {
  const MachineDescription& machine = options.machine;
  const std::optional<Card> card = described_card(machine);
  const Plan& plan = model.plan;
  if (plan.streams_weights && machine.disk_bytes_a_second == 0 && !source.has_weights) {
    return {.why_none = "that needs --disk-bandwidth, or the model's files"};
  }
  if (card && (card->bytes_a_second == 0 || card->bf16_tflops == 0)) {
    return {.why_none = "that needs --gpu, or --gpu-bandwidth and --gpu-tflops"};
  }

  RankRates rates{.is_gpu = model.on_gpu(),
                  .ranks = options.engine.tensor_parallel_size,
                  .link = {machine.all_reduce_microseconds * 1e-6,
                           static_cast<double>(machine.link_bytes_a_second)},
                  .all_reduce = options.engine.backend.parallelism.all_reduce};
  if (const BackendOptions& backend = options.engine.backend; model.on_gpu()) {
    if (backend.precision == Precision::kAuto) rates.summed_value_bytes = 2;
    if (backend.deterministic) rates.summed_value_bytes = 8;
  }
  if (!model.on_gpu()) {
    rates.device = host_ceilings(options);
  } else {
    rates.device = card ? ceilings_of(*card) : model.runner->backend().measure_ceilings();
  }
  const auto share_of_experts = [&](int64_t experts) {
    return static_cast<double>(experts) /
           std::max(static_cast<double>(model.manifest.experts()), 1.0);
  };
  rates.experts_on_host = share_of_experts(model.offloaded_experts());
  if (rates.experts_on_host > 0) rates.host = host_ceilings(options);
  double disk = 0;
  if (plan.streams_weights) {
    disk = machine.disk_bytes_a_second > 0 ? static_cast<double>(machine.disk_bytes_a_second)
                                           : measure_disk(source.checkpoint);
    rates.disk_bytes_a_second = disk / rates.ranks;
    rates.experts_on_disk = share_of_experts(plan.files.experts);
    rates.other_bytes_on_disk = static_cast<double>(plan.dense_file_bytes);
  }
  Speeds speeds = estimate_steps(options, source.checkpoint, model, rates);
  speeds.disk_bytes_a_second = disk;
  return speeds;
}

}  // namespace tacit
