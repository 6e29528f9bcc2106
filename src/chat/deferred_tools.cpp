#include "chat/deferred_tools.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "chat/json.h"
#include "chat/prompt.h"
#include "chat/typescript_tools.h"

namespace tacit {
namespace {

// A few bytes load a tool, so a request could have a huge one printed without end. Once this much
// has been repeated, a tool that is loaded again is only named.
constexpr size_t kMostRepeatedBytes = 1 << 20;

class ToolLoader {
 public:
  ToolLoader(const std::vector<Tool>& tools, bool as_typescript) : as_typescript_(as_typescript) {
    for (const Tool& tool : tools) tools_.emplace(tool.name, Loadable{.tool = &tool});
  }

  // Whole lines. There are none for a tool that the request does not have.
  std::string load(std::string_view name) {
    const auto found = tools_.find(name);
    if (found == tools_.end()) return {};
    auto& [tool, lines] = found->second;
    if (lines.empty()) return lines = definition_of(*tool) + '\n';
    repeated_bytes_ += lines.size();
    return repeated_bytes_ <= kMostRepeatedBytes ? lines : template_json({{"name", name}}) + '\n';
  }

 private:
  struct Loadable {
    const Tool* tool;
    std::string lines;  // once it has been loaded
  };

  std::string definition_of(const Tool& tool) const {
    Json function = parse_json(tool.definition)["function"];
    if (as_typescript_) {
      if (std::optional<std::string> type = typescript_function(function)) return std::move(*type);
    }
    if (function.is_object()) {
      function.erase("defer_loading");
      function.erase("strict");
    }
    return template_json(function);
  }

  bool as_typescript_;
  std::map<std::string_view, Loadable> tools_;
  size_t repeated_bytes_ = 0;
};

}  // namespace

void spell_out_deferred_tools(Conversation& conversation, const TemplateTraits& traits) {
  ToolLoader loader(conversation.tools, traits.takes_typescript);
  // With no tool at its top, the prompt does not say how to call one.
  bool explains_calls = !std::ranges::all_of(conversation.tools, &Tool::deferred);
  for (Message& message : conversation.messages) {
    if (message.loaded_tools.empty()) continue;
    std::string definitions;
    for (const std::string& name : std::exchange(message.loaded_tools, {})) {
      definitions += loader.load(name);
    }
    if (!message.content.empty()) message.content += "\n\n";
    message.content += "<tools>\n" + definitions + "</tools>";
    if (!definitions.empty() && !std::exchange(explains_calls, true)) {
      explain_calls(*traits.syntax, message);
    }
  }
  std::erase_if(conversation.tools, [](const Tool& tool) { return tool.deferred; });
}

}  // namespace tacit
