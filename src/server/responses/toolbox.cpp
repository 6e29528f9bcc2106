#include "server/responses/toolbox.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "server/chat_request.h"
#include "server/text_tool.h"

namespace tacit::responses {
namespace {

constexpr const char* kBuiltinSpace = "builtin";

std::string qualified(const std::string& space, const std::string& name) {
  return space.empty() || space.ends_with("__") ? space + name : space + "__" + name;
}

Tool function_for(const Field& tool, const Toolbox::Target& target, const std::string& name) {
  std::string description = tool["description"].optional_string().value_or("");
  if (const BuiltinTool* builtin = target.builtin) {
    // A client reads such a call into a fixed type, so it has to fit.
    const Field own = tool["parameters"];
    return make_tool(name, description.empty() ? builtin->description : description,
                     own ? own.object_or_null() : parse_json(builtin->parameters), !own);
  }
  if (!target.space.empty()) description = fmt::format("[{}] {}", target.space, description);
  const bool strict = tool["strict"].boolean_or(false);
  if (!target.takes_text) {
    return make_tool(name, description, tool["parameters"].object_or_null(), strict);
  }
  Tool function = text_tool::make(name, description, tool["format"]);
  function.strict = function.strict || strict;
  return function;
}

}  // namespace

struct Toolbox::Declaration {
  Field tool;
  Target target;
};

std::vector<Toolbox::Declaration> Toolbox::declarations_in(const Field& tools) {
  std::vector<Declaration> found;
  for (const Field& entry : tools.items()) {
    const bool is_space = entry["type"].string() == "namespace";
    for (const Field& tool : is_space ? entry["tools"].items() : std::vector{entry}) {
      const std::string& type = tool["type"].string();
      if (type == "function" || type == "custom") {
        if (tool["name"].string().empty()) tool["name"].reject("must not be empty");
        found.push_back({tool,
                         {.name = tool["name"].string(),
                          .space = is_space ? entry["name"].string() : "",
                          .takes_text = type == "custom"}});
        continue;
      }
      const BuiltinTool* builtin = BuiltinTool::find(type);
      if (builtin == nullptr) continue;
      const bool is_hosted =
          (type == "tool_search" && tool["execution"].optional_string() != "client") ||
          tool["environment"]["type"].optional_string().value_or("").starts_with("container");
      if (is_hosted) continue;
      found.push_back({tool, {.name = type, .space = kBuiltinSpace, .builtin = builtin}});
    }
  }
  return found;
}

std::vector<std::string> Toolbox::add(const Field& tools, bool is_late) {
  const std::vector<Declaration> declarations = declarations_in(tools);
  std::map<std::string, int64_t> uses;
  for (const Declaration& declared : declarations) ++uses[declared.target.name];
  std::vector<std::string> names;
  for (const Declaration& declared : declarations) {
    const Target& target = declared.target;
    const auto known = names_.find({target.space, target.name});
    const bool is_ambiguous = uses[target.name] > 1 || targets_.contains(target.name);
    names.push_back(known != names_.end() ? known->second
                                          : add_function(declared, is_ambiguous, is_late));
  }
  return names;
}

std::string Toolbox::add_function(const Declaration& declared, bool is_ambiguous, bool is_late) {
  const Target& target = declared.target;
  const std::string long_name = qualified(target.space, target.name);
  std::string name = is_ambiguous ? long_name : target.name;
  if (targets_.contains(name)) name += fmt::format("_{}", functions_.size());
  functions_.push_back(function_for(declared.tool, target, name));
  functions_.back().deferred = is_late || declared.tool["defer_loading"].boolean_or(false);
  names_[{target.space, target.name}] = name;
  targets_[name] = target;
  if (target.space.empty()) return name;
  // Instructions often speak of a tool by its full name, and the model then calls it so.
  targets_.emplace(long_name, target);
  targets_.emplace(target.space + '.' + target.name, target);
  return name;
}

bool Toolbox::can_search() const {
  return names_.contains({kBuiltinSpace, "tool_search"});
}

std::string Toolbox::function_name(const Field& field) const {
  const BuiltinTool* builtin = BuiltinTool::find(field["type"].optional_string().value_or(""));
  if (builtin != nullptr) return function_name(*builtin);
  const std::string& name = field["name"].string();
  const auto found = names_.find({field["namespace"].optional_string().value_or(""), name});
  return found == names_.end() ? name : found->second;
}

std::string Toolbox::function_name(const BuiltinTool& builtin) const {
  const std::string name(builtin.type);
  const auto found = names_.find({kBuiltinSpace, name});
  return found == names_.end() ? name : found->second;
}

Toolbox::Target Toolbox::target(const std::string& function) const {
  const auto found = targets_.find(function);
  return found == targets_.end() ? Target{.name = function} : found->second;
}

}  // namespace tacit::responses
