#include "chat/typescript_tools.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <set>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "chat/chat_template.h"

namespace tacit {
namespace {

// The notation has everything in the order of its names, and so does this type.
using Sorted = nlohmann::json;

// Every line is indented by its depth, so this keeps the text in proportion to the schema.
constexpr size_t kDeepestIndent = 32;

constexpr std::string_view kRootName = "parameters";

const Sorted& member_of(const Sorted& schema, const char* name) {
  static const Sorted none;
  const auto found = schema.find(name);
  return found == schema.end() ? none : *found;
}

// Scalars are spelled as Python prints them.
std::string python_text(const Sorted& value) {
  if (value.is_null()) return "None";
  if (value.is_boolean()) return value.get<bool>() ? "True" : "False";
  return value.is_string() ? value.get<std::string>() : template_json(Json(value));
}

std::string description_lines(const Sorted& schema, const std::string& indent) {
  const Sorted& description = member_of(schema, "description");
  if (description.is_null()) return {};
  const std::string_view text = description.get_ref<const std::string&>();
  std::string lines;
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    const size_t end = std::min(text.find('\n', start), text.size());
    if (end > start) lines.append(indent).append("// ").append(text.substr(start, end - start));
    lines += '\n';
    start = end + 1;
  }
  return lines;
}

std::vector<const char*> limits_of(const Sorted& schema) {
  if (schema.contains("$ref") || schema.contains("anyOf") || schema.contains("enum")) return {};
  const Sorted& type = member_of(schema, "type");
  if (type == "string") return {"maxLength", "minLength", "pattern"};
  if (type == "number" || type == "integer") return {"maximum", "minimum"};
  if (type == "array") return {"maxItems", "minItems"};
  return {};
}

std::string comment_lines(const Sorted& schema, const std::string& indent) {
  std::vector<std::string> limits;
  for (const char* name : limits_of(schema)) {
    if (schema.contains(name)) {
      limits.push_back(fmt::format("{}: {}", name, python_text(schema[name])));
    }
  }
  const std::string lines = description_lines(schema, indent);
  return limits.empty() ? lines
                        : fmt::format("{}{}// {}\n", lines, indent, fmt::join(limits, ", "));
}

template <class Spell>
std::string alternatives(const Sorted& list, Spell spell) {
  std::vector<std::string> spelled;
  for (const Sorted& item : list.get_ref<const Sorted::array_t&>()) spelled.push_back(spell(item));
  return fmt::format("{}", fmt::join(spelled, " | "));
}

std::string enum_value(const Sorted& value) {
  return value.is_string() ? '"' + python_text(value) + '"' : python_text(value);
}

std::string bare_type(const Sorted& name) {
  if (name == "object") return "{}";
  if (name == "array") return "Array<any>";
  return name == "integer" ? "number" : name.get<std::string>();
}

std::string in_braces(const std::vector<std::string>& members, const std::string& indent) {
  return members.empty() ? "{}" : fmt::format("{{\n{}\n{}}}", fmt::join(members, ",\n"), indent);
}

// Writes one function. Throws an Error, or the JSON library's exception, if it cannot.
class FunctionTyper {
 public:
  std::string write(const Sorted& function) {
    const Sorted& parameters = member_of(function, "parameters");
    std::string argument = object(parameters, "");
    std::string text;
    if (refers_to_root_) {
      text =
          fmt::format("interface {} {}\n", kRootName, in_braces(properties(parameters, "  "), ""));
      argument = kRootName;
    }
    for (const auto& [name, schema] : std::map(definitions_)) {
      text += fmt::format("{}interface {} {}\n", description_lines(*schema, ""), name,
                          type(*schema, ""));
    }
    return fmt::format("{}{}type {} = (_: {}) => any;", text, description_lines(function, ""),
                       function.at("name").get<std::string>(), argument);
  }

 private:
  std::string type(const Sorted& schema, const std::string& indent) {
    if (indent.size() > kDeepestIndent) fail("the schema is nested too deeply");
    if (schema.is_boolean()) return schema.get<bool>() ? "any" : "null";
    if (schema.is_object() && schema.empty()) return "any";
    if (schema.contains("$ref")) return reference(schema["$ref"].get<std::string>());
    if (schema.contains("anyOf")) {
      return alternatives(schema["anyOf"], [&](const Sorted& one) { return type(one, indent); });
    }
    if (schema.contains("enum")) return alternatives(schema["enum"], enum_value);
    const Sorted& name = schema.at("type");
    if (name.is_array()) return alternatives(name, bare_type);
    if (name == "object") return object(schema, indent);
    const Sorted& item = member_of(schema, "items");
    return name == "array" && !item.empty() ? array(item, indent) : bare_type(name);
  }

  std::string reference(const std::string& target) {
    if (target == "#") {
      refers_to_root_ = true;
      return std::string(kRootName);
    }
    std::string name = target.substr(target.rfind('/') + 1);
    if (!target.starts_with("#/$defs/") || !definitions_.contains(name)) {
      fail("the reference has no name");
    }
    return name;
  }

  std::string array(const Sorted& item, const std::string& indent) {
    const std::string inner = indent + "  ";
    const std::string comments = comment_lines(item, inner);
    if (comments.empty()) return fmt::format("Array<{}>", type(item, indent));
    return fmt::format("Array<\n{}{}{}\n{}>", comments, inner, type(item, inner), indent);
  }

  // The required properties come first.
  std::string object(const Sorted& schema, const std::string& indent) {
    for (const auto& entry : member_of(schema, "$defs").items()) {
      definitions_[entry.key()] = &entry.value();
    }
    const std::string inner = indent + "  ";
    std::vector<std::string> optional;
    std::vector<std::string> members = properties(schema, inner, &optional);
    members.insert(members.end(), optional.begin(), optional.end());
    if (const Sorted& others = member_of(schema, "additionalProperties"); !others.is_null()) {
      members.push_back(inner +
                        "[k: string]: " + (others == false ? "never" : type(others, inner)));
    }
    return in_braces(members, indent);
  }

  // Those that are not required go to `optional` instead, if that is given.
  std::vector<std::string> properties(const Sorted& schema, const std::string& indent,
                                      std::vector<std::string>* optional = nullptr) {
    std::set<std::string> required;
    for (const Sorted& name : member_of(schema, "required"))
      required.insert(name.get<std::string>());
    std::vector<std::string> members;
    for (const auto& entry : member_of(schema, "properties").items()) {
      const Sorted& property = entry.value();
      std::string text = comment_lines(property, indent);
      if (const Sorted& value = member_of(property, "default"); !value.is_null()) {
        text += fmt::format("{}// Default: {}\n", indent,
                            value.is_boolean() ? python_text(value) : template_json(Json(value)));
      }
      const bool is_required = required.contains(entry.key());
      text += fmt::format("{}{}{}: {}", indent, entry.key(), is_required ? "" : "?",
                          type(property, indent));
      (is_required || optional == nullptr ? members : *optional).push_back(std::move(text));
    }
    return members;
  }

  std::map<std::string, const Sorted*> definitions_;
  bool refers_to_root_ = false;
};

}  // namespace

std::optional<std::string> typescript_function(const Json& function) {
  try {
    return FunctionTyper().write(Sorted(function));
  } catch (const Error&) {
    return std::nullopt;
  } catch (const Sorted::exception&) {
    return std::nullopt;
  }
}

std::optional<std::string> typescript_tools(const Json& tools) {
  std::string text = "# Tools\n\n## functions\nnamespace functions {\n";
  for (const Json& tool : tools) {
    const auto type =
        tool.contains("function") ? typescript_function(tool["function"]) : std::nullopt;
    if (!type) return std::nullopt;
    text += *type + '\n';
  }
  return text + "}\n";
}

}  // namespace tacit
