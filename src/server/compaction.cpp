#include "server/compaction.h"

#include <nlohmann/json.hpp>

#include "chat/json.h"

namespace tacit {
namespace {

// A JSON object follows.
constexpr std::string_view kVersionTag = "tacit-handoff-1:";

}  // namespace

std::string seal(const Compaction& compaction) {
  Json json = {{"handoff", compaction.handoff}};
  if (compaction.latest) json["latest"] = *compaction.latest;
  return std::string(kVersionTag) + json_text(json);
}

std::optional<Compaction> unseal(std::string_view text) {
  if (!text.starts_with(kVersionTag)) return std::nullopt;
  std::optional<Json> json = try_parse_json(text.substr(kVersionTag.size()));
  if (!json || !json->is_object() || !(*json)["handoff"].is_string()) return std::nullopt;
  Compaction compaction{.handoff = (*json)["handoff"].get<std::string>()};
  if (const Json& latest = (*json)["latest"]; latest.is_string()) {
    compaction.latest = latest.get<std::string>();
  }
  return compaction;
}

}  // namespace tacit
