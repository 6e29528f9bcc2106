#include "server/responses/builtin_tools.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

namespace tacit::responses {
namespace {

constexpr auto kBuiltinTools = std::to_array<BuiltinTool>({
    {"apply_patch", "operation",
     "Creates, updates or deletes one file. To create it, diff has each line after a '+'. To "
     "update it, diff has hunks that start with '@@', and whose lines start with ' ', '-' or '+'.",
     R"({"type": "object", "required": ["type", "path"], "additionalProperties": false,
       "properties": {
         "type": {"type": "string", "enum": ["create_file", "update_file", "delete_file"]},
         "path": {"type": "string"}, "diff": {"type": "string"}}})"},
    {"local_shell", "action", "Runs a program, given as the list of its name and its arguments.",
     R"({"type": "object", "required": ["command"], "additionalProperties": false, "properties": {
       "command": {"type": "array", "items": {"type": "string"}},
       "working_directory": {"type": "string"}, "timeout_ms": {"type": "integer"}}})"},
    {"shell", "action", "Runs shell commands, one after another.",
     R"({"type": "object", "required": ["commands"], "additionalProperties": false, "properties": {
       "commands": {"type": "array", "items": {"type": "string"}},
       "timeout_ms": {"type": "integer"}, "max_output_length": {"type": "integer"}}})"},
    {"tool_search", "arguments", "Finds further tools, which can then be called.",
     R"({"type": "object", "required": ["query"], "properties": {"query": {"type": "string"}}})"},
});

}  // namespace

const BuiltinTool* BuiltinTool::find(std::string_view type) {
  const auto found = std::ranges::find(kBuiltinTools, type, &BuiltinTool::type);
  return found == kBuiltinTools.end() ? nullptr : &*found;
}

std::string BuiltinTool::arguments_in(const Field& item) const {
  if (item[member].is_string()) return item[member].string();
  Json arguments = Json::object();
  for (const auto& [name, value] : item[member].members()) {
    if (!value) continue;
    const bool is_ours =
        type == "local_shell" && (name == "type" || (name == "env" && value.json().empty()));
    if (!is_ours) arguments.get_ref<Json::object_t&>().emplace_back(name, value.json());
  }
  return json_text(arguments);
}

void BuiltinTool::spell_call(std::string_view arguments, Json& item) const {
  item["type"] = std::string(type) + "_call";
  if (type == "tool_search") item["execution"] = "client";
  Json& action = item[member] = arguments_object(arguments);
  if (type == "local_shell") action.update({{"type", "exec"}, {"env", Json::object()}});
  if (type == "apply_patch" && action["type"] != "delete_file") action.emplace("diff", "");
}

}  // namespace tacit::responses
