#pragma once

#include <optional>
#include <string>

#include "chat/json.h"

// Tools as Kimi-K2.5 was trained to read them. Its maker's tokenizer writes them, in place of the
// template. Both functions give nothing for a schema that this notation has no words for, and the
// model then gets JSON, as it does from its maker.
namespace tacit {

// `function` has the name, the description and the parameters.
std::optional<std::string> typescript_function(const Json& function);

// The whole declaration of a request's `tools`.
std::optional<std::string> typescript_tools(const Json& tools);

}  // namespace tacit
