// What tacit finds out about a template, and what it makes of that.

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "chat/chat_model.h"
#include "chat/markup.h"
#include "chat/template_check.h"
#include "chat/typescript_tools.h"
#include "support/errors.h"

namespace tacit::test {
namespace {

using ::testing::HasSubstr;

class TemplateUse : public ::testing::Test {
 protected:
  ChatModel model_with(std::string_view source) const {
    return {ChatTemplate(source, {}), tokenizer};
  }

  ReplyRequest prepare(std::string_view source) const {
    ReplyRequest request;
    std::optional<GrammarSpec> format;
    model_with(source).prepare(conversation, request, format);
    return request;
  }

  std::string text(std::string_view source) const {
    return tokenizer.decode(prepare(source).generation.prompt);
  }

  // The prompts for the efforts from none to max.
  std::string scale_of(std::string_view source) {
    std::string prompts;
    for (const std::string effort : {"none", "minimal", "low", "medium", "high", "xhigh", "max"}) {
      conversation.thinking = {.enabled = effort != "none", .effort = effort};
      prompts += text(source) + ' ';
    }
    return prompts;
  }

  Tokenizer tokenizer = markup_tokenizer(Markers::kTokens);
  Conversation conversation{.messages = {{.content = "hi"}}};
};

constexpr std::string_view kThreeEfforts =
    "{{ reasoning_effort if reasoning_effort in ['low', 'high'] else 'Max' }}";

TEST_F(TemplateUse, AnEffortBecomesTheNearestThatTheTemplateKnows) {
  EXPECT_EQ(scale_of("{{ 'off' if enable_thinking is false else "
                     "'High' if reasoning_effort == 'high' else 'Max' }}"),
            "off off High High High Max Max ");
  EXPECT_EQ(scale_of(kThreeEfforts), "low low low high high Max Max ");
  EXPECT_EQ(scale_of("{{ 'hard' if reasoning_effort == 'max' else 'usual' }}"),
            "usual usual usual usual usual hard hard ");
  EXPECT_EQ(scale_of("{{ reasoning_effort if reasoning_effort in ['low', 'xhigh'] "
                     "else raise_exception('unknown') }}"),
            "low low low low xhigh xhigh xhigh ");
  conversation.template_variables = R"({"reasoning_effort": "medium"})";
  EXPECT_EQ(text(kThreeEfforts), "high");
}

TEST_F(TemplateUse, ReasoningIsSwitchedOffThoughTheTemplateHasNoSwitch) {
  const std::string opening = std::string(kThreeEfforts) + "<think>";
  EXPECT_EQ(text(opening), "Max<think>");
  conversation.thinking.enabled = false;
  EXPECT_EQ(text(opening), "low<think></think>");
  EXPECT_EQ(prepare("{# <think> #}").generation.reasoning->budget, 0);
  conversation = {.messages = {{.content = "hi"}}, .template_variables = R"({"thinking": false})"};
  EXPECT_EQ(text(opening), "low<think></think>");
}

TEST_F(TemplateUse, APrefilledThoughtAppearsOnceInRealTags) {
  conversation.continue_final_message = true;
  const std::pair<Message, const char*> cases[] = {
      {{.content = "<think>4.</think>So"}, "<think>4.</think>So"},
      {{.content = "So", .reasoning = "4."}, "<think>4.</think>So"},
      {{.content = "\n<think>4.</think>", .reasoning = "4."}, "<think>4.</think>"},
      {{.content = "<think>It is"}, "<think>It is"}};
  for (const char* source : {"<think>", "<think></think>", "</think>", ""}) {
    for (const auto& [start, expected] : cases) {
      conversation.messages = {{.content = "hi"}, start};
      const ReplyRequest request = prepare(source);
      EXPECT_EQ(request.generation.prompt, tokenizer.encode(expected)) << source << expected;
      EXPECT_EQ(request.parsing.reasoning == ParserOptions::Reasoning::kOpen,
                start.content == "<think>It is");
    }
  }
  conversation.messages.back() = {.content = "4.</think>So"};
  EXPECT_EQ(prepare("<think>").generation.prompt, tokenizer.encode("<think>4.</think>So"));
}

TEST_F(TemplateUse, OnlyASentenceIsTakenForItsNoteOnMedia) {
  const ChatModel model = model_with(
      "{% for part in messages[0].content %}{% if part.type == 'text' %}{{ part.text }}"
      "{% elif part.type == 'image' %}You cannot see this image."
      "{% elif part.type == 'audio' %}Here is a sound: <|python_tag|>"
      "{% else %}{{ part }}{% endif %}{% endfor %}");
  EXPECT_EQ(model.media_note(Media::kImage), "You cannot see this image.");
  EXPECT_EQ(model.media_note(Media::kAudio), "[a recording was here, but you cannot see it]");
  EXPECT_EQ(model.media_note(Media::kFile), "[a file was here, but you cannot see it]");
  EXPECT_EQ(model_with("{{ messages }}").media_note(Media::kImage),
            "[an image was here, but you cannot see it]");
}

TEST_F(TemplateUse, AFailureOnCallsIsKnown) {
  EXPECT_THAT(model_with("{{ raise_exception('no calls') if messages[1] }}").call_failure(),
              HasSubstr("no calls"));
  EXPECT_EQ(model_with("{{ messages[0].content }}").call_failure(), "");
}

TEST_F(TemplateUse, ToolsComeAsTypescriptIfItAsksAndTheSchemaAllows) {
  constexpr std::string_view kSource = "{{ tools_ts_str or 'JSON' }}";
  conversation.tools = {tool("f", "{}")};
  EXPECT_EQ(text(kSource),
            "# Tools\n\n## functions\nnamespace functions {\ntype f = (_: {}) => any;\n}\n");
  conversation.tools.push_back(tool("g", R"({"properties": {"a": {"oneOf": []}}})"));
  EXPECT_EQ(text(kSource), "JSON");
}

TEST(TypescriptFunction, SpellsEveryKindOfSchema) {
  EXPECT_EQ(typescript_function(parse_json(R"({
    "name": "find", "description": "Finds.\n\nQuickly.", "parameters": {
      "type": "object", "required": ["path", "at"], "additionalProperties": false,
      "$defs": {"Place": {"type": "object", "description": "A place.",
                          "properties": {"x": {"type": ["integer", "null"]}}}},
      "properties": {
        "path": {"type": "string", "description": "Where.", "minLength": 1, "maxLength": 9},
        "all": {"type": "boolean", "default": false},
        "tags": {"type": "array", "items": {"type": "string", "description": "A tag."},
                 "default": ["a", "b"]},
        "mode": {"anyOf": [{"enum": ["fast", 1]}, {"type": "array"}]},
        "at": {"$ref": "#/$defs/Place"}}}})")),
            R"(// A place.
interface Place {
  x?: number | null
}
// Finds.

// Quickly.
type find = (_: {
  at: Place,
  // Where.
  // maxLength: 9, minLength: 1
  path: string,
  // Default: False
  all?: boolean,
  mode?: "fast" | 1 | Array<any>,
  // Default: ["a", "b"]
  tags?: Array<
    // A tag.
    string
  >,
  [k: string]: never
}) => any;)");
  EXPECT_EQ(typescript_function(
                parse_json(R"({"name": "f", "parameters": {"properties": {"a": {"$ref": "#"}}}})")),
            "interface parameters {\n  a?: parameters\n}\ntype f = (_: parameters) => any;");
}

TEST(CheckedTemplate, NamesWhatTheTextIsInstead) {
  const std::pair<std::string, const char*> cases[] = {
      {" \n", "empty"},
      {R"({"chat_template": "{{ messages[0].content }}"})", "JSON"},
      {R"({ "chat_template": "{{ messages[0].content }})", "JSON"},
      {R"("{{ messages[0].content }}")", "JSON"},
      {"<!-- x --><HTML>{{ messages[0].content }}", "web page"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS"},
      {"Entry not found", "does not print the user's message"},
      {"{{ messages[0].role }}", "does not print the user's message"}};
  for (const auto& test : cases) {
    EXPECT_THAT([&] { checked_template(test.first, {}); }, fails_with(test.second));
  }
  EXPECT_NO_THROW(checked_template("{{ messages[1].content.upper() }}", {}));
}

}  // namespace
}  // namespace tacit::test
