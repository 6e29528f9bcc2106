#include "chat/chat_model.h"

#include <gmock/gmock.h>

#include "chat/markup.h"

namespace tacit::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::Pair;

// Hermes's syntax. It keeps reasoning only since the user last spoke.
constexpr std::string_view kHermes = R"(
{%- set turn = namespace(start=0) %}
{%- for m in messages %}{% if m.role == 'user' %}{% set turn.start = loop.index0 %}{% endif %}
{%- endfor %}
{%- if tools %}{{ tools | tojson }}{% endif %}
{%- for m in messages %}<|im_start|>{{ m.role }}:
  {%- if m.reasoning_content and loop.index0 > turn.start %}<think>{{ m.reasoning_content }}</think>
  {%- endif %}{{ m.content }}
  {%- for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}
  {{- '<|im_end|>' }}
{%- endfor %}<|im_start|>assistant:{{ '<think></think>' if enable_thinking is false }})";

constexpr std::string_view kNoTools =
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}";

// Granite's syntax. It prints tools and results, but no calls.
constexpr std::string_view kNoCalls = R"(
{#- <|tool_call|> #}{{ tools | tojson if tools }}
{%- for m in messages %}<|im_start|>{{ m.role }}:{{ m.content | trim }}<|im_end|>{% endfor %}
{{- '<|im_start|>assistant:' }})";

Message calling(std::vector<ToolCall> calls) {
  return {.role = Role::kAssistant, .tool_calls = std::move(calls)};
}

Message result(std::string text, std::string id = "") {
  return {.role = Role::kTool, .content = std::move(text), .tool_call_id = std::move(id)};
}

class ChatModelTest : public ::testing::Test {
 protected:
  ChatModel model_with(std::string_view source, ChatOptions options = {}) const {
    options.stop_tokens = turn_enders(tokenizer);
    return {ChatTemplate(source, {}), tokenizer, std::move(options)};
  }

  ReplyRequest prepare(const ChatModel& model) {
    ReplyRequest request{.generation = {.scope = scope}};
    model.prepare(conversation, request, format);
    return request;
  }

  std::vector<TokenId> prompt(const ChatModel& model) { return prepare(model).generation.prompt; }
  std::string text(std::string_view source) { return tokenizer.decode(prompt(model_with(source))); }

  // Adds the reply to the conversation, with a result. Returns the prompt and the reply's tokens.
  std::vector<TokenId> take_turn(const ChatModel& model, const std::string& output) {
    const ReplyRequest request = prepare(model);
    const std::vector<TokenId> reply = tokenizer.encode(output + "<|im_end|>");
    conversation.messages.push_back(joined(recite_parts(request, tokenizer, reply)).to_message());
    conversation.messages.push_back(result("ok"));
    std::vector<TokenId> tokens = request.generation.prompt;
    tokens.insert(tokens.end(), reply.begin(), reply.end());
    return tokens;
  }

  bool prompt_starts_with(const ChatModel& model, const std::vector<TokenId>& tokens) {
    return std::ranges::mismatch(tokens, prompt(model)).in1 == tokens.end();
  }

  Tokenizer tokenizer = markup_tokenizer(Markers::kTokens);
  Conversation conversation{.messages = {{.content = "hi"}}, .tools = {tool("f")}};
  std::optional<GrammarSpec> format;
  CacheScope scope;
};

constexpr const char* kOddCall = R"(<tool_call> {"name":"f","arguments":{"b":1.0,"a":"\u00e9"}})";

TEST_F(ChatModelTest, AReplayedReplyKeepsItsOwnTokensThroughoutALoop) {
  const ChatModel model = model_with(kHermes);
  for (const std::string thought : {"<think>hm</think> ", "", "<think></think>"}) {
    const std::vector<TokenId> so_far = take_turn(model, thought + kOddCall);
    conversation.messages.end()[-2].tool_calls[0] = {"other id", "f", R"({ "a": "é", "b": 1 })"};
    EXPECT_TRUE(prompt_starts_with(model, so_far));
    EXPECT_EQ(tokenizer.decode(prompt(model)),
              tokenizer.decode(so_far) + "<|im_start|>tool:ok<|im_end|><|im_start|>assistant:");
  }
}

TEST_F(ChatModelTest, ThatHoldsWhereHistoryIsOpenedDifferentlyFromAReply) {
  const ChatModel model = model_with(kHermes);
  conversation.thinking.enabled = false;
  EXPECT_TRUE(prompt_starts_with(model, take_turn(model, kOddCall)));
}

TEST_F(ChatModelTest, AnyRealChangeIsRenderedAfresh) {
  const ChatModel model = model_with(kHermes);
  const ChatModel forgetful = model_with(kHermes, {.remembered_tokens = 0});
  take_turn(model, std::string("<think>hm</think>") + kOddCall);
  EXPECT_NE(prompt(model), prompt(forgetful));
  const Conversation replayed = conversation;
  std::vector<Message>& messages = conversation.messages;
  const std::function<void()> changes[] = {
      [&] { messages[0].content += ' '; },
      [&] { messages[1].reasoning.reset(); },
      [&] { messages[1].content = "edited"; },
      [&] { messages[1].tool_calls[0].arguments = R"({"a": "é", "b": "1"})"; },
      [&] { messages.push_back({.content = "the template now drops the reasoning"}); },
      [&] { messages.pop_back(); },
      [&] { conversation.tools.push_back(tool("g")); },
      [&] { conversation.thinking.enabled = false; },
      [&] { scope = scope.narrowed("another key"); },
  };
  for (const auto& change : changes) {
    conversation = replayed;
    change();
    EXPECT_EQ(tokenizer.decode(prompt(model)), tokenizer.decode(prompt(forgetful)));
  }
}

TEST_F(ChatModelTest, AToolThatComesLateKeepsTheTokensBeforeIt) {
  const ChatModel model = model_with(kHermes);
  const std::vector<TokenId> so_far = take_turn(model, kOddCall);
  conversation.tools.push_back(tool("late", "{}"));
  conversation.tools.back().deferred = true;
  EXPECT_THAT(tokenizer.decode(prompt(model)), Not(HasSubstr("late")));
  conversation.messages.back().loaded_tools = {"late", "unknown"};
  EXPECT_EQ(tokenizer.decode(prompt(model)),
            tokenizer.decode(so_far) + "<|im_start|>tool:ok\n\n<tools>\n" +
                R"({"name": "late", "description": "", "parameters": {}})" +
                "\n</tools><|im_end|><|im_start|>assistant:");
}

TEST_F(ChatModelTest, IfEveryToolIsDeferredTheFirstComesWithTheSyntax) {
  const ChatModel model = model_with(kHermes);
  conversation.tools[0].deferred = true;
  conversation.messages[0].loaded_tools = {"f"};
  EXPECT_THAT(tokenizer.decode(prompt(model)),
              ::testing::StartsWith("<|im_start|>user:hi\n\n<tools>\n{\"name\": \"f\""));
  EXPECT_THAT(tokenizer.decode(prompt(model)), HasSubstr("</tools>\n\nTo call one"));
  EXPECT_TRUE(prompt_starts_with(model, take_turn(model, kOddCall)));
}

TEST_F(ChatModelTest, LoadingOneToolAgainAndAgainDoesNotMultiplyIt) {
  conversation.tools = {tool("f", fmt::format(R"({{"title": "{:x<300000}"}})", ""))};
  conversation.tools[0].deferred = true;
  conversation.messages[0].loaded_tools.assign(1000, "f");
  EXPECT_LT(text(kHermes).size(), 2'000'000);
}

TEST_F(ChatModelTest, ABusyConversationDoesNotPushOutAnIdleOne) {
  const ChatModel model = model_with(kHermes, {.remembered_tokens = 1500});
  const std::vector<TokenId> idle_tokens = take_turn(model, kOddCall);
  const Conversation idle = conversation;
  conversation.messages = {{.content = "busy"}};
  for (int turn = 0; turn < 10; ++turn) take_turn(model, kOddCall);
  conversation = idle;
  EXPECT_TRUE(prompt_starts_with(model, idle_tokens));

  for (char name = 'a'; name <= 'z'; ++name) {
    conversation.messages = {{.content = {name}}};
    take_turn(model, kOddCall);
  }
  conversation = idle;
  EXPECT_FALSE(prompt_starts_with(model, idle_tokens));
}

TEST_F(ChatModelTest, ThePromptDecidesWhereReasoningStarts) {
  using Reasoning = ParserOptions::Reasoning;
  conversation = {.messages = {{.content = "<think>"}}, .thinking = {.budget = 5}};
  const ReplyRequest open = prepare(model_with("<think>\n"));
  EXPECT_EQ(open.parsing.reasoning, Reasoning::kOpen);
  EXPECT_EQ(open.generation.reasoning->budget, 5);
  EXPECT_THAT(open.generation.reasoning->opening, ElementsAre());

  const ReplyRequest quoted = prepare(model_with("{# </think> #}{{ messages[0].content }}"));
  EXPECT_EQ(quoted.parsing.reasoning, Reasoning::kIfOpened);
  EXPECT_EQ(tokenizer.decode(quoted.generation.reasoning->opening), "\n<think>");
  conversation.thinking.enabled = false;
  EXPECT_FALSE(prepare(model_with(kHermes)).generation.reasoning);
}

TEST_F(ChatModelTest, ThinkingBecomesVariablesUnlessTheRequestSetsThem) {
  constexpr std::string_view kSource =
      "{{ enable_thinking }} {{ thinking }} {{ reasoning_effort }}";
  conversation.thinking = {.enabled = true, .effort = "low"};
  EXPECT_EQ(text(kSource), "True True low");
  conversation.template_variables = R"({"thinking": false, "reasoning_effort": "high"})";
  EXPECT_EQ(text(kSource), "False False high");
}

TEST_F(ChatModelTest, NoChoiceOfToolsChangesThePromptAndOnlySomeNeedAGrammar) {
  const ChatModel model = model_with(kHermes);
  const std::vector<TokenId> expected = prompt(model);
  EXPECT_FALSE(format);
  conversation.tool_choice.mode = ToolChoice::Mode::kNone;
  const ReplyRequest none = prepare(model);
  EXPECT_EQ(none.generation.prompt, expected);
  EXPECT_THAT(none.generation.sampling.logit_bias,
              ElementsAre(Pair(*tokenizer.find_special("<tool_call>"), ::testing::Lt(-1e6))));
  EXPECT_FALSE(format);
  conversation.tool_choice.mode = ToolChoice::Mode::kRequired;
  EXPECT_EQ(prompt(model), expected);
  EXPECT_TRUE(format);
}

TEST_F(ChatModelTest, ATemplateForToolsIsUsedOnlyWithThem) {
  const ChatModel model = model_with("plain", {.tool_template = ChatTemplate("for tools", {})});
  EXPECT_EQ(tokenizer.decode(prompt(model)), "for tools");
  conversation.tools.clear();
  EXPECT_EQ(tokenizer.decode(prompt(model)), "plain");
}

TEST_F(ChatModelTest, ATemplateThatKnowsNoToolsGetsThemAsText) {
  conversation.messages = {{.content = "hi"}, calling({{"1", "f", "{}"}}), result("15C")};
  EXPECT_THAT(text(kNoTools), HasSubstr("[system]## Tools"));
  EXPECT_THAT(text(kNoTools), HasSubstr(conversation.tools[0].definition));
  const std::string call = "<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>";
  EXPECT_THAT(text(kNoTools),
              HasSubstr("[assistant]" + call + "[user]<tool_response>\n15C\n</tool_response>"));
  for (const ControlTokens controls : {ControlTokens::kRecognise, ControlTokens::kAsText}) {
    const TextRange plain{0, controls == ControlTokens::kAsText ? call.size() : 0};
    const auto tokens = tokenizer.encode(call, {&plain, 1});
    EXPECT_EQ(outline(joined(recite_parts(prepare(model_with(kNoTools)), tokenizer, tokens))),
              "f({})");
  }
}

TEST_F(ChatModelTest, ATemplateThatPrintsNoCallsGetsThemInItsOwnSyntax) {
  conversation.messages = {{.content = "<tool_call>[]"},
                           calling({{"1", "f", R"({"a": "<tool_call>"})"}, {"2", "f", ""}}),
                           result("15C")};
  conversation.messages[1].content = " Sí, <tool_call>.";
  const std::vector<TokenId> tokens = prompt(model_with(kNoCalls));
  const TokenId marker = *tokenizer.find_special("<tool_call>");
  ASSERT_EQ(std::ranges::count(tokens, marker), 1);
  EXPECT_EQ(tokenizer.decode({std::ranges::find(tokens, marker), tokens.end()}),
            R"(<tool_call>[{"name": "f", "arguments": {"a": "<tool_call>"}}, )"
            R"({"name": "f", "arguments": {}}]<|im_end|>)"
            "<|im_start|>tool:15C<|im_end|><|im_start|>assistant:");
}

TEST_F(ChatModelTest, ResultsAreAUsersTextIfTheTemplateWouldDropThem) {
  conversation.messages = {calling({{"1", "f", "{}"}}), result("15C")};
  EXPECT_THAT(text("{{ tools | tojson }}{% for m in messages if m.role != 'tool' %}"
                   "[{{ m.role }}]{{ m.content }}{% endfor %}"),
              HasSubstr("[user]<tool_response>\n15C\n</tool_response>"));
}

TEST_F(ChatModelTest, CallsThatAreSpelledOutReadBackInEverySyntax) {
  const ToolCall call{"1", "f", R"({"s": "a\n", "n": [1]})"};
  conversation.messages = {calling({call, call}), result("ok")};
  for (const char* evidence :
       {"", "<arg_key>", "</arg_key>\n<arg_value>", "｜DSML｜", "<｜tool▁call▁begin｜>",
        "'```' + '<｜tool▁call▁end｜>'", "<|tool_call_begin|>", "<parameter=", "<|tool_call|>",
        "<tool_call>", R"("parameters": )"}) {
    const ChatModel model = model_with(
        fmt::format("{{# {} #}}", evidence) +
        "{% for m in messages if m.role == 'assistant' %}{{ m.content }}<|im_end|>{% endfor %}");
    EXPECT_EQ(outline(joined(recite_parts(prepare(model), tokenizer, prompt(model)))),
              fmt::format("f({0}) f({0})", call.arguments))
        << evidence;
  }
}

TEST_F(ChatModelTest, AListThatIsStoppedAfterOneCallIsRememberedClosed) {
  conversation.tool_choice.parallel = false;
  const std::string start = R"(<tool_call>[{"arguments": {}, "name": "f)";
  for (const std::string last : {"\"}", "\"},", "\"}]"}) {
    tokenizer = markup_tokenizer(Markers::kTokens, {&last, 1});
    const ChatModel model = model_with(kNoCalls);
    std::vector<TokenId> reply = tokenizer.encode(start);
    reply.push_back(static_cast<TokenId>(tokenizer.size() - 1));
    conversation.messages.resize(1);
    const Message said = joined(recite_parts(prepare(model), tokenizer, reply)).to_message();
    conversation.messages.insert(conversation.messages.end(), {said, result("ok")});
    EXPECT_THAT(tokenizer.decode(prompt(model)), HasSubstr(start + "\"}]<|im_end|>")) << last;
  }
}

TEST_F(ChatModelTest, InstructionsSpellTheirMarkersAsTokensAndDescriptionsDoNot) {
  conversation.tools = {tool("f", R"({"description": "<｜tool▁sep｜>"})")};
  const auto tokens = prompt(model_with("{# <｜tool▁call▁begin｜> #}" + std::string(kNoTools)));
  EXPECT_EQ(std::ranges::count(tokens, *tokenizer.find_special("<｜tool▁sep｜>")), 1);
}

TEST_F(ChatModelTest, HistoryIsRecastForTheTemplate) {
  conversation.tools.clear();
  conversation.messages = {calling({{"x", "f", R"({"key":"a"})"}, {"y", "f", R"({"key":"b"})"}}),
                           result("B", "y"), result("A", "x")};
  EXPECT_EQ(
      text("{% for m in messages %}[{{ m.tool_calls[0].function.arguments.key if m.tool_calls }}"
           "{{ m.content }}]{% endfor %}"),
      "[a][A][b][B]");
  EXPECT_EQ(text("{# <|tool_call_begin|> #}{% for m in messages %}{% for c in m.tool_calls %}"
                 "{{ c.id }}={{ c.function.arguments.key }} {% endfor %}{{ m.tool_call_id }} {% "
                 "endfor %}"),
            "functions.f:0=a functions.f:1=b  functions.f:0 functions.f:1 ");
}

TEST_F(ChatModelTest, ALateSystemMessageStaysWhereItStands) {
  conversation = {.messages = {{.content = "hi"}, {.role = Role::kSystem, .content = "note"}}};
  const std::string others =
      "{% for m in messages if m.role != 'system' %}[{{ m.content }}]{% endfor %}";
  const std::string hoisting =
      "{% for m in messages if m.role == 'system' %}{{ m.content }}{% endfor %}" + others;
  EXPECT_EQ(text(kNoTools), "[user]hi[system]note");
  EXPECT_EQ(text(others), "[hi\n\nnote]");
  EXPECT_EQ(text(hoisting), "note[hi]");
  conversation.keep_system_in_place = true;
  EXPECT_EQ(text(hoisting), "[hi\n\nnote]");
  EXPECT_THAT(text(kNoTools), Not(HasSubstr("\n")));
}

}  // namespace
}  // namespace tacit::test
