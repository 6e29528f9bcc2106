// The engine's metrics in Prometheus's text format, under vLLM's names where it has one.

#include <fmt/format.h>

#include <span>
#include <string>
#include <string_view>
#include <utility>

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

class Exposition {
 public:
  explicit Exposition(std::string_view model_name)
      : labels_(fmt::format(R"(model_name="{}")", escape_label_value(model_name))) {}

  void gauge(std::string_view name, auto value, std::string_view help) {
    describe(name, "gauge", help);
    sample(name, "", value);
  }

  void counter(std::string_view name, int64_t value, std::string_view help) {
    describe(name, "counter", help);
    sample(name, "", value);
  }

  void counter_by_rank(std::string_view name, std::span<const int64_t> values,
                       std::string_view help) {
    describe(name, "counter", help);
    for (size_t rank = 0; rank < values.size(); ++rank) {
      text_ += fmt::format("tacit:{}{{{},rank=\"{}\"}} {}\n", name, labels_, rank, values[rank]);
    }
  }

  void histogram(std::string_view name, const Histogram& histogram, std::string_view help) {
    describe(name, "histogram", help);
    int64_t count = 0;
    for (size_t i = 0; i < histogram.counts.size(); ++i) {
      count += histogram.counts[i];
      const bool bounded = i < Histogram::kUpperBounds.size();
      const std::string bound = bounded ? fmt::to_string(Histogram::kUpperBounds[i]) : "+Inf";
      text_ += fmt::format("tacit:{}_bucket{{{},le=\"{}\"}} {}\n", name, labels_, bound, count);
    }
    sample(name, "_sum", histogram.sum);
    sample(name, "_count", count);
  }

  std::string text() && { return std::move(text_); }

 private:
  void describe(std::string_view name, std::string_view type, std::string_view help) {
    text_ += fmt::format("# HELP tacit:{0} {1}\n# TYPE tacit:{0} {2}\n", name, help, type);
  }

  void sample(std::string_view name, std::string_view suffix, auto value) {
    text_ += fmt::format("tacit:{}{}{{{}}} {}\n", name, suffix, labels_, value);
  }

  std::string labels_;
  std::string text_;
};

}  // namespace

routes::Outcome routes::metrics(const Request& /*incoming*/, const ServedModel& model) {
  const EngineMetrics now = model.generator.metrics();
  Exposition out(model.name);
  out.gauge("num_requests_waiting", now.waiting, "Requests in the queue.");
  out.gauge("num_requests_running", now.running, "Requests being prefilled or decoded.");
  out.gauge("kv_cache_usage_perc", now.cache_usage, "Fraction of the pool in running requests.");
  out.gauge("kv_cache_fill_perc", now.cache_fill, "Fraction of the pool in use or cached.");
  out.gauge("kv_cache_fragmentation_perc", now.fragmentation,
            "Fraction of running requests' pages that start a new run.");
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
  out.counter_by_rank("expert_rank_tokens_total", experts.rank_tokens,
                      "Tokens that a rank's whole experts have taken.");
  out.gauge("expert_load_imbalance", experts.imbalance,
            "Recent expert load of the busiest rank over the mean.");
  out.counter("expert_moves_total", experts.moves, "Experts that balancing has copied or moved.");

  out.histogram("time_to_first_token_seconds", now.time_to_first_token,
                "Time from submission to the first token.");
  // Dashboards know this one by two names.
  for (const char* name : {"inter_token_latency_seconds", "time_per_output_token_seconds"}) {
    out.histogram(name, now.time_per_output_token, "Time from one token to the next.");
  }
  return HttpResponse{.body = std::move(out).text(),
                      .headers = {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}}};
}

}  // namespace tacit
