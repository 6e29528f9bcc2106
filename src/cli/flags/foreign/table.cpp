#include "cli/flags/foreign/table.h"

#include <array>

namespace tacit::foreign {
namespace {

using Text = std::string_view;
using enum Takes;

constexpr Text kGeneration = "--override-generation-config";
constexpr Text kTemplateVariables = "--default-chat-template-kwargs";
constexpr Text kDrafting = "--speculative-config";

constexpr Rule becomes(Text names, Text target, Text values = "", Text note = "") {
  return {.names = names, .target = target, .values = values, .note = note};
}

constexpr Rule switches(Text names, Text target) {
  return {.names = names, .takes = kNothing, .target = target};
}

constexpr Rule sets(Text names, Text target, Text key, Text values = "", Text note = "") {
  return {names, kValue, Fate::kSets, target, key, values, note};
}

constexpr Rule sets_variable(Text names, Takes takes, Text variable) {
  return {.names = names, .takes = takes, .fate = Fate::kSetsVariable, .target = variable};
}

// It is held under its first name. `meaning` is only for the manual.
constexpr Rule settled(Text names, Takes takes, Text meaning) {
  const Text first = names.substr(0, names.find_first_of(" ^~"));
  return {.names = names, .takes = takes, .fate = Fate::kSettled, .target = first, .note = meaning};
}

constexpr Rule needless(Text names, Takes takes, Text reason) {
  return {.names = names, .takes = takes, .fate = Fate::kNeedless, .note = reason};
}

constexpr Rule refused(Text names, Takes takes, Text advice, Text harmless = "") {
  return {
      .names = names, .takes = takes, .fate = Fate::kRefused, .values = harmless, .note = advice};
}

// Rules that follow each other with the same note share a row of the manual.
constexpr Text kParsers = "Reasoning and tool calls are recognised from the chat template";
constexpr Text kFiles = "tacit reads each format itself, and runs no code from a model";
constexpr Text kPlacement = "The plan puts on the GPU what fits, and offloads the other experts";
constexpr Text kKernels = "tacit chooses its own kernels, CUDA graphs and collectives";
constexpr Text kScheduling = "Continuous batching, chunked prefill and the prefix cache are on";
constexpr Text kThreads = "Threads are placed by the machine's topology";
constexpr Text kTextOnly = "The model reads text only";
constexpr Text kAlwaysServed = "These routes and fields are always there";
constexpr Text kLogging = "The log has a line for each request, and never a prompt";
constexpr Text kDraftDetails = "Drafts take the size that pays, unless it is given";
constexpr Text kHosts = "start one rank for each GPU of each host with `mpirun`";
constexpr Text kProxy = "put a reverse proxy in front of the server";
constexpr Text kAdapters = "merge the adapter into the weights";
constexpr Text kSamplers = "the samplers are temperature, top-k, top-p, min-p and the penalties";
constexpr Text kPerRequest = "send it with each request";
constexpr Text kOnlyText = "tacit only generates text";
constexpr Text kDiskTier = "the only tier below the KV cache is `--kv-cache-dir`";
constexpr Text kCards = "choose the GPUs with `CUDA_VISIBLE_DEVICES`, and their number with `-tp`";

constexpr auto kRules = std::to_array<Rule>({
    // The model
    settled("--model -m^ --model-path~ --model-url^ -mu^", kValue, "`MODEL`"),
    settled("--hf-repo^ -hf^ -hfr^", kValue, "`MODEL`"),
    settled("--hf-file^ -hff^", kValue, "The file's name after the colon of `MODEL`"),
    settled("--tokenizer --tokenizer-path~", kValue,
            "Nothing if it is `MODEL`. Another tokenizer is refused"),
    sets_variable("--hf-token -hft^", kValue, "HF_TOKEN"),
    sets_variable("--download-dir", kValue, "HF_HUB_CACHE"),
    sets_variable("--offline^", kNothing, "HF_HUB_OFFLINE"),
    becomes("--json-model-override-args~", "--hf-overrides"),
    settled("--rope-scaling", kValue, "`rope_scaling` in `--hf-overrides`, from JSON or a type"),
    sets("--rope-scale^", "--hf-overrides", "rope_scaling.factor"),
    sets("--yarn-orig-ctx^", "--hf-overrides", "rope_scaling.original_max_position_embeddings",
         "0="),
    sets("--rope-theta --rope-freq-base^", "--hf-overrides", "rope_theta"),
    becomes("--dtype", "--dtype", "bfloat16=auto float16=auto half=auto float=float32"),
    settled("--quantization -q", kValue, "Nothing: weights run as they are stored"),

    // The API
    {.names = "--served-model-name", .takes = kValues, .target = "--served-model-name"},
    settled("--alias^ -a^", kValue, "`--served-model-name`, for each name between commas"),
    {.names = "--api-key", .takes = kValues, .target = "--api-key"},
    becomes("--timeout^ -to^", "--client-timeout"),
    becomes("--watchdog-timeout~", "--step-timeout"),
    becomes("--max-queued-requests~", "--max-num-queued-reqs", "",
            "the limit also counts running requests"),
    settled("--no-webui^ --no-ui^", kNothing, "Nothing: the page is served, and needs the API key"),

    // Templates
    becomes("--chat-template-file^", "--chat-template"),
    becomes("--chat-template-kwargs^", kTemplateVariables),
    settled("--reasoning^ -rea^", kMaybeSwitch,
            "`enable_thinking` and `thinking` in `--default-chat-template-kwargs`"),
    sets("--reasoning-budget^", kGeneration, "thinking_token_budget", "-1="),

    // Sampling
    sets("--temp^ --temperature", kGeneration, "temperature"),
    sets("--top-k", kGeneration, "top_k"),
    sets("--top-p", kGeneration, "top_p"),
    sets("--min-p", kGeneration, "min_p"),
    sets("--repeat-penalty^ --repetition-penalty", kGeneration, "repetition_penalty", "",
         "it counts the whole sequence, where llama.cpp counts 64 tokens"),
    sets("--presence-penalty", kGeneration, "presence_penalty", "",
         "it counts the whole reply, where llama.cpp counts 64 tokens"),
    sets("--frequency-penalty", kGeneration, "frequency_penalty", "",
         "it counts the whole reply, where llama.cpp counts 64 tokens"),
    sets("--n-predict^ --predict^ -n^", kGeneration, "max_new_tokens", "-1= -2="),
    becomes("--preferred-sampling-params~", kGeneration),
    settled(
        "--generation-config --sampling-defaults~", kValue,
        "With `vllm` or `openai`, neutral sampling in place of the model's. A folder is refused"),
    becomes("--random-seed~ -s^", "--seed"),
    switches("--enable-deterministic-inference~", "--deterministic"),

    // Memory and scheduling
    becomes("--max-model-len --context-length~", "--max-model-len", "auto= -1="),
    settled(
        "--ctx-size^ -c^", kValue,
        "`--max-model-len`. With `-np` and no `-kvu`, the KV cache that so many requests divide"),
    settled("--kv-unified^ -kvu^", kNothing, "See `--ctx-size`"),
    becomes("--parallel^ -np^ --max-running-requests~", "--max-num-seqs", "-1="),
    becomes("--ubatch-size -ub^ --chunked-prefill-size~", "--max-num-batched-tokens", "-1="),
    becomes("--max-total-tokens~", "--kv-cache-tokens"),
    becomes("--mem-fraction-static~ --device-memory-utilization", "--gpu-memory-utilization"),
    becomes("--kv-cache-dtype", "--kv-cache-dtype",
            "fp8_e4m3=fp8 fp8_ds_mla=fp8 bfloat16=auto bf16=auto float16=auto"),
    becomes("--cache-type-k^ --cache-type-v^ -ctk^ -ctv^", "--kv-cache-dtype",
            "f16= bf16= q8_0=fp8 q5_1=fp8 q5_0=fp8 q4_1=fp8 q4_0=fp8 iq4_nl=fp8",
            "keys and values share one type, and the only quantised one is FP8"),
    switches("--disable-radix-cache~ --no-cache-prompt^", "--no-enable-prefix-caching"),
    becomes("--threads -t^", "--threads", "-1= 0="),
    becomes("--device -dev^", "--device", "none=cpu"),
    settled("--n-gpu-layers^ --gpu-layers^ -ngl^", kValue,
            "With 0, `--device cpu`. Otherwise nothing: the plan fills the GPU"),

    // Parallelism
    becomes("-tp --tp~ --tp-size~", "--tensor-parallel-size"),
    switches("-ep", "--enable-expert-parallel"),
    settled("--ep-size~ --ep~ --expert-parallel-size~", kValue,
            "Above 1, `--enable-expert-parallel` over all ranks"),
    settled("--data-parallel-size -dp --dp~ --dp-size~", kValue,
            "As many times the ranks of `--tensor-parallel-size`, which share one queue"),
    settled("--enable-dp-attention~", kNothing, "`--dp` then adds no ranks, as in SGLang"),
    becomes("--ep-num-redundant-experts~", "--num-redundant-experts"),
    settled("--eplb-config", kValue, "`--num-redundant-experts` and `--eplb-step-interval`"),

    // Speculative decoding
    settled(
        "--speculative-config -sc", kValue,
        "`--speculative` with `mtp`, `ngram` or the draft model, and `--num-speculative-tokens`. "
        "A method that needs other weights, such as EAGLE-3, becomes `auto`"),
    sets("--spec-method --speculative-algorithm~ --speculative-algo~ --spec-type^", kDrafting,
         "method"),
    sets("--spec-model --speculative-model --speculative-draft-model-path~ --model-draft^ -md^ "
         "--spec-draft-model^ --hf-repo-draft^ -hfd^",
         kDrafting, "model"),
    sets("--spec-tokens", kDrafting, "num_speculative_tokens"),
    settled("--speculative-num-draft-tokens~", kValue,
            "`--num-speculative-tokens`, with one fewer"),
    becomes("--speculative-eagle-topk~", "--speculative-branches"),

    needless(
        "--tool-call-parser --reasoning-parser --reasoning-config --chat-template-content-format",
        kValue, kParsers),
    needless("--enable-auto-tool-choice --jinja^", kNothing, kParsers),
    needless("--load-format --tokenizer-mode --config-format --safetensors-load-strategy "
             "--model-loader-extra-config",
             kValue, kFiles),
    needless("--trust-remote-code --mmap^ --no-mmap^ --mlock^ --direct-io^ -dio^ --warmup^",
             kNothing, kFiles),
    needless("--cpu-offload-gb --swap-space --override-tensor^ -ot^ --n-cpu-moe^ -ncmoe^ "
             "--fit-ctx^ -fitc^",
             kValue, kPlacement),
    needless("--cpu-moe^ -cmoe^", kNothing, kPlacement),
    needless("--fit^ -fit^", kMaybeSwitch, kPlacement),
    needless(
        "--attention-backend --moe-backend --linear-backend --all2all-backend "
        "--compilation-config -cc --optimization-level -O --attention-config --kernel-config "
        "--max-cudagraph-capture-size --distributed-executor-backend --performance-mode "
        "--additional-config "
        "--decode-context-parallel-size -dcp --dcp-comm-backend --structured-outputs-config "
        "--guided-decoding-backend --mamba-ssm-cache-dtype --mamba-cache-mode "
        "--gdn-prefill-backend --moe-runner-backend~ --moe-a2a-backend~ --nsa-prefill-backend~ "
        "--nsa-decode-backend~ --fp4-gemm-backend~ --grammar-backend~ --cuda-graph-max-bs~ "
        "--mamba-scheduler-strategy~ --mamba-ssm-dtype~ -mla^ -amb^",
        kValue, kKernels),
    needless(
        "--enforce-eager --disable-custom-all-reduce --enable-flashinfer-autotune --enable-dbo "
        "--disable-cuda-graph~ --enable-torch-compile~ --enable-symm-mem~ --enable-dp-lm-head~ "
        "--enable-flashinfer-allreduce-fusion~ --disable-shared-experts-fusion~ -fmoe^ -rtr^",
        kNothing, kKernels),
    needless("--cudagraph-capture-sizes", kValues, kKernels),
    needless("--flash-attn^ -fa^", kMaybeSwitch, kKernels),
    needless("--block-size --stream-interval --page-size~ --max-prefill-tokens~ "
             "--scheduler-recv-interval~ --batch-size^ -b^ --cache-reuse^ --cache-ram^ -cram^ "
             "--ctx-checkpoints^ --defrag-thold^",
             kValue, kScheduling),
    needless("--enable-chunked-prefill --async-scheduling --disable-hybrid-kv-cache-manager "
             "--cont-batching^ -cb^ --cache-prompt^ --swa-full^",
             kNothing, kScheduling),
    needless("--api-server-count --tokenizer-worker-num~ --threads-batch^ -tb^ --threads-http^ "
             "--numa^ --prio^ --poll^",
             kValue, kThreads),
    needless("--limit-mm-per-prompt --mm-encoder-tp-mode --mm-processor-cache-type "
             "--mm-processor-cache-gb --mm-processor-kwargs --allowed-local-media-path",
             kValue, kTextOnly),
    needless("--language-model-only --no-mmproj^", kNothing, kTextOnly),
    needless("--enable-prompt-tokens-details --enable-request-id-headers "
             "--enable-tokenizer-info-endpoint --enable-metrics~ --enable-cache-report~ --metrics^ "
             "--webui^ --ui^",
             kNothing, kAlwaysServed),
    needless("--log-level --uvicorn-log-level --max-log-len --verbosity^ -lv^ --log-colors^",
             kValue, kLogging),
    needless("--disable-log-requests --enable-log-requests --disable-log-stats "
             "--disable-uvicorn-access-log --verbose^ -v^ --log-timestamps^ --log-prefix^",
             kNothing, kLogging),
    needless("--speculative-num-steps~ --draft-max^ --draft^ --spec-draft-n-max^ "
             "--speculative-draft-attention-backend~ --draft-min^ "
             "--draft-p-min^ --spec-draft-n-min^ --spec-draft-p-min^ --gpu-layers-draft^ -ngld^",
             kValue, kDraftDetails),

    refused("--pipeline-parallel-size -pp --pp-size~ --pp~ --nnodes", kValue, kHosts, "1"),
    refused("--node-rank --master-addr --data-parallel-size-local --data-parallel-address "
            "--data-parallel-rpc-port --data-parallel-rank --data-parallel-start-rank "
            "--dist-init-addr~ --rpc^",
            kValue, kHosts),
    refused("--headless --data-parallel-hybrid-lb", kNothing, kHosts),
    refused("--tensor-split^ -ts^ --device-ids", kValue, kCards),
    refused("--main-gpu^ -mg^ --base-gpu-id~", kValue, kCards, "0"),
    refused("--split-mode^ -sm^", kValue, kCards, "none"),
    refused("--ssl-keyfile --ssl-certfile --ssl-ca-certs --ssl-cert-reqs --ssl-key-file^ "
            "--ssl-cert-file^ --root-path --api-prefix^ --uds --middleware --allowed-methods "
            "--allowed-headers",
            kValue, kProxy),
    refused("--lora-modules --lora-paths~ --lora^ --lora-scaled^ --control-vector^", kValue,
            kAdapters),
    refused("--enable-lora", kNothing, kAdapters),
    refused("--mirostat^ --dry-multiplier^ --xtc-probability^ --dynatemp-range^", kValue, kSamplers,
            "0 0.0"),
    refused("--typical^ --typical-p^", kValue, kSamplers, "1 1.0"),
    refused("--top-nsigma^ --top-n-sigma^ --repeat-last-n^", kValue, kSamplers, "-1"),
    refused("--samplers^ --sampling-seq^ --logits-processors", kValue, kSamplers),
    refused("--logit-bias^ --grammar^ --grammar-file^ --json-schema^ --reverse-prompt^", kValue,
            kPerRequest),
    refused("--ignore-eos^ --return-tokens-as-token-ids --enable-force-include-usage", kNothing,
            kPerRequest),
    refused("--special^ -sp^", kNothing, "send `skip_special_tokens: false` with each request"),
    refused("--context-shift^ --allow-auto-truncate~", kNothing,
            "send `truncate_prompt_tokens`, or let the conversation be compacted"),
    refused("--no-jinja^", kNothing, "give a Jinja file as `--chat-template`"),
    refused("--reasoning-format^", kValue, "read the reasoning from `reasoning_content`",
            "auto deepseek"),
    refused("--max-logprobs", kValue, "a request gets up to 20", "20"),
    refused("--scheduling-policy", kValue, "requests have no priorities", "fcfs"),
    refused("--override-kv^", kValue, "give the setting in `--hf-overrides`"),
    refused("--kv-cache-memory-bytes --num-gpu-blocks-override", kValue,
            "give the size as `--kv-cache-tokens`"),
    refused("--fit-target^ -fitt^", kValue, "leave room with `--gpu-memory-utilization`"),
    refused("--kv-transfer-config --kv-offloading-size --disaggregation-mode~ --slot-save-path^",
            kValue, kDiskTier),
    refused("--enable-hierarchical-cache~", kNothing, kDiskTier),
    refused("--runner --task", kValue, kOnlyText, "auto generate"),
    refused("--embedding^ --embeddings^ --rerank^ --reranking^ --is-embedding~", kNothing,
            kOnlyText),
    refused("--mmproj^ -mm^", kValue, "the model reads text only, so leave it out"),
    refused("--enable-sleep-mode", kNothing, "stop the server to free its memory"),
    refused("--models-dir^ --models-preset^", kValue, "start a server for each model"),
    refused("--log-file^", kValue, "redirect standard error"),
});

}  // namespace

std::span<const Rule> rules() {
  return kRules;
}

}  // namespace tacit::foreign
