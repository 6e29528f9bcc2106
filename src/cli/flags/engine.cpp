#include "cli/flags/engine.h"

#include <cstdlib>

#include "chat/json.h"
#include "checkpoint/quantise.h"

namespace tacit {
namespace {

std::string check_json_object(const std::string& text) {
  return is_json_object(text) ? "" : "must be a JSON object";
}

void add_rank_options(const Command& command, EngineOptions& options) {
  Parallelism& parallelism = options.backend.parallelism;
  command.integer("--tensor-parallel-size", options.tensor_parallel_size, {1, 256},
                  "Processes that share the model, each with its own GPU or cores; under mpirun, "
                  "all that it starts");
  command.toggle("--enable-expert-parallel", parallelism.expert_parallel,
                 "Give each rank whole experts, in place of a part of every one");
  command.toggle("--enable-eplb", parallelism.balance,
                 "Copy and move experts while serving, to even out the ranks' load");
  command.integer("--num-redundant-experts", parallelism.spare_experts, {0, kMaxCount},
                  "Slots for those copies in each layer [default: one on each rank]");
  command.integer("--eplb-step-interval", parallelism.balance_interval, {1, kMaxCount},
                  "Steps from one look at the load to the next");
  std::map<std::string, RowSplitting> splittings;
  for (const RowSplitting splitting : {RowSplitting::kAuto, RowSplitting::kOn, RowSplitting::kOff})
    splittings[name_of(splitting)] = splitting;
  command.choice("--prefill-context-parallel", options.row_splitting, splittings,
                 "Share a long prefill's attention by tokens; auto does on GPUs that have room");
  command.integer("--dbo-prefill-token-threshold", options.least_overlapped_rows, {1, kMaxCount},
                  "Tokens from which such a step overlaps its transfers, as two micro-batches");
  command.integer("--rank-timeout", options.rank_timeout_seconds, {2, 3600},
                  "Seconds without a sign of life after which a rank counts as frozen");
  std::map<std::string, AllReduceKind> kinds;
  using enum AllReduceKind;
  for (const AllReduceKind kind : {kAuto, kNccl, kOneShot, kTwoShot, kBySocket})
    kinds[name_of(kind)] = kind;
  command.choice("--all-reduce", parallelism.all_reduce, kinds,
                 "How GPUs sum a decode step; auto takes the fastest at start-up");
  command.seconds("--collective-timeout", parallelism.collective_timeout, 1,
                  "Seconds without progress after which several GPUs count as hung");
  command.integer("--master-port", options.master_port, {0, UINT16_MAX},
                  "Port on which rank 0 meets the others under mpirun; 0 takes a free one");
  command.validate([&options, &parallelism] {
    if (options.row_splitting == RowSplitting::kOn && options.backend.deterministic) {
      throw WrongCall("--prefill-context-parallel on excludes --deterministic");
    }
    if (parallelism.balance && !parallelism.expert_parallel) {
      throw WrongCall("--enable-eplb needs --enable-expert-parallel");
    }
    if (parallelism.spare_experts && !parallelism.balance) {
      throw WrongCall("--num-redundant-experts needs --enable-eplb");
    }
  });
}

}  // namespace

void add_json_flag(const Command& command, bool& json) {
  command.toggle("--json", json, "Print one JSON object in place of a table");
}

void add_template_options(const Command& command, TemplateOptions& options) {
  command.text("--chat-template", options.file, "Jinja template to use in place of the model's own")
      .type_name("FILE");
  command
      .text("--default-chat-template-kwargs", options.default_variables,
            "Variables for the template, which a request can overrule")
      .type_name("JSON")
      .check(check_json_object);
}

void add_overrides_flag(const Command& command, std::string& overrides) {
  command
      .text("--hf-overrides", overrides,
            "Settings in place of the model's, by their keys in config.json; for a GGUF too")
      .type_name("JSON")
      .check(check_json_object);
}

void add_engine_options(const Command& command, EngineOptions& options) {
  command.group("Engine options");
  command.config_file("--config", "YAML file of flags and their values; those given here win");
  add_overrides_flag(command, options.hf_overrides);
  command.choice("--device", options.device,
                 {{"auto", Device::kAuto}, {"cpu", Device::kCpu}, {"cuda", Device::kCuda}},
                 "Where the model runs");
  command.integer("--threads", options.backend.threads, {1, 1024},
                  "CPU threads of each rank [default: one for each of its physical cores]");
  command.choice("--dtype", options.backend.precision,
                 {{"auto", Precision::kAuto}, {"float32", Precision::kFloat32}},
                 "float32 keeps activations and the cache in float32");
  command.choice("--kv-cache-dtype", options.backend.cache_type,
                 {{"auto", CacheType::kAuto}, {"fp8", CacheType::kFp8}},
                 "fp8 stores the cache in about half the memory");
  std::map<std::string, std::optional<WeightType>> dense_types{{"auto", std::nullopt}};
  for (const WeightType type : kQuantisableTypes)
    dense_types[std::string(block_layout(type).name)] = type;
  command.choice(
      "--dense-weights", options.backend.dense_weights, dense_types,
      "Round the weights that every token uses to this type as they load, which is lossy");
  command.choice(
      "--int8-prefill", options.backend.int8_prefill,
      {{"auto", Int8Prefill::kAuto}, {"on", Int8Prefill::kOn}, {"off", Int8Prefill::kOff}},
      "Round a prefill's activations to int8 on a GPU, as the CPU does; auto does where that is "
      "faster at start-up");
  command.validate([&backend = options.backend] {
    if (backend.int8_prefill == Int8Prefill::kOn &&
        (backend.deterministic || backend.precision == Precision::kFloat32)) {
      throw WrongCall("--int8-prefill on excludes --deterministic and --dtype float32");
    }
  });

  command.number("--gpu-memory-utilization", options.gpu_memory_utilization, 0.01, 1,
                 "Share of each GPU's free memory to plan with");
  CapacityOptions& capacity = options.capacity;
  command.integer("--kv-cache-tokens", capacity.kv_cache_tokens, {1, kMaxCacheTokens},
                  "Size of the cache that all requests share [default: from free memory]");
  command.integer("--recurrent-states", capacity.recurrent_states, {kLeastStates, 1 << 20},
                  "For a model with recurrent layers, the states of running requests and the "
                  "snapshots of cached prefixes [default: from free memory]");
  command.integer("--max-model-len", capacity.max_model_len, {1, kMaxCacheTokens},
                  "Most tokens in a prompt and its reply [default: the model's context]");
  command.integer("--max-num-seqs", capacity.max_num_seqs, {1, kMaxCount},
                  "Most requests that run at once");
  command.integer("--max-num-batched-tokens", capacity.max_num_batched_tokens, {1, kMaxCount},
                  "Most tokens in one step; longer prompts are read in chunks [default: 512 to "
                  "8192, by the device, the experts and the memory]");

  add_rank_options(command, options);

  if (const char* isa = std::getenv("TACIT_ISA")) options.backend.isa = isa;
  command.footer(
      "Environment:\n"
      "  TACIT_ISA    Forces one of the instruction sets that --version lists, or \"reference\"\n"
      "  HF_HOME, HF_ENDPOINT, HF_TOKEN\n"
      "               The cache folder, the address and the token for hub downloads");
}

void add_serving_options(const Command& command, EngineOptions& options) {
  EnginePolicy& policy = options.policy;
  command.number("--decode-share", policy.decode_share, 0, 0.95,
                 "Share of their speed that streams keep while prompts are read, up to 0.95");
  command.integer("--max-num-queued-reqs", policy.max_queued, {1, kMaxCount},
                  "Most requests that wait or run; more are refused");
  command.toggle("--enable-prefix-caching,!--no-enable-prefix-caching", policy.prefix_caching,
                 "Reuse the prefixes of earlier requests [default: on]");
  command
      .text("--kv-cache-dir", options.kv_cache_dir,
            "Also keep prefixes in this folder, where they survive a restart")
      .type_name("DIR");
  command.size("--kv-cache-dir-size", options.kv_cache_dir_bytes,
               "Most bytes in that folder, such as 500MB or 2TiB");
  command.choice("--kv-cache-defrag", policy.defrag,
                 {{"off", Defrag::kOff}, {"runs", Defrag::kRuns}, {"move", Defrag::kMove}},
                 "runs hands out adjacent pages; move also gathers scattered ones");
  options.speculative = "auto";
  command
      .text("--speculative", options.speculative,
            "What drafts tokens: off, auto, mtp, ngram, or a smaller model")
      .type_name("WORD|MODEL");
  command.integer("--num-speculative-tokens", policy.speculation.nodes, {1, kMaxDraftNodes},
                  "Size of a draft; with auto, its limit [default: what pays, up to 31]");
  command.integer(
      "--speculative-branches", policy.speculation.children, {1, kMaxDraftNodes},
      "Most alternatives for one token of a draft; 1 drafts chains, as a GPU's MTP does");
  command.toggle("--deterministic", options.backend.deterministic,
                 "Same bits whatever the batch, the chunking, the cache or the drafts; on the CPU, "
                 "always so without --enable-eplb");
  command.validate([&options] {
    if (options.kv_cache_dir && !options.policy.prefix_caching) {
      throw WrongCall("--kv-cache-dir excludes --no-enable-prefix-caching");
    }
  });
}

}  // namespace tacit
