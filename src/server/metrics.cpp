// The engine's metrics in Prometheus's text format, under vLLM's names where it has one.

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chat/utf8_decoder.h"
#include "server/routes.h"

namespace tacit {
namespace {

std::string escape_label_value(std::string_view value) {
  std::string escaped;
  for (const char c : to_valid_utf8(value)) {
    if (c == '\\' || c == '"' || c == '\n') escaped += '\\';
    escaped += c == '\n' ? 'n' : c;
  }
  return escaped;
}

using Series = std::vector<std::pair<std::string, int64_t>>;  // by a label's value

class Exposition {
 public:
  Exposition(std::string_view prefix, std::string_view model_name)
      : prefix_(prefix),
        labels_(fmt::format(R"(model_name="{}")", escape_label_value(model_name))) {}

  void gauge(std::string_view name, auto value, std::string_view help) {
    describe(name, "gauge", help);
    sample(name, "", value);
  }

  void counter(std::string_view name, int64_t value, std::string_view help) {
    describe(name, "counter", help);
    sample(name, "", value);
  }

  void counters(std::string_view name, std::string_view label, const Series& series,
                std::string_view help) {
    describe(name, "counter", help);
    for (const auto& [key, value] : series) {
      sample(name, "", value, fmt::format(R"(,{}="{}")", label, key));
    }
  }

  void histogram(std::string_view name, const auto& histogram, std::string_view help) {
    describe(name, "histogram", help);
    int64_t count = 0;
    for (size_t i = 0; i < histogram.counts.size(); ++i) {
      count += histogram.counts[i];
      const bool bounded = i < histogram.kUpperBounds.size();
      const std::string bound = bounded ? fmt::to_string(histogram.kUpperBounds[i]) : "+Inf";
      sample(name, "_bucket", count, fmt::format(R"(,le="{}")", bound));
    }
    sample(name, "_sum", histogram.sum);
    sample(name, "_count", count);
  }

  std::string text() && { return std::move(text_); }

 private:
  void describe(std::string_view name, std::string_view type, std::string_view help) {
    text_ += fmt::format("# HELP {0}:{1} {2}\n# TYPE {0}:{1} {3}\n", prefix_, name, help, type);
  }

  void sample(std::string_view name, std::string_view suffix, auto value,
              std::string_view more_labels = "") {
    text_ +=
        fmt::format("{}:{}{}{{{}{}}} {}\n", prefix_, name, suffix, labels_, more_labels, value);
  }

  std::string_view prefix_;
  std::string labels_;
  std::string text_;
};

void add_expert_cache(const std::string& name, std::string_view where, std::string_view source,
                      const std::optional<ExpertTraffic>& traffic, Exposition& out) {
  const auto [hits, misses, read_bytes] = traffic.value_or(ExpertTraffic{});
  out.counter(name + "_hits_total", hits, fmt::format("Experts that a step found {}.", where));
  out.counter(name + "_misses_total", misses,
              fmt::format("Experts that it did not find {}.", where));
  out.counter(name + "_read_bytes_total", read_bytes,
              fmt::format("Bytes of experts read from {} for that cache.", source));
}

void add_finished(const FinishedSequences& finished, Exposition& out) {
  const auto ended = [&](SequenceEnd end) { return finished.by_end[static_cast<size_t>(end)]; };
  out.counters("request_success_total", "finished_reason",
               {{"stop", ended(SequenceEnd::kStop)},
                {"length", ended(SequenceEnd::kLength)},
                {"abort", ended(SequenceEnd::kAbort)},
                {"error", ended(SequenceEnd::kError)}},
               "Requests that have ended, by their outcome.");
  out.histogram("e2e_request_latency_seconds", finished.total_seconds,
                "Time from submission to the end.");
  out.histogram("request_queue_time_seconds", finished.queue_seconds, "Time in the queue.");
  out.histogram("request_prefill_time_seconds", finished.prefill_seconds,
                "Time from leaving the queue to the prompt's end.");
  out.histogram("request_decode_time_seconds", finished.decode_seconds,
                "Time from the prompt's end to the reply's.");
  out.histogram("request_inference_time_seconds", finished.inference_seconds,
                "Time of prefill and decode.");
  out.histogram("request_time_per_output_token_seconds", finished.seconds_per_token,
                "A request's mean time from one token to the next.");
  out.histogram("request_prompt_tokens", finished.prompt_tokens, "Tokens in a prompt.");
  out.histogram("request_generation_tokens", finished.generated_tokens, "Tokens in a reply.");
  out.histogram("request_max_num_generation_tokens", finished.most_generated_tokens,
                "Tokens in the longest of a request's choices.");
}

}  // namespace

routes::Outcome routes::metrics(const Request& /*incoming*/, const ServedModel& model) {
  const EngineMetrics now = model.generator.metrics();
  Exposition out(model.about.metrics_prefix, model.name);
  out.gauge("num_requests_waiting", now.waiting, "Requests in the queue.");
  out.gauge("num_requests_running", now.running, "Requests being prefilled or decoded.");
  out.gauge("kv_cache_usage_perc", now.cache_usage, "Fraction of the pool in running requests.");
  out.gauge("kv_cache_fill_perc", now.cache_fill, "Fraction of the pool in use or cached.");
  out.gauge("kv_cache_fragmentation_perc", now.fragmentation,
            "Fraction of running requests' pages that start a new run.");
  out.gauge("recurrent_state_snapshots", now.state_snapshots,
            "Snapshots of recurrent state in memory.");
  out.gauge("disk_cache_bytes", now.disk_bytes, "Size of the disk cache.");

  out.counter("prompt_tokens_total", now.prompt_tokens, "Prompt tokens read, cached or not.");
  out.counter("generation_tokens_total", now.generated_tokens, "Tokens generated.");
  out.counter("prefix_cache_queries_total", now.prefix_query_tokens, "Prompt tokens looked up.");
  out.counter("prefix_cache_hits_total", now.prefix_hit_tokens,
              "Prompt tokens found in memory or on disk.");
  out.counter("disk_cache_hits_total", now.disk_hit_tokens, "Prompt tokens found on disk.");
  out.counter("disk_cache_read_bytes_total", now.disk_read_bytes, "Bytes read from disk.");
  out.counter("disk_cache_written_bytes_total", now.disk_written_bytes, "Bytes written to disk.");
  out.counter("num_preemptions_total", now.preemptions, "Requests sent back to the queue.");
  out.counter("kv_cache_pages_moved_total", now.pages_moved, "Pages moved to defragment the pool.");
  out.counter("overlapped_steps_total", now.overlapped_steps,
              "Steps started before the one before had finished.");
  out.counter("spec_decode_num_drafts_total", now.speculation.drafts, "Draft trees verified.");
  out.counter("spec_decode_num_draft_tokens_total", now.speculation.draft_tokens,
              "Drafted tokens verified.");
  out.counter("spec_decode_num_accepted_tokens_total", now.speculation.accepted_tokens,
              "Drafted tokens accepted.");

  const ExpertLoad unused;
  const ExpertLoad& experts = now.expert_load ? *now.expert_load : unused;
  Series by_rank;
  for (const int64_t tokens : experts.rank_tokens) {
    by_rank.emplace_back(std::to_string(by_rank.size()), tokens);
  }
  out.counters("expert_rank_tokens_total", "rank", by_rank,
               "Tokens that a rank's whole experts have taken.");
  out.gauge("expert_load_imbalance", experts.imbalance,
            "Recent expert load of the busiest rank over the mean.");
  out.counter("expert_moves_total", experts.moves, "Experts that balancing has copied or moved.");
  add_expert_cache("expert_cache", "in RAM", "the model's files", experts.caches.ram, out);
  add_expert_cache("gpu_expert_cache", "on the GPU", "RAM", experts.caches.card, out);

  out.histogram("time_to_first_token_seconds", now.time_to_first_token,
                "Time from submission to the first token.");
  // Dashboards know this one by two names.
  for (const char* name : {"inter_token_latency_seconds", "time_per_output_token_seconds"}) {
    out.histogram(name, now.time_per_output_token, "Time from one token to the next.");
  }
  out.histogram("iteration_tokens_total", now.step_tokens, "Tokens in a step.");
  add_finished(now.finished, out);
  const StatusCounts::Counts statuses = model.statuses->read();
  out.counters("http_requests_total", "status", {statuses.begin(), statuses.end()},
               "HTTP requests by their status, apart from probes and monitoring.");
  return HttpResponse{.body = std::move(out).text(),
                      .headers = {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}}};
}

}  // namespace tacit
