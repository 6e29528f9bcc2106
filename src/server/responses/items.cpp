#include "server/responses/items.h"

#include <nlohmann/json.hpp>

#include <map>
#include <set>
#include <utility>

namespace tacit::responses {
namespace {

bool is_reference(const Field& item) {
  const Field type = item["type"];
  return type ? type.string() == "item_reference" : item["id"] && !item["role"];
}

}  // namespace

Items::Items(const routes::Request& request, ResponseStore& store) {
  if (const Field id = request.body["previous_response_id"]) {
    const auto previous = find_stored(store, request.key, id.string(), id);
    Json earlier = parse_json(previous->input);
    Json response = parse_json(previous->response);
    for (Json& item : response["output"]) earlier.push_back(std::move(item));
    items_ = hold(id.path(), std::move(earlier)).items();
  }
  const Field input = request.body["input"];
  if (input.is_string()) {
    items_.push_back(hold(input.path(), {{"role", "user"}, {"content", input.string()}}));
    return;
  }
  if (items_.empty() && input.size() == 0) input.reject("must not be empty");

  std::map<std::string, Field> outputs;  // by id, of the responses that have been referred to
  std::set<std::string> used;
  for (const Field& item : input.items()) {
    if (!is_reference(item)) {
      items_.push_back(item);
      continue;
    }
    const std::string& id = item["id"].string();
    // Otherwise a short request could stand for an input of any length.
    if (!used.insert(id).second) item["id"].reject("refers to an item for the second time");
    if (!outputs.contains(id)) {
      Json response = parse_json(find_stored(store, request.key, id, item["id"])->response);
      for (const Field& output : hold(item.path(), std::move(response["output"])).items()) {
        outputs.emplace(output["id"].string(), output);
      }
    }
    if (!outputs.contains(id)) item["id"].reject("must be the id of an item");
    items_.push_back(outputs.at(id));
  }
}

Items::~Items() = default;

std::string Items::text() const {
  std::string text = "[";
  for (const Field& item : items_) {
    if (text.size() > 1) text += ',';
    text += item.object_text();
  }
  text += ']';
  return text;
}

Field Items::hold(const std::string& name, Json value) {
  Json& holder = *held_.emplace_back(std::make_unique<Json>());
  holder[name] = std::move(value);
  return Field(holder)[name];
}

std::shared_ptr<const StoredResponse> find_stored(ResponseStore& store, const CacheScope& key,
                                                  std::string_view id, const Field& field) {
  if (auto stored = store.find(key, id)) return stored;
  const bool is_previous = field.path() == "previous_response_id";
  throw ApiError(is_previous ? 400 : 404,
                 fmt::format("'{:.64}' is not stored: it was never kept, has made room for others "
                             "or did not outlive a restart. Send all the input",
                             id),
                 is_previous ? "previous_response_not_found" : "not_found", field.path());
}

}  // namespace tacit::responses
