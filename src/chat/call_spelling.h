#pragma once

#include <span>

#include "chat/call_syntax.h"
#include "chat/conversation.h"

namespace tacit {

// Adds `calls` to the content of `message`, as a model of that syntax writes them. Names and
// arguments stay a user's text, whatever they spell.
void spell_calls(std::span<const ToolCall> calls, const CallSyntax& syntax, Message& message);

// Likewise adds a call that has placeholders for its name and its arguments.
void spell_sample_call(const CallSyntax& syntax, Message& message);

}  // namespace tacit
