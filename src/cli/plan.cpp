#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/progress.h"
#include "cli/commands.h"

namespace tacit {
namespace {

using Json = nlohmann::ordered_json;

void print_json(const PlanOptions& options, const Forecast& forecast) {
  Json estimates = Json::array();
  for (const SpeedEstimate& speed : forecast.speeds) {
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
  const Json json{{"model", options.engine.model},
                  {"device", forecast.on_gpu ? "cuda" : "cpu"},
                  {"ranks", forecast.ranks},
                  {"available_bytes", forecast.available_bytes},
                  {"weight_bytes", forecast.weight_bytes},
                  {"host_expert_bytes", forecast.host_expert_bytes},
                  {"unloaded_bytes", forecast.unloaded_bytes},
                  {"cache_bytes", forecast.cache_bytes},
                  {"working_bytes", forecast.working_bytes},
                  {"cache_tokens", forecast.cache_tokens},
                  {"max_model_len", forecast.max_model_len},
                  {"depth", options.depth},
                  {"estimates", estimates}};
  fmt::print("{}\n", json.dump(-1, ' ', false, Json::error_handler_t::replace));
}

std::string verdict(const Forecast& forecast) {
  if (forecast.unloaded_bytes > 0) return "It runs, but slowly: it is larger than the memory.";
  if (forecast.host_expert_bytes > 0) return "It fits, with some experts on the CPU.";
  return "It fits.";
}

void print_memory(const Forecast& forecast) {
  const char* device = forecast.on_gpu ? "GPU" : "CPU";
  if (forecast.ranks == 1) {
    fmt::print("On the {}:\n", device);
  } else {
    fmt::print("On each of {} {} ranks, at most:\n", forecast.ranks, device);
  }
  const auto row = [](std::string_view name, int64_t bytes, std::string_view note = "") {
    if (bytes > 0) fmt::print("  {:<24}{:>10}{}\n", name, format_bytes(bytes), note);
  };
  row("free memory", forecast.available_bytes);
  row("weights", forecast.weight_bytes);
  row("  of them, on the CPU", forecast.host_expert_bytes);
  row("  read from the files", forecast.unloaded_bytes);
  row("cache", forecast.cache_bytes,
      fmt::format("   {} tokens, at most {} for a request", forecast.cache_tokens,
                  forecast.max_model_len));
  row("working memory", forecast.working_bytes);
}

void print_speeds(const PlanOptions& options, const Forecast& forecast) {
  if (forecast.speeds.empty()) {
    fmt::print("No speed is estimated: {}.\n", forecast.why_no_speeds);
    return;
  }
  fmt::print("Estimated tokens a second, after {} tokens and without speculation:\n",
             options.depth);
  for (const SpeedEstimate& speed : forecast.speeds) {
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

}  // namespace

void run_plan(const PlanOptions& options) {
  const Forecast forecast = make_forecast(options);
  if (options.json) {
    print_json(options, forecast);
    return;
  }
  fmt::print("{}: {}, {} layers. {}\n", options.engine.model, forecast.config.architecture,
             forecast.config.layers, verdict(forecast));
  if (forecast.outline) {
    const std::string_view experts = block_layout(forecast.outline->expert_type()).name;
    fmt::print(
        "From the config alone, with {}the weights in {}.\n",
        forecast.config.experts ? fmt::format("experts in {} and the rest of ", experts) : "",
        block_layout(forecast.outline->other_type()).name);
  }
  if (!forecast.speculation.empty()) fmt::print("Speculation: {}.\n", forecast.speculation);
  fmt::print("\n");
  print_memory(forecast);
  fmt::print("\n");
  print_speeds(options, forecast);
}

}  // namespace tacit
