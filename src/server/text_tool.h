#pragma once

#include <string>
#include <string_view>

#include "chat/conversation.h"
#include "server/field.h"

// OpenAI's custom tools, which take free text. To the model, that is a function's one argument.
namespace tacit::text_tool {

// `grammar` has the text's syntax and definition, if it is constrained.
Tool make(std::string name, std::string_view description, const Field& grammar);

std::string arguments_for(std::string_view text);
std::string text_in(std::string_view arguments);

}  // namespace tacit::text_tool
