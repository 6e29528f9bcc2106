#include <fmt/format.h>
#include <fmt/ranges.h>
#include <CLI/CLI.hpp>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <map>
#include <memory>
#include <sstream>
#include <string>

#include "base/error.h"
#include "base/log.h"
#include "chat/json.h"
#include "cli/commands.h"

namespace tacit {
namespace {

constexpr int kWrongCall = 2;

// Far above any use, and low enough that products of these counts do not overflow.
constexpr int64_t kMaxCount = 1 << 20;

CLI::Validator between(int64_t least, int64_t most) {
  return CLI::Range(least, most).description("");
}

// An unset shell variable must not, for one, switch off the API key.
CLI::Validator not_empty() {
  return {[](const std::string& value) { return value.empty() ? "must not be empty" : ""; }, ""};
}

// An option that takes one of several words. `value` holds the default.
template <class Enum>
void add_choice(CLI::App& command, const std::string& name, Enum& value,
                const std::map<std::string, Enum>& choices, const std::string& help) {
  CLI::Option* option = command.add_option_function<std::string>(
      name, [&value, choices](const std::string& word) { value = choices.at(word); }, help);
  option->check(CLI::IsMember(choices))->type_name("WORD");
  for (const auto& [word, choice] : choices) {
    if (choice == value) option->default_str(word);
  }
}

CLI::Validator json_object() {
  return {
      [](const std::string& text) { return is_json_object(text) ? "" : "must be a JSON object"; },
      ""};
}

void add_model(CLI::App& command, std::string& model) {
  command
      .add_option("MODEL", model,
                  "A GGUF file, any one of its shards, a folder, or a hub name owner/repo[:quant]")
      ->required()
      ->check(not_empty());
}

// What only the commands that schedule requests have.
void add_serving_options(CLI::App& command, EngineOptions& options) {
  EnginePolicy& policy = options.policy;
  command
      .add_option("--decode-share", policy.decode_share,
                  "Share of their speed that streams keep while prompts are read, up to 0.95")
      ->check(CLI::Validator(
          [](const std::string& text) {
            double share = 0;
            const bool valid = (std::istringstream(text) >> share) && share >= 0 && share <= 0.95;
            return valid ? "" : "must be a number from 0 to 0.95";
          },
          ""))
      ->capture_default_str();
  command
      .add_option("--max-num-queued-reqs", policy.max_queued,
                  "Most requests that wait or run; more are refused")
      ->check(between(1, kMaxCount))
      ->capture_default_str();
  command.add_flag("--enable-prefix-caching,!--no-enable-prefix-caching", policy.prefix_caching,
                   "Reuse the prefixes of earlier requests [default: on]");
  command
      .add_option("--kv-cache-dir", options.kv_cache_dir,
                  "Also keep prefixes in this folder, where they survive a restart")
      ->type_name("DIR")
      ->check(not_empty());
  command
      .add_option("--kv-cache-dir-size", options.kv_cache_dir_bytes,
                  "Most bytes in that folder, such as 500MB or 2TiB")
      ->transform(CLI::AsSizeValue(true).description(""))
      ->check(between(1, INT64_MAX))
      ->type_name("SIZE")
      ->default_str(fmt::format("{}GB", options.kv_cache_dir_bytes / 1'000'000'000));
  add_choice(command, "--kv-cache-defrag", policy.defrag,
             {{"off", Defrag::kOff}, {"runs", Defrag::kRuns}, {"move", Defrag::kMove}},
             "runs hands out adjacent pages; move also gathers scattered ones");
  options.speculative = "auto";
  command
      .add_option("--speculative", options.speculative,
                  "What drafts tokens: off, auto, mtp, ngram, or a smaller model")
      ->type_name("WORD|MODEL")
      ->check(not_empty())
      ->capture_default_str();
  command
      .add_option("--num-speculative-tokens", policy.speculation.nodes,
                  "Size of a draft; with auto, its limit [default: what pays, up to 31]")
      ->check(between(1, kMaxDraftNodes));
  command
      .add_option("--speculative-branches", policy.speculation.children,
                  "Most alternatives for one token of a draft; 1 drafts chains")
      ->check(between(1, kMaxDraftNodes))
      ->capture_default_str();
  command.add_flag("--deterministic", options.backend.deterministic)
      ->description(
          "Same bits whatever the batch, the chunking, the cache or the drafts; always so on the "
          "CPU");
  command.parse_complete_callback([&options] {
    if (options.kv_cache_dir && !options.policy.prefix_caching) {
      throw CLI::ValidationError("--kv-cache-dir excludes --no-enable-prefix-caching");
    }
  });
}

void add_engine_options(CLI::App& command, EngineOptions& options) {
  add_model(command, options.model);
  command.option_defaults()->group("Engine options");
  add_choice(command, "--device", options.device,
             {{"auto", Device::kAuto}, {"cpu", Device::kCpu}, {"cuda", Device::kCuda}},
             "Where the model runs");
  command
      .add_option("--threads", options.backend.threads,
                  "CPU threads [default: one for each physical core]")
      ->check(between(1, 1024));
  add_choice(command, "--dtype", options.backend.precision,
             {{"auto", Precision::kAuto}, {"float32", Precision::kFloat32}},
             "float32 keeps activations and the cache in float32");
  add_choice(command, "--kv-cache-dtype", options.backend.cache_type,
             {{"auto", CacheType::kAuto}, {"fp8", CacheType::kFp8}},
             "fp8 stores the cache in about half the memory");

  CapacityOptions& capacity = options.capacity;
  command
      .add_option("--kv-cache-tokens", capacity.kv_cache_tokens,
                  "Size of the cache that all requests share [default: from free memory]")
      ->check(between(1, kMaxCacheTokens));
  command
      .add_option("--max-model-len", capacity.max_model_len,
                  "Most tokens in a prompt and its reply [default: the model's context]")
      ->check(between(1, kMaxCacheTokens));
  command.add_option("--max-num-seqs", capacity.max_num_seqs, "Most requests that run at once")
      ->check(between(1, kMaxCount))
      ->capture_default_str();
  command
      .add_option("--max-num-batched-tokens", capacity.max_num_batched_tokens,
                  "Most tokens in one step; longer prompts are read in chunks [default: 512 on "
                  "the CPU, 2048 or more on a GPU]")
      ->check(between(1, kMaxCount));

  if (const char* isa = std::getenv("TACIT_ISA")) options.backend.isa = isa;
  command.footer(
      "Environment:\n"
      "  TACIT_ISA    Forces one of the instruction sets that --version lists, or \"reference\"\n"
      "  HF_HOME, HF_ENDPOINT, HF_TOKEN\n"
      "               The cache folder, the address and the token for hub downloads");
}

void add_serve(CLI::App& app, ServeOptions& options) {
  CLI::App& command =
      *app.add_subcommand("serve", "Serve a model through OpenAI's and Anthropic's HTTP APIs");
  command.add_option("--host", options.server.host, "Address to listen on")
      ->check(not_empty())
      ->capture_default_str();
  command.add_option("--port", options.server.port, "Port to listen on; 0 takes a free one")
      ->check(between(0, UINT16_MAX))
      ->capture_default_str();
  command.add_option("--api-key", options.server.api_key, "Key that requests must carry")
      ->check(not_empty());
  command
      .add_option("--served-model-name", options.served_model_name,
                  "The model's name in the API [default: MODEL]")
      ->check(not_empty());
  command
      .add_option("--chat-template", options.chat_template,
                  "Jinja template to use in place of the model's own")
      ->type_name("FILE")
      ->check(not_empty());
  command
      .add_option("--default-chat-template-kwargs", options.default_template_variables,
                  "Variables for the template, which a request can overrule")
      ->type_name("JSON")
      ->check(json_object());
  add_engine_options(command, options.engine);
  add_serving_options(command, options.engine);
  command.callback([&options] { run_serve(options); });
}

void add_tokenize(CLI::App& app, TokenizeOptions& options) {
  CLI::App& command =
      *app.add_subcommand("tokenize", "Print the token ids of standard input as a JSON array");
  add_model(command, options.model);
  command.footer("Control tokens are recognised, and no BOS is added.");
  command.callback([&options] { run_tokenize(options); });
}

void add_count(CLI::App& command, const char* name, int64_t& count, int64_t least,
               const char* help) {
  command.add_option(name, count, help)
      ->check(between(least, kMaxCacheTokens))
      ->capture_default_str();
}

void add_workload(CLI::App& command, Workload& workload) {
  add_count(command, "-p,--prefill", workload.prefill_tokens, 0,
            "Prompt tokens a stream; 0 skips prefill");
  add_count(command, "-n,--decode", workload.decode_tokens, 0, "Decode steps; 0 skips decode");
  add_count(command, "-d,--depth", workload.depth, 0,
            "Tokens of context that each of the two starts from");
  add_count(command, "--streams", workload.streams, 1,
            "Requests that run together; speeds are summed");
}

void require_work(const Workload& workload) {
  if (workload.prefill_tokens == 0 && workload.decode_tokens == 0) {
    throw CLI::ValidationError("-p and -n are both 0, which leaves nothing to measure");
  }
}

void add_json_flag(CLI::App& command, bool& json) {
  command.add_flag("--json", json, "Print one JSON object in place of a table");
}

void add_bench(CLI::App& app, BenchOptions& options) {
  CLI::App& command = *app.add_subcommand("bench", "Measure prefill and decode speed");
  add_workload(command, options.workload);
  add_count(command, "-r,--repetitions", options.workload.repetitions, 1,
            "Runs to take the median of");
  add_json_flag(command, options.json);
  add_engine_options(command, options.engine);
  add_serving_options(command, options.engine);
  command.callback([&options] {
    require_work(options.workload);
    run_bench(options);
  });
}

void add_profile(CLI::App& app, ProfileOptions& options) {
  CLI::App& command = *app.add_subcommand(
      "profile", "Show where a step's time goes, against the machine's ceilings");
  add_workload(command, options.workload);
  command.add_option("--trace", options.trace, "Also write a trace that Perfetto opens")
      ->type_name("FILE")
      ->check(not_empty());
  add_engine_options(command, options.engine);
  command.callback([&options] {
    require_work(options.workload);
    run_profile(options);
  });
}

void add_eval(CLI::App& app, EvalOptions& options) {
  CLI::App& command =
      *app.add_subcommand("eval", "Measure perplexity, and how far the results are from float32");
  add_count(command, "--window", options.window, 3, "Tokens that are read in one context");
  command
      .add_option("--skip", options.skip,
                  "Tokens that start each window and are not scored [default: half]")
      ->check(between(0, kMaxCacheTokens));
  command.add_option("--max-windows", options.max_windows, "Stop after this many [default: all]")
      ->check(between(1, kMaxCacheTokens));
  add_json_flag(command, options.json);
  add_engine_options(command, options.engine);
  command.add_option("FILE", options.file, "The text to score")->required()->check(not_empty());
  command.callback([&options] { run_eval(options); });
}

void add_inspect(CLI::App& app, InspectOptions& options) {
  CLI::App& command =
      *app.add_subcommand("inspect", "Show what a model's files hold, and what they lack");
  add_model(command, options.model);
  add_json_flag(command, options.json);
  command.footer("It reads no weights and downloads nothing. A missing tensor gives status 1.");
  command.callback([&options] { run_inspect(options); });
}

void add_pull(CLI::App& app, PullOptions& options) {
  CLI::App& command =
      *app.add_subcommand("pull", "Download a model from the hub, and print its path");
  command.add_option("MODEL", options.model, "A hub name, owner/repo[:quant]")
      ->required()
      ->check(not_empty());
  command.add_option("--connections", options.connections, "Most shards that download at once")
      ->check(between(1, 64))
      ->capture_default_str();
  command.footer(
      "Run it again to resume. HF_HOME, HF_ENDPOINT and HF_TOKEN give the cache folder, the "
      "address\nand the token.");
  command.callback([&options] { run_pull(options); });
}

void add_gguf(CLI::App& app, GgufOptions& options) {
  CLI::App& gguf = *app.add_subcommand("gguf", "Merge or split GGUF shards, for other tools");
  gguf.require_subcommand(1);
  CLI::App& merge = *gguf.add_subcommand("merge", "Write a model's shards as one file");
  CLI::App& split = *gguf.add_subcommand("split", "Write a model as shards");
  for (CLI::App* command : {&merge, &split}) {
    add_model(*command, options.model);
    command->add_flag("--force", options.force, "Replace files that exist");
  }
  merge.add_option("OUTPUT", options.output, "The file to write")->required()->check(not_empty());
  split.add_option("PREFIX", options.output, "Shards are named like PREFIX-00001-of-00009.gguf")
      ->required()
      ->check(not_empty());
  split.add_option("--max-size", options.limits.bytes, "Most bytes in a shard, such as 500MB")
      ->transform(CLI::AsSizeValue(true).description(""))
      ->check(between(1, INT64_MAX))
      ->type_name("SIZE")
      ->default_str(fmt::format("{}GB", options.limits.bytes / 1'000'000'000));
  split.add_option("--max-tensors", options.limits.tensors, "Most tensors in a shard")
      ->check(between(1, kMaxCount));
  merge.callback([&options] { run_gguf_merge(options); });
  split.callback([&options] { run_gguf_split(options); });
}

std::string version_text() {
  return fmt::format("tacit {}\ninstruction sets: {}", TACIT_VERSION,
                     fmt::join(available_isas(), " "));
}

// Returns the exit status.
int run(int argc, char** argv) {
  CLI::App app("An inference engine and server for large mixture-of-experts models", "tacit");
  app.set_version_flag("--version", version_text, "Print the version and the instruction sets");
  app.option_defaults()->take_last();
  app.require_subcommand(0, 1);
  app.footer("Run 'tacit SUBCOMMAND --help' for a subcommand's options.");
  app.get_formatter()->column_width(34);

  ServeOptions serve;
  TokenizeOptions tokenize;
  BenchOptions bench;
  ProfileOptions profile;
  EvalOptions eval;
  InspectOptions inspect;
  PullOptions pull;
  GgufOptions gguf;
  add_serve(app, serve);
  add_tokenize(app, tokenize);
  add_bench(app, bench);
  add_profile(app, profile);
  add_eval(app, eval);
  add_inspect(app, inspect);
  add_pull(app, pull);
  add_gguf(app, gguf);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : kWrongCall;
  }
  if (app.get_subcommands().empty()) {
    fmt::print(stderr, "{}", app.help());
    return kWrongCall;
  }
  if (std::fflush(stdout) != 0) fail("cannot write to standard output: {}", errno_text());
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace tacit

int main(int argc, char** argv) {
  try {
    return tacit::run(argc, argv);
  } catch (const std::exception& error) {
    tacit::log::write(tacit::log::Level::kError, error.what());
    return EXIT_FAILURE;
  }
}
