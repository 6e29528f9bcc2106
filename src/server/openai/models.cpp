#include <nlohmann/json.hpp>

#include <ctime>

#include "server/routes.h"

namespace tacit {

routes::Outcome routes::models(const Request& /*request*/, const ServedModel& model) {
  static const int64_t created = std::time(nullptr);
  const Json card = {{"id", model.name},
                     {"object", "model"},
                     {"created", created},
                     {"owned_by", "tacit"},
                     {"max_model_len", model.generator.max_model_len()}};
  return HttpResponse{.body = json_text({{"object", "list"}, {"data", Json::array({card})}})};
}

}  // namespace tacit
