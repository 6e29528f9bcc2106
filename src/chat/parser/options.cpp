#include "chat/parser/options.h"

namespace tacit {

void ParserOptions::expect_calls(const Conversation& conversation, const CallSyntax& syntax) {
  calls = &syntax;
  tools = std::make_shared<ToolTypes>(conversation.tools);
  single_call = !conversation.tool_choice.parallel;
  for (const Message& message : conversation.messages) {
    earlier_calls += std::ssize(message.tool_calls);
  }
}

}  // namespace tacit
