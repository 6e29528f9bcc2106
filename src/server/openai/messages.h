#pragma once

#include <vector>

#include "base/token.h"
#include "server/field.h"
#include "server/served_model.h"

namespace tacit::openai {

// The prompt for the conversation in `body`: its messages, tools and template options. Throws an
// ApiError if they are malformed, or the model has no template or its template refuses them.
std::vector<TokenId> read_chat_prompt(const Field& body, const ServedModel& model);

}  // namespace tacit::openai
