#pragma once

#include <span>
#include <string>
#include <vector>

#include "chat/conversation.h"

namespace tacit::handoff {

// What looks like the path of a file in the messages and their calls, each once. Reasoning and
// system messages are not searched. Where there are too many for a grammar, those in tool results
// give way first, and then the oldest.
std::vector<std::string> find_paths(std::span<const Message> messages);

}  // namespace tacit::handoff
