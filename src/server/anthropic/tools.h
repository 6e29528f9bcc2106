#pragma once

#include <optional>

#include "chat/conversation.h"
#include "server/field.h"

namespace tacit::anthropic {

// Empty for a tool that Anthropic's servers would run, or that needs a model which sees.
std::optional<Tool> read_tool(const Field& tool);

// Whether the client can load a deferred tool. Anthropic's own search cannot run here.
bool can_search(const Field& tools);

ToolChoice read_tool_choice(const Field& field);

}  // namespace tacit::anthropic
