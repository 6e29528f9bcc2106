#include "runtime/forecast.h"

#include <algorithm>

#include "backend/cpu/ceilings.h"
#include "backend/dry_backend.h"
#include "base/arithmetic.h"
#include "base/error.h"
#include "base/topology.h"
#include "checkpoint/hub/headers.h"
#include "checkpoint/hub/hub.h"
#include "checkpoint/model_files.h"
#include "checkpoint/safetensors/file.h"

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

// The ops of a step in which `streams` sequences of `depth` tokens each get `tokens` more.
std::vector<OpEvent> count_work(ModelRunner& dry, int64_t streams, int64_t depth, int64_t tokens) {
  const std::vector<int32_t> pages(divide_up(depth + tokens, kPageSlots));
  const std::vector<TokenId> added(tokens);
  Step step;
  for (int64_t stream = 0; stream < streams; ++stream) {
    step.add_sequence(pages, added, static_cast<int32_t>(depth));
    step.output_rows.push_back(static_cast<int32_t>(step.rows() - 1));
  }
  Profiler profiler(dry.backend());
  dry.run(step, profiler);
  return profiler.events();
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

std::vector<SpeedEstimate> estimate_steps(const PlanOptions& options, const Checkpoint& checkpoint,
                                          const PlannedModel& model, const RankRates& rates) {
  const ModelRunner& runner = *model.runner;
  const EngineLimits& limits = model.plan.limits;
  if (options.depth >= limits.max_model_len) {
    fail("-d {} is past the {} tokens that a request may have", options.depth,
         limits.max_model_len);
  }
  BackendOptions backend = options.engine.backend;
  backend.parallelism = runner.backend().parallelism();
  ModelRunner dry(checkpoint, create_dry_backend(backend), runner.limits());
  std::vector<SpeedEstimate> speeds;
  const auto add = [&](const char* work, int64_t streams, int64_t tokens) {
    StepTime time = estimate_step(count_work(dry, streams, options.depth, tokens), rates);
    time[Term::kPinnedCache] = static_cast<double>(streams) *
                               pinned_cache_bytes_read(model, options.depth + tokens, tokens) /
                               rates.link.bytes_a_second;
    speeds.push_back({work, streams, streams * tokens, time});
  };
  add("decode", 1, 1);
  const int64_t streams = std::min({options.streams, limits.scheduler.sequences,
                                    limits.scheduler.pages / pages_for(options.depth + 1)});
  if (streams > 1) add("decode", streams, 1);
  add("prefill", 1, std::min(limits.scheduler.rows, limits.max_model_len - options.depth));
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
                           static_cast<double>(machine.link_bytes_a_second)}};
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
  return {.estimates = estimate_steps(options, source.checkpoint, model, rates),
          .disk_bytes_a_second = disk};
}

}  // namespace tacit
