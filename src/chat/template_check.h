#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/error.h"
#include "chat/chat_template.h"

namespace tacit {

// Almost any text is valid Jinja, so the wrong file would otherwise be taken for a template.
struct NotAChatTemplate : Error {
  using Error::Error;
};

// Parses `source`, and tries it on a user's message with `variables`, the JSON text of an object.
// Throws NotAChatTemplate if it is another kind of text or leaves the message out, and any other
// Error if its Jinja fails.
ChatTemplate checked_template(std::string_view source,
                              std::map<std::string, std::string> special_tokens,
                              const std::string& variables = "{}");

}  // namespace tacit
