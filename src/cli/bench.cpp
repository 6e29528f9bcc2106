#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/log.h"
#include "base/progress.h"
#include "cli/commands.h"
#include "engine/stopwatch.h"

namespace tacit {
namespace {

struct Report {
  std::string backend;
  double load_seconds = 0;
  Throughput throughput;
  SpeculationCounts speculation;
  int64_t overlapped_steps = 0;
  std::vector<int64_t> peak_resident_bytes;  // per rank
};

void print_json(const BenchOptions& options, const Report& report) {
  using Json = nlohmann::ordered_json;
  const auto or_null = [](std::optional<double> rate) { return rate ? Json(*rate) : Json(); };
  const Workload& workload = options.workload;
  const Json json{{"model", options.engine.model},
                  {"backend", report.backend},
                  {"as_rank", options.as_rank.empty() ? Json() : Json(options.as_rank)},
                  {"prefill_tokens", workload.prefill_tokens},
                  {"decode_tokens", workload.decode_tokens},
                  {"depth", workload.depth},
                  {"streams", workload.streams},
                  {"repetitions", workload.repetitions},
                  {"prefill_tokens_per_s", or_null(report.throughput.prefill)},
                  {"decode_tokens_per_s", or_null(report.throughput.decode)},
                  {"drafts", report.speculation.drafts},
                  {"draft_tokens", report.speculation.draft_tokens},
                  {"accepted_tokens", report.speculation.accepted_tokens},
                  {"overlapped_steps", report.overlapped_steps},
                  {"load_seconds", report.load_seconds},
                  {"peak_resident_bytes", std::ranges::max(report.peak_resident_bytes)},
                  {"rank_peak_resident_bytes", report.peak_resident_bytes}};
  fmt::print("{}\n", json.dump(-1, ' ', false, Json::error_handler_t::replace));
}

void print_table(const Workload& workload, const Report& report) {
  fmt::print("{:<8}{:>8}{:>8}{:>9}{:>11}\n", "work", "tokens", "depth", "streams", "tokens/s");
  const auto row = [&](std::string_view work, int64_t tokens, std::optional<double> rate) {
    if (!rate) return;
    fmt::print("{:<8}{:>8}{:>8}{:>9}{:>11.1f}\n", work, tokens, workload.depth, workload.streams,
               *rate);
  };
  row("prefill", workload.prefill_tokens, report.throughput.prefill);
  row("decode", workload.decode_tokens, report.throughput.decode);
  if (const auto& [drafts, drafted, accepted] = report.speculation; drafts > 0) {
    fmt::print("\n{} of {} drafted tokens were accepted, in {} drafts\n", accepted, drafted,
               drafts);
    if (report.overlapped_steps > 0) fmt::print("{} steps overlapped\n", report.overlapped_steps);
  }
  std::vector<std::string> peaks(report.peak_resident_bytes.size());
  std::ranges::transform(report.peak_resident_bytes, peaks.begin(), format_bytes);
  fmt::print("\nloaded in {:.2f} s; peak resident memory {}{}\n", report.load_seconds,
             peaks.size() > 1 ? "by rank " : "", fmt::join(peaks, ", "));
}

// A rank that runs alone has only its own part of the embedding, so its prompts keep to that.
PreparedModel prepare_as_rank(const BenchOptions& options, Workload& workload) {
  if (options.engine.world != nullptr) fail("--as-rank runs one process, without other ranks");
  const auto [rank, ranks] = parse_as_rank(options.as_rank).value_or(std::pair(0, 1));
  EngineOptions engine = options.engine;
  engine.backend.parallelism.group = make_simulated_rank(rank, ranks);
  engine.outline_types = options.types;
  PreparedModel model = prepare_model(engine);
  workload.tokens = even_part(model.limits.vocabulary, rank, ranks);
  log::info("running rank {} of {} alone{}: the speeds leave out the collectives", rank, ranks,
            model.checkpoint.outline() ? ", on random weights" : "");
  return model;
}

}  // namespace

std::optional<std::pair<int, int>> parse_as_rank(const std::string& text) {
  constexpr int kMostRanks = 256;
  const size_t slash = std::min(text.find('/'), text.size());
  const auto number = [&](size_t begin, size_t end) {
    int value = -1;
    const auto result = std::from_chars(text.data() + begin, text.data() + end, value);
    return result.ptr == text.data() + end ? value : -1;
  };
  const int rank = number(0, slash);
  const int ranks = slash < text.size() ? number(slash + 1, text.size()) : -1;
  if (rank < 0 || rank >= ranks || ranks > kMostRanks) return std::nullopt;
  return std::pair(rank, ranks);
}

void run_bench(const BenchOptions& options) {
  const Stopwatch loading;
  Workload workload = options.workload;
  PreparedModel model =
      options.as_rank.empty() ? prepare_model(options.engine) : prepare_as_rank(options, workload);
  require_room(options.workload, model.limits);
  if (options.workload.depth > 0) model.policy.prefix_caching = true;  // it holds the contexts
  model.policy.max_queued = std::max(model.policy.max_queued, options.workload.streams);
  Report report{.backend = model.backend_description};
  const std::unique_ptr<Engine> engine = start_engine(std::move(model));
  report.load_seconds = loading.seconds();

  report.throughput = measure_throughput(*engine, workload);
  report.speculation = engine->metrics().speculation;
  report.overlapped_steps = engine->metrics().overlapped_steps;
  engine->stop();  // one thread at a time may talk to the other ranks
  report.peak_resident_bytes = ranks::Mirror(options.engine.world).peak_resident_bytes();
  if (options.json) {
    print_json(options, report);
  } else {
    print_table(options.workload, report);
  }
}

}  // namespace tacit
