#pragma once

#include "chat/conversation.h"
#include "server/field.h"
#include "server/served_model.h"

namespace tacit::anthropic {

// The messages of a request, its system prompt first, and the tools that it has or they bring.
Conversation read_history(const Field& body, const ServedModel& model);

}  // namespace tacit::anthropic
