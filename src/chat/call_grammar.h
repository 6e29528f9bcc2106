#pragma once

#include <optional>

#include "chat/call_syntax.h"
#include "chat/conversation.h"
#include "grammar/spec.h"

namespace tacit {

// What may follow the reasoning, given the tools, the choice among them and the format demanded of
// an answer in text. Empty if anything may.
std::optional<GrammarSpec> reply_grammar(const Conversation& conversation, const CallSyntax& syntax,
                                         std::optional<GrammarSpec> answer);

}  // namespace tacit
