// What the page's live view reads. Counts are totals since the start, and the page takes the rates.

#include <nlohmann/json.hpp>

#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "backend/step.h"
#include "chat/random_id.h"
#include "server/prefill_progress.h"
#include "server/routes.h"

namespace tacit {
namespace {

HttpResponse status_response(const Json& json) {
  HttpResponse response{.body = json_text(json)};
  response.headers["Cache-Control"] = "no-store";
  return response;
}

// Only differences between two readings mean anything.
double clock_seconds() {
  static const auto first_reading = std::chrono::steady_clock::now();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - first_reading).count();
}

Json pool_json(const PoolMap& map) {
  Json held = Json::array();
  Json idle = Json::array();
  for (const PoolMap::Cell& cell : map.cells) {
    held.push_back(cell.held);
    idle.push_back(cell.idle);
  }
  return {{"pages", map.pages},
          {"page_tokens", kPageSlots},
          {"pages_per_cell", map.pages_per_cell},
          {"held", std::move(held)},
          {"idle", std::move(idle)}};
}

Json expert_cache_json(const ExpertLoad* load) {
  if (load == nullptr || !load->caches.ram) return {};
  const auto& [hits, misses, read_bytes] = *load->caches.ram;
  return {{"hits", hits}, {"misses", misses}, {"read_bytes", read_bytes}};
}

}  // namespace

routes::Outcome routes::status(const Request& /*incoming*/, const ServedModel& model) {
  static const std::string instance = random_id("");  // tells a reader that the counts began again
  const EngineMetrics now = model.generator.metrics();
  return status_response(
      {{"model", model.name},
       {"max_model_len", model.generator.max_model_len()},
       {"instance", instance},
       {"clock", clock_seconds()},
       {"requests", {{"running", now.running}, {"waiting", now.waiting}}},
       {"prefill", now.prefill.total > 0 ? prefill_json(now.prefill) : Json()},
       {"tokens",
        {{"prompt", now.prompt_tokens},
         {"cached", now.prefix_hit_tokens},
         {"generated", now.generated_tokens}}},
       {"drafts",
        {{"tokens", now.speculation.draft_tokens}, {"accepted", now.speculation.accepted_tokens}}},
       {"expert_cache", expert_cache_json(now.expert_load.get())},
       {"pool", pool_json(model.generator.pool_map())}});
}

routes::Outcome routes::expert_status(const Request& incoming, const ServedModel& model) {
  // The experts that a token takes tell which token it is, and two readings can single one out.
  const std::shared_ptr<const ExpertLoad> load =
      incoming.key.is_everyones ? model.generator.metrics().expert_load : nullptr;
  Json json = {{"layers", Json::array()}, {"tokens", Json::array()}};
  for (int64_t row = 0; load && row < std::ssize(load->layers); ++row) {
    json["layers"].push_back(load->layers[row]);
    json["tokens"].push_back(std::span(load->tokens).subspan(row * load->experts, load->experts));
  }
  return status_response(json);
}

}  // namespace tacit
