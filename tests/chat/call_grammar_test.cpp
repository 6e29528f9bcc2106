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

TEST_F(ListGrammar, AKeywordThatCannotBeEnforcedCostsOnlyItself) {
  conversation.tools = {
      tool("f", R"({"properties": {"n": {"type": "integer"}, "m": {"$dynamicRef": "#"}}})")};
  conversation.tool_choice.mode = ToolChoice::Mode::kRequired;
  expect_language(grammar(), {list(f)}, {list(mistyped)});
}

TEST(TextGrammars, HoldInEverySyntaxWithoutAForcedCall) {
  const struct {
    const char* evidence;
    std::string before;
    std::string text;
    std::string after;
  } cases[] = {
      {"<arg_key>", "<tool_call>f<arg_key>input</arg_key><arg_value>", "\"a\"\n",
       "</arg_value></tool_call>"},
      {"<parameter=", "<tool_call>\n<function=f>\n<parameter=input>\n", "\"a\"\n",
       "\n</parameter>\n</function>\n</tool_call>"},
      {"｜DSML｜",
       "<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"f\">\n<｜DSML｜parameter name=\"input\" "
       "string=\"true\">",
       "\"a\"\n", "</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜function_calls>"},
      {"<|tool_call_begin|>",
       R"(<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{"input":")",
       R"(\"a\"\n)", R"("}<|tool_call_end|><|tool_calls_section_end|>)"},
      {"<tool_call>", "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"input\": \"", R"(\"a\"\n)",
       "\"}}\n</tool_call>"}};
  for (const TextGrammar& language :
       {TextGrammar{TextGrammar::Syntax::kRegex, R"("\w"\n)"},
        TextGrammar{TextGrammar::Syntax::kLark, R"(start: "\"" /\w/ "\"\n")"}}) {
    Conversation conversation{.tools = {tool("f")}};
    conversation.tools[0].text_grammar = language;
    for (const auto& [evidence, before, text, after] : cases) {
      const auto call = [&](const std::string& input) {
        return std::string(before).append(input).append(after);
      };
      expect_language(reply_grammar(conversation, find_call_syntax(evidence), std::nullopt).value(),
                      {"No.", call(text)}, {call("a"), call(text + text)});
    }
  }
}

}  // namespace
}  // namespace tacit::test
