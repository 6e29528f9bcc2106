#pragma once

#include "chat/conversation.h"
#include "chat/template_traits.h"

namespace tacit {

// Takes the deferred tools out of the list, and adds their definitions to the text of the messages
// that load them, as GLM's template prints them. So a tool that comes late leaves all before its
// message as it was, under any template.
void spell_out_deferred_tools(Conversation& conversation, const TemplateTraits& traits);

}  // namespace tacit
