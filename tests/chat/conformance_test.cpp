// Tool loops under the makers' own templates.

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "chat/chat_model.h"
#include "chat/json.h"
#include "chat/markup.h"
#include "chat/template_check.h"
#include "support/files.h"

namespace tacit::test {
namespace {

constexpr std::string_view kSchema =
    R"({"type": "object", "properties": {"code": {"type": "string"},
    "zip": {"type": "string"}, "n": {"type": "integer"}, "opts": {"type": "object"}}})";
constexpr const char* kArguments =
    R"({"code":"    x = 1 </think>\n","zip":"42","n":10,"opts":{"a":[true,"é"]}})";

class MakersTemplate : public ::testing::TestWithParam<const char*> {
 protected:
  ChatModel make_model() const {
    const auto path = fixture_path(fmt::format("templates/{}.jinja", GetParam()));
    return {
        ChatTemplate(read_text_file(path), {{"bos_token", ""}}), tokenizer, {.stop_tokens = stops}};
  }

  ReplyRequest prepare(const ChatModel& model) const {
    ReplyRequest request;
    std::optional<GrammarSpec> format;
    model.prepare(conversation, request, format);
    return request;
  }

  // The template's own rendering of `message`, from where the prompt leaves off to a stop token.
  std::vector<TokenId> as_output(const Message& message) {
    const std::vector<TokenId> prompt = prepare(make_model()).generation.prompt;
    conversation.messages.push_back(message);
    conversation.messages.push_back({.role = Role::kTool, .content = "ok"});
    const std::vector<TokenId> later = prepare(make_model()).generation.prompt;
    conversation.messages.resize(conversation.messages.size() - 2);
    const auto begin = std::ranges::mismatch(prompt, later).in2;
    return {begin, std::find_first_of(begin, later.end(), stops.begin(), stops.end()) + 1};
  }

  Tokenizer tokenizer = markup_tokenizer(Markers::kTokens);
  std::vector<TokenId> stops = turn_enders(tokenizer);
  Conversation conversation{.messages = {{.content = "Fix it."}}, .tools = {tool("edit", kSchema)}};
};

TEST_P(MakersTemplate, ItsCallsAreReadBackAndStayInThePrompt) {
  SKIP_WITHOUT_FIXTURES();
  const ChatModel model = make_model();
  const Message said{
      .role = Role::kAssistant, .reasoning = "Hm.", .tool_calls = {{"1", "edit", kArguments}}};
  ReplyRequest request = prepare(model);
  EXPECT_THAT(tokenizer.decode(request.generation.prompt), ::testing::HasSubstr("opts"));
  const std::vector<TokenId> output = as_output(said);
  const Message heard = joined(recite_parts(request, tokenizer, output)).to_message();
  SCOPED_TRACE(tokenizer.decode(output));
  ASSERT_EQ(heard.tool_calls.size(), 1);
  EXPECT_EQ(heard.tool_calls[0].name, "edit");
  EXPECT_EQ(parse_json(heard.tool_calls[0].arguments), parse_json(kArguments));
  EXPECT_EQ(heard.content, "");
  const bool reasons = tokenizer.decode(output).find("Hm.") != std::string::npos;
  EXPECT_EQ(heard.reasoning.value_or(""), reasons ? "Hm." : "");

  conversation.messages.push_back(heard);
  conversation.messages.back().tool_calls[0].arguments = nlohmann::json::parse(kArguments).dump(2);
  conversation.messages.push_back({.role = Role::kTool, .content = "ok"});
  conversation.messages.push_back({.role = Role::kSystem, .content = "Be brief."});
  conversation.keep_system_in_place = true;
  const std::string next = tokenizer.decode(prepare(model).generation.prompt);
  EXPECT_THAT(next, ::testing::StartsWith(tokenizer.decode(request.generation.prompt) +
                                          tokenizer.decode(output)));
  EXPECT_THAT(next, ::testing::HasSubstr("Be brief."));
}

TEST_P(MakersTemplate, ARequestIsAppendedToTheTokensOfAToolLoop) {
  SKIP_WITHOUT_FIXTURES();
  const ChatModel model = make_model();
  const auto take_turn = [&](const std::vector<TokenId>& output) {
    const ReplyRequest request = prepare(model);
    conversation.messages.push_back(joined(recite_parts(request, tokenizer, output)).to_message());
    return tokenizer.decode(request.generation.prompt) +
           tokenizer.decode(std::span(output).first(output.size() - 1));
  };
  const auto expect_appended = [&](const std::string& so_far, const char* between) {
    Conversation asking = conversation;
    asking.messages.push_back({.content = "Sum up."});
    asking.messages.push_back({.role = Role::kAssistant, .content = "First"});
    asking.continue_final_message = true;
    const std::string text = tokenizer.decode(model.appended_prompt(asking, {}));
    ASSERT_THAT(text, ::testing::StartsWith(so_far));
    const std::string rest = text.substr(so_far.size());
    EXPECT_THAT(stops, ::testing::Contains(tokenizer.encode(rest).front())) << rest;
    EXPECT_THAT(rest, ::testing::ContainsRegex(fmt::format("{}.*Sum up\\..*First$", between)));
    EXPECT_THAT(tokenizer.decode(make_model().appended_prompt(asking, {})),
                ::testing::EndsWith(rest));
  };

  const std::string after_call = take_turn(as_output(
      {.role = Role::kAssistant, .reasoning = "Hm.", .tool_calls = {{"1", "edit", kArguments}}}));
  conversation.messages.push_back({.role = Role::kTool, .content = "the result"});
  expect_appended(after_call, "the result");

  const bool reasons = prepare(model).parsing.reasoning == ParserOptions::Reasoning::kOpen;
  std::vector<TokenId> answer = tokenizer.encode(reasons ? "So.</think>Done." : "Done.");
  answer.push_back(stops[0]);
  expect_appended(take_turn(answer), "");
}

TEST_P(MakersTemplate, ALateToolLeavesTheEarlierPromptAsItWas) {
  SKIP_WITHOUT_FIXTURES();
  const ChatModel model = make_model();
  conversation.messages.push_back(
      {.role = Role::kAssistant, .tool_calls = {{"1", "edit", kArguments}}});
  conversation.messages.push_back({.role = Role::kTool, .content = "Found:", .tool_call_id = "1"});
  const std::string before = tokenizer.decode(prepare(model).generation.prompt);
  conversation.tools.push_back(tool("late_tool"));
  conversation.tools.back().deferred = true;
  conversation.messages.back().loaded_tools = {"late_tool"};
  const std::string after = tokenizer.decode(prepare(model).generation.prompt);
  EXPECT_THAT(after, ::testing::StartsWith(before.substr(0, before.find("Found:"))));
  EXPECT_THAT(after, ::testing::ContainsRegex("Found:.*late_tool"));
}

TEST_P(MakersTemplate, PassesTheChecksOfStartUp) {
  SKIP_WITHOUT_FIXTURES();
  const auto path = fixture_path(fmt::format("templates/{}.jinja", GetParam()));
  EXPECT_NO_THROW(checked_template(read_text_file(path), {{"bos_token", ""}}));
  EXPECT_EQ(make_model().call_failure(), "");
}

INSTANTIATE_TEST_SUITE_P(, MakersTemplate,
                         ::testing::Values("glm-4.5", "glm-4.7", "glm-5", "glm-5.1", "glm-5.2",
                                           "glm-5.3-flash", "deepseek-v3.1", "deepseek-v3.2",
                                           "kimi-k2-instruct", "kimi-k2-thinking", "qwen2.5",
                                           "qwen3", "llama-3.1", "llama-3.2", "smollm2"));

}  // namespace
}  // namespace tacit::test
