#include "grammar/schema/place.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <span>

#include "base/escapes.h"

namespace tacit::grammar {
namespace {

void require(bool holds, const Place& place, std::string_view expected) {
  if (!holds) throw SchemaError(place.path, fmt::format("it must be {}", expected));
}

const Json* find_member(const Json& object, std::string_view name, Budget& budget) {
  budget.spend(1 + static_cast<int64_t>(object.size()) / 8);
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    if (key == name) return &value;
  }
  return nullptr;
}

// Unless it is only a fragment, an "$id" starts a resource.
const std::string* resource_id(const Json& value, Budget& budget) {
  const Json* id = value.is_object() ? find_member(value, "$id", budget) : nullptr;
  const std::string* text = id != nullptr ? id->get_ptr<const std::string*>() : nullptr;
  return text != nullptr && !text->starts_with('#') ? text : nullptr;
}

Place child(const Place& parent, std::string_view step, const Json& value, Budget& budget) {
  budget.spend(4 + std::ssize(parent.path) / 16 + std::ssize(step) / 16);
  return {&value, resource_id(value, budget) != nullptr ? &value : parent.resource,
          fmt::format("{}/{}", parent.path, step), parent.root};
}

// Undoes the escapes of a URI, and then those of a JSON pointer.
std::string unescape(std::string_view step) {
  const std::string name = percent_decode(step);
  std::string plain;
  for (size_t index = 0; index < name.size(); ++index) {
    const bool escape = name[index] == '~' && (name[index + 1] == '0' || name[index + 1] == '1');
    plain += escape ? (name[++index] == '0' ? '~' : '/') : name[index];
  }
  return plain;
}

std::optional<Place> step_into(const Place& place, const std::string& step, Budget& budget) {
  if (place.value->is_object()) return member_at(place, step, budget);
  size_t index = 0;
  const auto [end, error] = std::from_chars(step.data(), step.data() + step.size(), index);
  const bool found = place.value->is_array() && error == std::errc() &&
                     end == step.data() + step.size() && index < place.value->size();
  return found ? std::optional(child(place, step, (*place.value)[index], budget)) : std::nullopt;
}

// The first schema at or below `place` in which one of `keywords` has the value `name`.
std::optional<Place> find_named(const Place& place, std::span<const std::string_view> keywords,
                                std::string_view name, Budget& budget) {
  const Budget::Level level(budget);
  for (const auto& entry : place.value->items()) {
    const Json& value = entry.value();
    budget.spend(1);
    if (value.is_string() && std::ranges::count(keywords, entry.key()) > 0) {
      std::string_view own = value.get_ref<const std::string&>();
      if (own.ends_with('#')) own.remove_suffix(1);
      if (own == name) return place;
    }
    if (!value.is_structured()) continue;
    const Place below = child(place, entry.key(), value, budget);
    if (std::optional<Place> found = find_named(below, keywords, name, budget)) return found;
  }
  return std::nullopt;
}

}  // namespace

std::optional<bool> trivial_verdict(const Place& schema) {
  if (schema.value->is_boolean()) return schema.value->get<bool>();
  require(schema.value->is_object(), schema, "an object or a boolean");
  return schema.value->empty() ? std::optional(true) : std::nullopt;
}

const std::string& text_at(const Place& place) {
  require(place.value->is_string(), place, "a string");
  return place.value->get_ref<const std::string&>();
}

Decimal number_at(const Place& place) {
  const Json& value = *place.value;
  require(value.is_number() && std::isfinite(value.get<double>()), place, "a number");
  if (value.is_number_unsigned()) return Decimal(std::to_string(value.get<uint64_t>()));
  if (value.is_number_integer()) return Decimal(std::to_string(value.get<int64_t>()));
  std::array<char, 400> text{};  // the longest double has 327 characters
  const auto written =
      std::to_chars(text.begin(), text.end(), value.get<double>(), std::chars_format::fixed);
  return Decimal(std::string_view(text.data(), written.ptr));
}

int32_t count_at(const Place& place) {
  const double count = place.value->is_number() ? place.value->get<double>() : -1;
  require(count >= 0 && count == std::floor(count), place, "a whole number, at least 0");
  return static_cast<int32_t>(std::min<double>(count, kUnbounded));
}

std::vector<Place> items_at(const Place& array, Budget& budget) {
  require(array.value->is_array(), array, "an array");
  std::vector<Place> items;
  for (const Json& item : *array.value) {
    items.push_back(child(array, std::to_string(items.size()), item, budget));
  }
  return items;
}

std::vector<std::pair<std::string, Place>> members_at(const Place& object, Budget& budget) {
  require(object.value->is_object(), object, "an object");
  std::vector<std::pair<std::string, Place>> members;
  for (const auto& [name, value] : object.value->get_ref<const Json::object_t&>()) {
    members.emplace_back(name, child(object, name, value, budget));
  }
  return members;
}

std::optional<Place> member_at(const Place& object, std::string_view name, Budget& budget) {
  const Json* value = find_member(*object.value, name, budget);
  return value != nullptr ? std::optional(child(object, name, *value, budget)) : std::nullopt;
}

Place resolve_reference(const Place& reference, Budget& budget) {
  const std::string& target = text_at(reference);
  budget.spend(std::ssize(target));
  const size_t hash = std::min(target.find('#'), target.size());
  const std::string_view document = std::string_view(target).substr(0, hash);
  std::string_view pointer = std::string_view(target).substr(std::min(hash + 1, target.size()));
  constexpr std::array<std::string_view, 2> kIds{"$id", "id"};  // the second is draft 4's
  constexpr std::array<std::string_view, 2> kAnchors{"$anchor", "$dynamicAnchor"};
  std::optional<Place> place = Place{reference.resource, reference.resource, "#", reference.root};
  if (!document.empty()) {
    place =
        find_named({reference.root, reference.root, "#", reference.root}, kIds, document, budget);
    if (!place) {
      fail("'{}' cannot be followed: only references within the schema, such as '#/$defs/a', can",
           target);
    }
  }
  if (!pointer.empty() && pointer[0] != '/') {
    std::optional<Place> anchor = find_named(*place, kAnchors, pointer, budget);
    if (!anchor) anchor = find_named(*place, kIds, target.substr(hash), budget);
    if (!anchor) fail("'{}' is not in the schema", target);
    return std::move(*anchor);
  }
  while (!pointer.empty()) {
    const std::string_view step = pointer.substr(1, pointer.find('/', 1) - 1);
    pointer.remove_prefix(1 + step.size());
    place = step_into(*place, unescape(step), budget);
    if (!place && document.empty() && reference.resource != reference.root) {
      // Generators give every subschema an "$id", and still mean the root by "#".
      return resolve_reference({reference.value, reference.root, reference.path, reference.root},
                               budget);
    }
    if (!place) fail("'{}' is not in the schema", target);
  }
  return std::move(*place);
}

}  // namespace tacit::grammar
