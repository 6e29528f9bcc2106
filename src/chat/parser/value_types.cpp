#include "chat/parser/value_types.h"

#include <nlohmann/json.hpp>

#include <optional>
#include <unordered_map>
#include <utility>

#include "chat/json.h"
#include "chat/white_space.h"

namespace tacit {
namespace {

using enum ValueTypes::Bit;

ValueTypes::Bit type_of(const Json& value) {
  if (value.is_string()) return kString;
  if (value.is_number()) return kNumber;
  if (value.is_boolean()) return kBoolean;
  if (value.is_null()) return kNull;
  return value.is_array() ? kArray : kObject;
}

uint8_t type_named(const Json& name) {
  constexpr std::pair<const char*, ValueTypes::Bit> kNames[] = {
      {"string", kString}, {"integer", kNumber}, {"number", kNumber}, {"boolean", kBoolean},
      {"null", kNull},     {"array", kArray},    {"object", kObject}};
  for (const auto& [spelling, type] : kNames) {
    if (name == spelling) return type;
  }
  return 0;
}

// Null if `object` is not one, or lacks the member.
const Json& member(const Json& object, const char* key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

// Reads the schemas within one tool's, in time that is linear in its size.
class SchemaReader {
 public:
  explicit SchemaReader(const Json& root) {
    for (const char* folder : {"$defs", "definitions"}) {
      for (const auto& item : member(root, folder).items()) {
        definitions_["#/" + std::string(folder) + "/" + item.key()].schema = &item.value();
      }
    }
  }

  uint8_t types(const Json& schema, int depth = 0) {
    if (depth > kMaxDepth) return 0;
    uint8_t bits = 0;
    // A single name iterates as a list of one.
    for (const Json& name : member(schema, "type")) bits |= type_named(name);
    if (bits != 0) return member(schema, "nullable") == true ? bits | kNull : bits;
    if (schema.contains("const")) return type_of(schema["const"]);
    for (const Json& value : member(schema, "enum")) bits |= type_of(value);
    for (const char* key : {"anyOf", "oneOf", "allOf"}) {
      for (const Json& branch : member(schema, key)) bits |= types(branch, depth + 1);
    }
    return bits | referred_types(member(schema, "$ref"), depth);
  }

 private:
  static constexpr int kMaxDepth = 32;

  struct Definition {
    const Json* schema = nullptr;  // null once it has been visited
    uint8_t bits = 0;
  };

  uint8_t referred_types(const Json& reference, int depth) {
    if (!reference.is_string()) return 0;
    Definition& definition = definitions_[reference.get<std::string>()];
    if (const Json* schema = std::exchange(definition.schema, nullptr)) {
      definition.bits = types(*schema, depth + 1);
    }
    return definition.bits;
  }

  std::unordered_map<std::string, Definition> definitions_;
};

// Respells Python's quotes and constants as JSON's.
std::string from_python(std::string_view text) {
  constexpr std::pair<std::string_view, std::string_view> kConstants[] = {
      {"True", "true"}, {"False", "false"}, {"None", "null"}};
  std::string json;
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\' && i + 1 < text.size()) {
      if (text[++i] != '\'') json += '\\';
      json += text[i];
    } else if (quote == 0 ? c == '\'' || c == '"' : c == quote) {
      quote = quote == 0 ? c : '\0';
      json += '"';
    } else {
      json += c == '"' ? std::string_view("\\\"") : std::string_view(&c, 1);
      for (const auto& [python, constant] : kConstants) {
        if (quote == 0 && json.ends_with(python)) {
          json.replace(json.size() - python.size(), python.size(), constant);
        }
      }
    }
  }
  return json;
}

}  // namespace

bool ValueTypes::must_be_string(std::string_view start) const {
  if (bits == kString) return true;
  if (!allows(kString) || is_blank(start)) return false;
  start.remove_prefix(start.find_first_not_of(kWhiteSpace));
  const char first = start.front();
  if (first == '{') return !allows(kObject);
  if (first == '[') return !allows(kArray);
  if (first == '-' || (first >= '0' && first <= '9')) return !allows(kNumber);
  const auto may_be = [&](std::string_view word) { return word.starts_with(trimmed(start)); };
  return !may_be("null") && !may_be("true") && !may_be("false");
}

std::string ValueTypes::to_json(std::string_view text) const {
  // The model's own spelling is kept, since a number may have more digits than a double.
  std::string spelling(trimmed(text));
  std::optional<Json> value = try_parse_json(spelling);
  if (allows(kString)) {
    const bool is_other = value && !value->is_string() && allows(type_of(*value));
    return is_other ? spelling : json_string(text);
  }
  if (!value) value = try_parse_json(spelling = from_python(spelling));
  if (!value) return json_string(text);
  if (!value->is_string()) return spelling;
  const std::string_view unquoted = trimmed(value->get_ref<const std::string&>());
  const std::optional<Json> inner = try_parse_json(unquoted);
  return inner && allows(type_of(*inner)) ? std::string(unquoted) : spelling;
}

ToolTypes::ToolTypes(std::span<const Tool> tools) {
  for (const Tool& tool : tools) {
    const Json definition = parse_json(tool.definition);
    const Json& schema = member(member(definition, "function"), "parameters");
    SchemaReader reader(schema);
    Parameters& parameters = tools_[tool.name];
    parameters.others = {reader.types(member(schema, "additionalProperties"))};
    for (const auto& item : member(schema, "properties").items()) {
      parameters.named[item.key()] = {reader.types(item.value())};
    }
  }
}

ValueTypes ToolTypes::of(std::string_view tool, std::string_view parameter) const {
  const auto parameters = tools_.find(tool);
  if (parameters == tools_.end()) return {};
  const auto found = parameters->second.named.find(parameter);
  return found == parameters->second.named.end() ? parameters->second.others : found->second;
}

}  // namespace tacit
