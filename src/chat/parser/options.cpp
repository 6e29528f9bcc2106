#include "chat/parser/options.h"

#include <algorithm>

#include "chat/parser/call_header.h"

namespace tacit {

void ParserOptions::expect_calls(const Conversation& conversation, const CallSyntax& syntax) {
  calls = &syntax;
  tools = std::make_shared<ToolTypes>(conversation.tools);
  single_call = !conversation.tool_choice.parallel;
  narrows_calls = !conversation.tool_choice.allowed.empty();
  // A history that has been trimmed holds numbers beyond its count of calls.
  int64_t highest = -1;
  for (const Message& message : conversation.messages) {
    earlier_calls += std::ssize(message.tool_calls);
    for (const ToolCall& call : message.tool_calls) {
      highest = std::max(highest, number_in_id(call.id).value_or(-1));
    }
  }
  earlier_calls = std::max(earlier_calls, highest + 1);
}

}  // namespace tacit
