#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/progress.h"
#include "cli/commands.h"
#include "runtime/advice.h"

namespace tacit {
namespace {

using Json = nlohmann::ordered_json;

int64_t offloaded_bytes(const PlannedModel& model) {
  const int64_t table = model.plan.residency.pins_tables ? model.manifest.table_card_bytes() : 0;
  return model.on_gpu() ? model.manifest.weight_bytes - model.plan.card.bytes - table : 0;
}

std::string quoted_for_shell(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("-_./:@=,+").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return quoted + "'";
}

std::string serve_command(const PlanOptions& options, std::span<const std::string> added = {}) {
  std::string command = "tacit serve " + quoted_for_shell(options.engine.model);
  for (const std::span<const std::string> flags : {std::span(options.serve_flags), added}) {
    for (const std::string& word : flags) command += " " + quoted_for_shell(word);
  }
  return command;
}

void print_remedies(const PlanOptions& options, std::span<const Remedy> remedies) {
  if (!remedies.empty()) fmt::print("What would help:\n");
  for (const auto& [flags, effect, is_lossy] : remedies) {
    fmt::print("  {}{}\n", effect, is_lossy ? ", at some cost in accuracy" : "");
    if (!flags.empty()) fmt::print("    {}\n", serve_command(options, flags));
  }
}

Json json_of(std::span<const SpeedEstimate> speeds) {
  Json estimates = Json::array();
  for (const SpeedEstimate& speed : speeds) {
    Json seconds;
    for (int index = 0; index < kTerms; ++index) {
      seconds[std::string(term_name(static_cast<Term>(index)))] = speed.time.seconds.at(index);
    }
    estimates.push_back({{"work", speed.work},
                         {"streams", speed.streams},
                         {"step_tokens", speed.tokens},
                         {"tokens_per_s", speed.tokens_a_second()},
                         {"limit", term_name(speed.time.largest())},
                         {"step_seconds", seconds}});
  }
  return estimates;
}

void print_json(const PlanOptions& options, const PlannedModel& model, const Speeds& speeds,
                std::span<const Remedy> remedies) {
  Json advice = Json::array();
  for (const auto& [flags, effect, is_lossy] : remedies) {
    advice.push_back({{"flags", flags}, {"effect", effect}, {"lossy", is_lossy}});
  }
  const Plan& plan = model.plan;
  const auto tier = [](const Tier& held) {
    return Json{{"bytes", held.bytes}, {"experts", held.experts}};
  };
  const Json json{
      {"model", options.engine.model},
      {"device", model.on_gpu() ? "cuda" : "cpu"},
      {"ranks", model.manifest.ranks},
      {"expert_parallel", model.runner->backend().parallelism().places_experts()},
      {"prefill_context_parallel", model.runner->splits_rows()},
      {"dual_batch_overlap", model.runner->overlaps_exchanges()},
      {"available_bytes", model.memory.device_bytes()},
      {"host_available_bytes", model.memory.ram_bytes},
      {"weight_bytes", model.manifest.weight_bytes},
      {"expert_bytes", model.manifest.expert_card_bytes()},
      {"host_expert_bytes", offloaded_bytes(model)},
      {"unloaded_bytes", plan.files.bytes},
      {"placement",
       {{"gpu", tier(plan.card)}, {"ram", tier(plan.ram)}, {"files", tier(plan.files)}}},
      {"cache_bytes", plan.cache_bytes},
      {"host_cache_bytes", plan.pinned_cache_bytes},
      {"working_bytes", model.manifest.working_bytes},
      {"host_buffer_bytes", model.manifest.host_buffer_bytes},
      {"cache_tokens", plan.cache_tokens()},
      {"state_bytes", plan.state_bytes},
      {"recurrent_states", plan.limits.scheduler.states},
      {"max_model_len", plan.limits.max_model_len},
      {"depth", options.depth},
      {"disk_bytes_per_s",
       speeds.disk_bytes_a_second > 0 ? Json(speeds.disk_bytes_a_second) : Json()},
      {"estimates", json_of(speeds.estimates)},
      {"drafts", speeds.drafts},
      {"estimates_with_drafts", json_of(speeds.with_drafts)},
      {"advice", advice},
      {"command", serve_command(options)}};
  fmt::print("{}\n", json.dump(-1, ' ', false, Json::error_handler_t::replace));
}

std::string verdict(const PlannedModel& model) {
  if (model.plan.streams_weights) return "It runs, but slowly: it is larger than the memory.";
  if (offloaded_bytes(model) > 0) return "It fits, with some experts on the CPU.";
  return "It fits.";
}

void print_memory(const PlannedModel& model) {
  const Manifest& manifest = model.manifest;
  const Plan& plan = model.plan;
  const char* device = model.on_gpu() ? "GPU" : "CPU";
  if (manifest.ranks == 1) {
    fmt::print("On the {}:\n", device);
  } else {
    fmt::print("On each of {} {} ranks, at most:\n", manifest.ranks, device);
  }
  const auto row = [](std::string_view name, int64_t bytes, std::string_view note = "") {
    if (bytes > 0) fmt::print("  {:<24}{:>10}{}\n", name, format_bytes(bytes), note);
  };
  row("free memory", model.memory.device_bytes());
  row("weights", manifest.weight_bytes, "   " + describe_residency(plan));
  row("cache", plan.cache_bytes,
      fmt::format("   {} tokens, at most {} for a request", plan.cache_tokens(),
                  plan.limits.max_model_len));
  row("recurrent states", plan.state_bytes,
      fmt::format("   {}, for {} running sequences and for snapshots", plan.limits.scheduler.states,
                  plan.limits.scheduler.sequences));
  row("working memory", manifest.working_bytes + plan.staging_bytes);
  if (!model.on_gpu()) return;
  fmt::print("On the host{}:\n", manifest.ranks > 1 ? ", for each" : "");
  row("free RAM", model.memory.ram_bytes);
  row("weights in RAM", plan.ram.bytes + plan.mirrored_bytes,
      plan.mirrored_bytes > 0 ? "   with all the experts, of which the GPU caches those in use"
                              : "");
  row("KV cache in RAM", plan.pinned_cache_bytes, "   of the above; the GPU reads it over the bus");
  row("buffers", manifest.host_buffer_bytes);
}

void print_estimates(std::span<const SpeedEstimate> speeds) {
  for (const SpeedEstimate& speed : speeds) {
    const std::string work =
        speed.work == "prefill"
            ? fmt::format("prefill, {} tokens", speed.tokens)
            : fmt::format("decode, {} stream{}", speed.streams, speed.streams == 1 ? "" : "s");
    const Term limit = speed.time.largest();
    fmt::print("  {:<24}{:>10.1f}   limited by {} ({:.0f}% of a step)\n", work,
               speed.tokens_a_second(), term_name(limit),
               100 * speed.time[limit] / speed.time.total());
  }
}

void print_speeds(const PlanOptions& options, const Speeds& speeds) {
  if (speeds.estimates.empty()) {
    fmt::print("No speed is estimated: {}.\n", speeds.why_none);
    return;
  }
  fmt::print("Estimated tokens a second, after {} tokens and without speculation:\n",
             options.depth);
  print_estimates(speeds.estimates);
  if (!speeds.with_drafts.empty()) {
    fmt::print("With {} MTP draft{} a step, if {:.0f}% are accepted:\n", speeds.drafts,
               speeds.drafts == 1 ? "" : "s", 100 * options.draft_acceptance);
    print_estimates(speeds.with_drafts);
  }
  if (speeds.disk_bytes_a_second > 0) {
    fmt::print("That is with a disk of {} a second, and no expert used more than another.\n",
               format_bytes(static_cast<int64_t>(speeds.disk_bytes_a_second)));
  }
}

// A refusal goes on to the user after what would mend it.
PlannedModel plan_or_advise(const PlanOptions& options, const Checkpoint& checkpoint) {
  try {
    return make_forecast(options, checkpoint);
  } catch (const Error&) {
    if (!options.json) print_remedies(options, find_remedies(options, checkpoint, nullptr));
    std::fflush(stdout);
    throw;
  }
}

}  // namespace

void run_plan(const PlanOptions& options) {
  const ModelToPlan source = open_to_plan(options);
  const PlannedModel model = plan_or_advise(options, source.checkpoint);
  warn_of_unused_flags(model, source.checkpoint.config(), options.engine);
  const Speeds speeds = estimate_speeds(options, source, model);
  const std::vector<Remedy> remedies = find_remedies(options, source.checkpoint, &model);
  if (options.json) {
    print_json(options, model, speeds, remedies);
    return;
  }
  const ModelConfig& config = source.checkpoint.config();
  fmt::print("{}: {}, {} layers. {}\n", options.engine.model, config.architecture,
             config.layers.size(), verdict(model));
  if (const std::optional<Outline>& outline = source.checkpoint.outline()) {
    const std::string_view experts = block_layout(outline->expert_type()).name;
    fmt::print("From the config alone, with {}the weights in {}.\n",
               config.experts ? fmt::format("experts in {} and the rest of ", experts) : "",
               block_layout(outline->other_type()).name);
  }
  if (const std::optional<WeightType> type = options.engine.backend.dense_weights) {
    fmt::print("Wider dense weights are rounded to {}.\n", block_layout(*type).name);
  }
  if (const std::string& drafting = model.drafting.description; !drafting.empty()) {
    fmt::print("Speculation: {}.\n", drafting);
  }
  if (model.runner->backend().parallelism().places_experts()) {
    fmt::print("The ranks hold whole experts (expert parallelism).\n");
  }
  if (model.runner->splits_rows()) {
    fmt::print("Each rank holds all attention weights too (prefill context parallelism).\n");
  }
  fmt::print("\n");
  print_memory(model);
  fmt::print("\n");
  print_speeds(options, speeds);
  fmt::print("\nTo run it:\n    {}\n", serve_command(options));
  print_remedies(options, remedies);
}

}  // namespace tacit
