#pragma once

#include "base/function_ref.h"
#include "server/chat_request.h"
#include "server/field.h"
#include "server/routes.h"
#include "server/served_model.h"

namespace tacit::openai {

// Reads a request for a chat completion, but for how long and how many its replies are.
ChatRequest read_chat_request(const routes::Request& incoming, const ServedModel& model);

// Whether the tools come as `functions`, so that a call goes back as `function_call`.
bool uses_functions(const Field& body);

// tool_choice and parallel_tool_calls. `name_of` reads the tool's name from an object that
// chooses one.
ToolChoice read_tool_choice(const Field& body, FunctionRef<std::string(const Field&)> name_of);

}  // namespace tacit::openai
