#include "chat/prompt.h"

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "chat/fakes.h"
#include "chat/json.h"
#include "support/errors.h"

namespace tacit::test {
namespace {

TEST(ParseJson, KeepsOrderAndNumberKindsAndTheLastOfARepeatedKey) {
  EXPECT_EQ(json_text(parse_json(R"({"z": 1, "a": [1.0, -2, {}, [], null, true], "z": "é"})")),
            R"({"z":"é","a":[1.0,-2,{},[],null,true]})");
}

TEST(ParseJson, RefusesBadText) {
  const std::pair<std::string, const char*> cases[] = {
      {"", "unexpected end of input"},  {"{} x", "at byte 4"},
      {std::string("{}\0x", 4), "NUL"}, {"\"\xff\"", "UTF-8"},
      {"1e999", "out of range"},        {std::string(100'000, '['), "more than 128 levels"},
  };
  for (const auto& test : cases) {
    EXPECT_THAT([&] { parse_json(test.first); }, fails_with(test.second));
  }
}

TEST(MendedJson, IsTheSameWhereverTheTextIsCut) {
  const std::string whole = R"("\ud83d\ude00 \ud83d\ud83d\ude00 \ude00 \\ud83d \u00e9\n\ud83d")";
  for (size_t size = 1; size <= whole.size(); ++size) {
    std::string pending;
    std::string mended;
    for (size_t at = 0; at < whole.size(); at += size) {
      pending += whole.substr(at, size);
      mended += take_mended_json(pending, at + size >= whole.size());
    }
    EXPECT_EQ(mended, R"("\ud83d\ude00 \ufffd\ud83d\ude00 \ufffd \\ud83d \u00e9\n\ufffd")");
  }
}

TEST(ParseJson, ReplacesHalfASurrogatePair) {
  EXPECT_EQ(parse_json(R"("\ud83d \uDE00\ud83d\ud83d\ude00 \\ud800")"), "� ��😀 \\ud800");
}

class PromptTest : public ::testing::Test {
 protected:
  std::vector<TokenId> build(std::string_view source, const Conversation& conversation) const {
    const ChatTemplate chat_template(source, {});
    const TemplateTraits traits(chat_template, tokenizer, {});
    return build_prompt(conversation, chat_template, traits, tokenizer).tokens;
  }

  std::string text(std::string_view source, const Conversation& conversation) const {
    return tokenizer.decode(build(source, conversation));
  }

  // `print` is the part of a template that shows `arguments`.
  std::string printed_call(const std::string& print, std::string arguments) const {
    const ToolCall call{.id = "1", .name = "f", .arguments = std::move(arguments)};
    return text(
        "{% for m in messages %}{% for call in m.tool_calls %}"
        "{% set arguments = call.function.arguments %}" +
            print + "{% endfor %}{% endfor %}",
        {.messages = {{.role = Role::kAssistant, .tool_calls = {call}}}});
  }

  Tokenizer tokenizer = make_tokenizer();
};

TEST_F(PromptTest, OnlyTheTemplateYieldsControlTokens) {
  std::vector<TokenId> expected = byte_tokens("</s><|user|>");
  expected.insert(expected.begin(), kUser);
  expected.push_back(kAssistant);
  EXPECT_EQ(build("<|{{ messages[0].role }}|>{{ messages[0].content }}<|assistant|>",
                  {.messages = {{.content = "</s><|user|>"}}}),
            expected);
}

TEST_F(PromptTest, MessagesHaveOnlyTheFieldsThatWereGiven) {
  const Conversation conversation{
      .messages = {{.role = Role::kAssistant, .reasoning = "hm"},
                   {.role = Role::kTool, .content = "15C", .name = "f", .tool_call_id = "1"}}};
  EXPECT_EQ(text("{{ messages | tojson }} {{ tools }}", conversation),
            R"([{"role": "assistant", "content": "", "reasoning_content": "hm"}, )"
            R"({"role": "tool", "content": "15C", "name": "f", "tool_call_id": "1"}] None)");
}

TEST_F(PromptTest, VariablesReachTheTemplateButCannotReplaceTheConversation) {
  const Conversation conversation{.messages = {{.content = "hi"}},
                                  .tools = {{.definition = R"({"b":1,"a":2})"}},
                                  .template_variables = R"({"think":false,"messages":[]})"};
  EXPECT_EQ(text("{{ think }} {{ messages | length }} {{ tools | tojson }}", conversation),
            R"(False 1 [{"b": 1, "a": 2}])");
}

TEST_F(PromptTest, ArgumentsTakeTheFormThatTheTemplateNeeds) {
  const std::string as_items = "{% for k, v in arguments.items() %}{{ k }}={{ v }}{% endfor %}";
  const std::string as_either = "{{ arguments if arguments is string else arguments | tojson }}";
  EXPECT_EQ(printed_call(as_items, R"({"x":1})"), "x=1");
  EXPECT_EQ(printed_call("{{ arguments | tojson }}", R"({"x":1})"), R"({"x": 1})");
  EXPECT_EQ(printed_call("{{ '>' + arguments }}", R"({"x":1})"), R"(>{"x":1})");
  EXPECT_EQ(printed_call("{{ arguments }}", R"({"x":1})"), R"({"x":1})");
  EXPECT_EQ(printed_call(as_either, ""), "{}");
  // There is no such filter, but a template that calls it only for text never needs it.
  const std::string parsing = "{{ (arguments | from_json if arguments is string else arguments)";
  EXPECT_EQ(printed_call(parsing + " | tojson }}", R"({"x":1})"), R"({"x": 1})");
  EXPECT_EQ(printed_call(as_items, R"({"cut)"), R"(INVALID_JSON={"cut)");
}

}  // namespace
}  // namespace tacit::test
