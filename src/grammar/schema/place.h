#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "grammar/budget.h"
#include "grammar/schema/numerals.h"

// Reading a schema's document. A value of the wrong type is a SchemaError.
namespace tacit::grammar {

using Json = nlohmann::ordered_json;

// An Error that says where in the schema its cause is.
class SchemaError : public Error {
 public:
  SchemaError(std::string_view path, std::string_view problem)
      : Error(fmt::format("{}: {}", path, problem)) {}
};

// A value in the document.
struct Place {
  const Json* value = nullptr;
  const Json* resource = nullptr;  // what "#" means here
  std::string path;                // for messages, such as "#/properties/age"
  const Json* root = nullptr;
};

// What `true`, `false` or `{}` says of every value. Any other schema has no verdict.
std::optional<bool> trivial_verdict(const Place& schema);

const std::string& text_at(const Place& place);
Decimal number_at(const Place& place);

// A count too large for the type is kUnbounded.
int32_t count_at(const Place& place);

std::vector<Place> items_at(const Place& array, Budget& budget);
std::vector<std::pair<std::string, Place>> members_at(const Place& object, Budget& budget);
std::optional<Place> member_at(const Place& object, std::string_view name, Budget& budget);

// Follows the value of a "$ref".
Place resolve_reference(const Place& reference, Budget& budget);

}  // namespace tacit::grammar
