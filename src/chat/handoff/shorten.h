#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/conversation.h"

// For a conversation that leaves no room for its own handoff.
namespace tacit::handoff {

// The two ends of a text of more than `longest` bytes, around a mark, in about that many.
std::string without_middle(std::string_view text, size_t longest);

// Of the texts and the calls, with an allowance for the markup around each.
size_t size_in_bytes(std::span<const Message> messages);

// Brings the messages near `bytes`, if it can. Their reasoning goes, then the middle of the
// longest, then the oldest turns but for the user's first message. Each gap is marked.
std::vector<Message> shortened(std::vector<Message> messages, size_t bytes);

}  // namespace tacit::handoff
