#include <fmt/chrono.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <ctime>
#include <string>

#include "base/escapes.h"
#include "server/routes.h"

namespace tacit {
namespace {

// It has the fields of both OpenAI's and Anthropic's cards.
Json card_of(const std::string& name, const ServedModel& model) {
  static const std::time_t created = std::time(nullptr);
  return {{"id", name},
          {"object", "model"},
          {"created", created},
          {"owned_by", "tacit"},
          {"max_model_len", model.generator.max_model_len()},
          {"type", "model"},
          {"display_name", name},
          {"created_at", fmt::format("{:%FT%TZ}", fmt::gmtime(created))},
          {"lifecycle", "active"},
          {"max_input_tokens", model.generator.max_model_len()}};
}

}  // namespace

routes::Outcome routes::models(const Request& /*incoming*/, const ServedModel& model) {
  Json cards = Json::array({card_of(model.name, model)});
  for (const std::string& name : model.other_names) cards.push_back(card_of(name, model));
  return HttpResponse{.body = json_text({{"object", "list"},
                                         {"data", cards},
                                         {"has_more", false},
                                         {"first_id", cards.front()["id"]},
                                         {"last_id", cards.back()["id"]}})};
}

routes::Outcome routes::model_card(const Request& incoming, const ServedModel& model) {
  const std::string name = percent_decode(incoming.resource);
  if (std::ranges::count(model.other_names, name) > 0) {
    return HttpResponse{.body = json_text(card_of(name, model))};
  }
  if (name != model.name && !model.takes_any_name) {
    throw ApiError(404, fmt::format("there is no such model; this server has '{}'", model.name),
                   "model_not_found");
  }
  return HttpResponse{.body = json_text(card_of(model.name, model))};
}

}  // namespace tacit
