#include "chat/call_grammar.h"

#include <gtest/gtest.h>

#include "chat/markup.h"
#include "grammar/walks.h"

namespace tacit::test {
namespace {

class ListGrammar : public ::testing::Test {
 protected:
  GrammarSpec grammar() const {
    return reply_grammar(conversation, find_call_syntax("<|tool_call|>"), std::nullopt).value();
  }

  static std::string list(const std::string& calls) { return "<|tool_call|>[" + calls + "]"; }

  Conversation conversation{
      .tools = {tool("f", R"({"properties": {"n": {"type": "integer"}}})"), tool("g")}};
  std::string f = R"({"name": "f", "arguments": {"n": 1}})";
  std::string g = R"({"name": "g", "arguments": {}})";
  std::string mistyped = R"({"name": "f", "arguments": {"n": "one"}})";
};

TEST_F(ListGrammar, RequiredTakesOneListOfCallsAfterEitherMarker) {
  conversation.tool_choice.mode = ToolChoice::Mode::kRequired;
  expect_language(grammar(), {list(f), list(g + ", " + f + ", " + f), "<tool_call>[" + g + "]"},
                  {"No.", list(""), list(f + g), list(f + ", "), list(f) + list(f), list(mistyped),
                   "<|tool_call|>[" + f});
}

TEST_F(ListGrammar, ANamedToolIsCalledOnce) {
  conversation.tool_choice = {
      .mode = ToolChoice::Mode::kRequired, .allowed = {"g"}, .parallel = false};
  expect_language(grammar(), {list(g)}, {list(f), list(g + ", " + g)});
}

TEST_F(ListGrammar, NeitherMarkerLetsAStrictToolOffItsSchema) {
  conversation.tools[0].strict = true;
  expect_language(grammar(), {"No.", "Yes. " + list(f), "<tool_call>[" + f + "]"},
                  {list(mistyped), "<tool_call>[" + mistyped + "]"});
}

}  // namespace
}  // namespace tacit::test
