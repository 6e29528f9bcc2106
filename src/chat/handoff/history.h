#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/conversation.h"

// The part that handoffs, and requests for them, play among a conversation's messages.
namespace tacit::handoff {

// Whether `text` has only white space and empty tags, such as "<data> </data>".
bool is_empty_text(std::string_view text);

// Removes the last message other than the system's if it is a user's and empty. Returns whether it
// did.
bool take_empty_message(std::vector<Message>& messages);

bool has_something_to_summarise(std::span<const Message> messages);

// A message that stands for all those before it. `latest` are user's messages that it quotes.
Message make_message(std::string_view handoff, std::span<const std::string> latest = {});

// Puts the last such message in the place of those that it stands for, in words for the model. The
// system messages from before the first reply stay.
void carry_on(std::vector<Message>& messages);

}  // namespace tacit::handoff
