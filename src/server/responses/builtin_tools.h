#pragma once

#include <string>
#include <string_view>

#include "chat/json.h"
#include "server/field.h"

namespace tacit::responses {

// A tool that the client runs and declares by its type alone, since OpenAI's models know it. Its
// calls are items of the type "<type>_call". To the model here it is a function called <type>.
struct BuiltinTool {
  // Null if there is none of that type.
  static const BuiltinTool* find(std::string_view type);

  // What the model wrote for the call `item`.
  std::string arguments_in(const Field& item) const;

  // Adds to `item` what makes it a call with those arguments.
  void spell_call(std::string_view arguments, Json& item) const;

  std::string_view type;
  const char* member;  // of a call's item, that holds its arguments
  std::string_view description;
  std::string_view parameters;
};

}  // namespace tacit::responses
