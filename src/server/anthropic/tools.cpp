#include "server/anthropic/tools.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <string_view>

#include "server/chat_request.h"

namespace tacit::anthropic {
namespace {

// A tool that the client runs, and declares by its type alone, since Anthropic's models know it.
struct KnownTool {
  std::string_view type;  // without its date
  std::string_view description;
  std::string_view parameters;
};

constexpr auto kKnownTools = std::to_array<KnownTool>({
    {"bash_", "Runs a command in a shell that keeps its state, or restarts that shell.",
     R"({"type": "object", "properties": {
       "command": {"type": "string"}, "restart": {"type": "boolean"}}})"},
    {"text_editor_", "Shows, creates and edits text files.",
     R"({"type": "object", "required": ["command", "path"], "properties": {
       "command": {"type": "string", "enum": ["view", "create", "str_replace", "insert"]},
       "path": {"type": "string"}, "view_range": {"type": "array", "items": {"type": "integer"}},
       "file_text": {"type": "string"}, "old_str": {"type": "string"},
       "new_str": {"type": "string"}, "insert_line": {"type": "integer"},
       "insert_text": {"type": "string"}}})"},
    {"memory_", "Keeps notes between conversations, in files under /memories.",
     R"({"type": "object", "required": ["command"], "properties": {
       "command": {"type": "string",
                   "enum": ["view", "create", "str_replace", "insert", "delete", "rename"]},
       "path": {"type": "string"}, "view_range": {"type": "array", "items": {"type": "integer"}},
       "file_text": {"type": "string"}, "old_str": {"type": "string"},
       "new_str": {"type": "string"}, "insert_line": {"type": "integer"},
       "insert_text": {"type": "string"}, "old_path": {"type": "string"},
       "new_path": {"type": "string"}}})"},
});

std::string type_of(const Field& tool) {
  return tool["type"].optional_string().value_or("custom");
}

}  // namespace

std::optional<Tool> read_tool(const Field& tool) {
  const std::string type = type_of(tool);
  const auto known = std::ranges::find_if(
      kKnownTools, [&](const KnownTool& entry) { return type.starts_with(entry.type); });
  if (type != "custom" && known == kKnownTools.end()) return std::nullopt;
  const Field name = tool["name"];
  if (name.string().empty()) name.reject("must not be empty");
  const bool strict = tool["strict"].boolean_or(false);
  Tool made =
      type == "custom"
          ? make_tool(name.string(), tool["description"].optional_string().value_or(""),
                      tool["input_schema"].object_or_null(), strict)
          : make_tool(name.string(), known->description, parse_json(known->parameters), strict);
  made.deferred = tool["defer_loading"].boolean_or(false);
  return made;
}

bool can_search(const Field& tools) {
  bool has_own_tool = false;
  for (const Field& tool : tools.items()) {
    const std::string type = type_of(tool);
    if (type.starts_with("tool_search_tool")) return false;
    has_own_tool = has_own_tool || (type == "custom" && !tool["defer_loading"].boolean_or(false));
  }
  return has_own_tool;
}

ToolChoice read_tool_choice(const Field& field) {
  using Mode = ToolChoice::Mode;
  const bool parallel = !field["disable_parallel_tool_use"].boolean_or(false);
  const std::string type = field ? field["type"].string() : "auto";
  if (type == "auto") return {.parallel = parallel};
  if (type == "none") return {.mode = Mode::kNone};
  if (type == "any") return {.mode = Mode::kRequired, .parallel = parallel};
  if (type != "tool") field["type"].reject("must be auto, any, tool or none");
  return {.mode = Mode::kRequired, .allowed = {field["name"].string()}, .parallel = false};
}

}  // namespace tacit::anthropic
