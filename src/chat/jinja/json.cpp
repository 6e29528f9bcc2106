#include "chat/jinja/json.h"

#include <nlohmann/json.hpp>

#include "chat/json.h"

namespace tacit::jinja {
namespace {

Value convert(const Json& json, int64_t& depth) {
  if (json.is_string()) return Text(json.get_ref<const std::string&>(), Origin::kUser);
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned()) return Value(json.get<uint64_t>());
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number()) return json.get<double>();
  if (!json.is_structured()) return None{};
  const DepthGuard guard(depth, kMaxValueDepth, "the request");
  if (json.is_array()) {
    List list;
    for (const Json& item : json) list.push_back(convert(item, depth));
    return list;
  }
  Dict dict;
  for (const auto& [key, item] : json.get_ref<const Json::object_t&>()) {
    dict.set(Text(key, Origin::kUser), convert(item, depth));
  }
  return dict;
}

}  // namespace

Value from_request(const Json& json) {
  int64_t depth = 0;
  return convert(json, depth);
}

}  // namespace tacit::jinja
