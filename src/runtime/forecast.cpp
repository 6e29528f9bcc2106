#include "runtime/forecast.h"

#include <algorithm>

#include "backend/cuda/create.h"
#include "backend/dry_backend.h"
#include "base/arithmetic.h"
#include "base/error.h"
#include "base/system_memory.h"
#include "base/topology.h"
#include "checkpoint/hub/hub.h"
#include "checkpoint/model_files.h"
#include "checkpoint/safetensors/file.h"
#include "runtime/planning.h"

namespace tacit {
namespace {

namespace fs = std::filesystem;

// No weights are downloaded for a plan.
fs::path find_model(const std::string& name) {
  try {
    return resolve_local_model(name);
  } catch (const Error&) {
    return resolve_model(name, ModelPart::kConfig);
  }
}

Checkpoint open_model(const PlanOptions& options) {
  const fs::path path = find_model(options.engine.model);
  const bool names_config = path.extension() == ".json";
  const fs::path config = names_config ? path : path / "config.json";
  const fs::path folder = fs::absolute(config).parent_path();
  std::error_code absent;
  const bool has_config = fs::exists(config, absent);
  if (options.types.experts || options.types.others) {
    if (!has_config) fail("--expert-type and --weight-type need a config.json as the model");
    return Checkpoint::open_outline(config, options.types);
  }
  const bool alone = has_config && !has_safetensors(folder) &&
                     (names_config || files_with_extension(folder, ".gguf").empty());
  return alone ? Checkpoint::open_outline(config, {}) : Checkpoint::open(path);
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

Device own_device(const EngineOptions& options) {
  const Device device = choose_device(options.device, options.backend);
  if (device == Device::kCpu || cuda::device_count() >= options.tensor_parallel_size) return device;
  if (options.device == Device::kCuda) {
    fail("--device cuda needs a GPU for each rank: --gpu plans for cards that are not here");
  }
  return Device::kCpu;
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

std::vector<SpeedEstimate> estimate_speeds(const PlanOptions& options, const Checkpoint& checkpoint,
                                           const Plan& plan, const RankRates& rates) {
  const EngineLimits& limits = plan.limits;
  if (options.depth >= limits.max_model_len) {
    fail("-d {} is past the {} tokens that a request may have", options.depth,
         limits.max_model_len);
  }
  BackendOptions backend = options.engine.backend;
  backend.parallelism = plan.runner->backend().parallelism();
  ModelRunner dry(checkpoint, create_dry_backend(backend), plan.runner->limits());
  std::vector<SpeedEstimate> speeds;
  const auto add = [&](const char* work, int64_t streams, int64_t tokens) {
    speeds.push_back({work, streams, streams * tokens,
                      estimate_step(count_work(dry, streams, options.depth, tokens), rates)});
  };
  add("decode", 1, 1);
  const int64_t streams = std::min({options.streams, limits.scheduler.sequences,
                                    limits.scheduler.pages / pages_for(options.depth + 1)});
  if (streams > 1) add("decode", streams, 1);
  add("prefill", 1, std::min(limits.scheduler.rows, limits.max_model_len - options.depth));
  return speeds;
}

Forecast share_out_memory(const Plan& plan, int64_t host_bytes) {
  const ModelFootprint& footprint = plan.footprint;
  Forecast forecast{.on_gpu = footprint.movable_weight_bytes.has_value(),
                    .speculation = plan.drafting.description,
                    .available_bytes = plan.available_bytes,
                    .weight_bytes = footprint.weight_bytes,
                    .working_bytes = footprint.working_bytes,
                    .cache_tokens = plan.limits.scheduler.pages * kPageSlots,
                    .max_model_len = plan.limits.max_model_len};
  forecast.cache_bytes = forecast.cache_tokens * footprint.cache_bytes_per_slot;
  const int64_t room = plan.available_bytes - forecast.working_bytes - forecast.cache_bytes;
  const int64_t excess = std::max<int64_t>(forecast.weight_bytes - room, 0);
  forecast.host_expert_bytes = forecast.on_gpu ? excess : 0;
  forecast.unloaded_bytes = forecast.on_gpu ? std::max<int64_t>(excess - host_bytes, 0) : excess;
  return forecast;
}

}  // namespace

Forecast make_forecast(const PlanOptions& options) {
  const MachineDescription& machine = options.machine;
  const std::optional<Card> card = described_card(machine);
  if (card && options.engine.device == Device::kCpu) fail("--device cpu excludes a described card");
  const Checkpoint checkpoint = open_model(options);

  // Rank 0's share is never the smaller.
  EngineOptions engine = options.engine;
  const int ranks = engine.tensor_parallel_size;
  const int64_t host_bytes =
      (machine.memory_bytes > 0 ? machine.memory_bytes : available_memory_bytes()) / ranks;
  engine.backend.parallelism.group = make_detached_rank(0, ranks);
  engine.supposed.host_bytes = host_bytes;
  engine.speculative = without_download(engine.speculative);
  if (card) {
    engine.supposed.gpu_bytes = card->memory_bytes;
    engine.device = Device::kCuda;
  }
  const Device device = card ? Device::kCuda : own_device(options.engine);
  const Plan plan = plan_model(checkpoint, engine, device);

  Forecast forecast = share_out_memory(plan, host_bytes);
  forecast.config = checkpoint.config();
  forecast.outline = checkpoint.outline();
  forecast.ranks = ranks;
  if (forecast.unloaded_bytes > 0) {
    forecast.why_no_speeds = "it depends on the disk";
    return forecast;
  }
  if (card && (card->bytes_a_second == 0 || card->bf16_tflops == 0)) {
    forecast.why_no_speeds = "that needs --gpu, or --gpu-bandwidth and --gpu-tflops";
    return forecast;
  }

  RankRates rates{.is_gpu = forecast.on_gpu,
                  .ranks = ranks,
                  .link = {machine.all_reduce_microseconds * 1e-6,
                           static_cast<double>(machine.link_bytes_a_second)}};
  if (!forecast.on_gpu) {
    rates.device = host_ceilings(options);
  } else {
    rates.device = card ? ceilings_of(*card) : plan.runner->backend().measure_ceilings();
  }
  if (forecast.host_expert_bytes > 0) {
    rates.host = host_ceilings(options);
    rates.experts_on_host = static_cast<double>(forecast.host_expert_bytes) /
                            static_cast<double>(plan.footprint.movable_weight_bytes.value_or(1));
  }
  forecast.speeds = estimate_speeds(options, checkpoint, plan, rates);
  return forecast;
}

}  // namespace tacit
