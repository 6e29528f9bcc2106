#include "server/responses/toolbox.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "server/chat_request.h"

namespace tacit::responses {
namespace {

constexpr const char* kTextParameter = "input";

bool is_regex(const Field& format) {
  return format["syntax"].optional_string() == "regex";
}

// Only a regex can be enforced. Codex gives its patch tool a Lark grammar and checks each patch
// itself, so such a grammar is refused only if the tool says that it is strict.
bool is_text_strict(const Field& tool) {
  const Field format = tool["format"];
  if (format["definition"] && !is_regex(format) && tool["strict"].boolean_or(false)) {
    format["syntax"].reject_unsupported("must be 'regex' to be enforced");
  }
  return is_regex(format) || tool["strict"].boolean_or(false);
}

Json text_schema(const Field& format) {
  std::string description = "The whole input, as plain text.";
  Json text = {{"type", "string"}};
  if (is_regex(format)) {
    text["pattern"] = fmt::format("^(?:{})$", format["definition"].string());
  } else if (const Field grammar = format["definition"]) {
    description += fmt::format(" It must follow this {} grammar:\n{}",
                               format["syntax"].optional_string().value_or(""), grammar.string());
  }
  text["description"] = description;
  return {{"type", "object"},
          {"properties", {{kTextParameter, text}}},
          {"required", {kTextParameter}},
          {"additionalProperties", false}};
}

std::string qualified(const std::string& space, const std::string& name) {
  return space.empty() || space.ends_with("__") ? space + name : space + "__" + name;
}

}  // namespace

Toolbox::Toolbox(const Field& tools) {
  std::vector<std::pair<Field, Field>> found;  // each tool with its namespace
  std::map<std::string, int64_t> uses;
  for (const Field& entry : tools.items()) {
    const bool is_space = entry["type"].string() == "namespace";
    for (const Field& tool : is_space ? entry["tools"].items() : std::vector{entry}) {
      const std::string& type = tool["type"].string();
      if (type != "function" && type != "custom") continue;
      if (tool["name"].string().empty()) tool["name"].reject("must not be empty");
      found.emplace_back(tool, is_space ? entry : Field());
      ++uses[tool["name"].string()];
    }
  }
  for (const auto& [tool, space] : found) add(tool, space, uses[tool["name"].string()] > 1);
}

void Toolbox::add(const Field& tool, const Field& space, bool is_ambiguous) {
  const Target target{.name = tool["name"].string(),
                      .space = space ? space["name"].string() : "",
                      .takes_text = tool["type"].string() == "custom"};
  const std::string long_name = qualified(target.space, target.name);
  const std::string& name = is_ambiguous ? long_name : target.name;
  std::string description = tool["description"].optional_string().value_or("");
  if (space) description = fmt::format("[{}] {}", target.space, description);
  functions_.push_back(make_tool(
      name, description,
      target.takes_text ? text_schema(tool["format"]) : tool["parameters"].object_or_null(),
      target.takes_text ? is_text_strict(tool) : tool["strict"].boolean_or(false)));
  names_[{target.space, target.name}] = name;
  targets_[name] = target;
  if (!space) return;
  // Instructions often speak of a tool by its full name, and the model then calls it so.
  targets_.emplace(long_name, target);
  targets_.emplace(target.space + '.' + target.name, target);
}

std::string Toolbox::function_name(const Field& field) const {
  const std::string& name = field["name"].string();
  const auto found = names_.find({field["namespace"].optional_string().value_or(""), name});
  return found == names_.end() ? name : found->second;
}

Toolbox::Target Toolbox::target(const std::string& function) const {
  const auto found = targets_.find(function);
  return found == targets_.end() ? Target{.name = function} : found->second;
}

std::string Toolbox::arguments_for(std::string_view text) {
  return json_text({{kTextParameter, text}});
}

std::string Toolbox::text_in(std::string_view arguments) {
  const Json object = arguments_object(arguments);
  if (object.empty()) return {};
  const bool is_text = object.size() == 1 && object.front().is_string();
  return is_text ? object.front().get<std::string>() : std::string(arguments);
}

}  // namespace tacit::responses
