#pragma once

#include <vector>

#include "base/token.h"
#include "chat/chat_template.h"
#include "chat/conversation.h"
#include "tokenizer/tokenizer.h"

namespace tacit {

// Renders `conversation` in the form that the template expects. Only the template's own text can
// yield control tokens. Throws an Error if the template refuses the conversation.
std::vector<TokenId> build_prompt(const Conversation& conversation,
                                  const ChatTemplate& chat_template, const Tokenizer& tokenizer);

}  // namespace tacit
