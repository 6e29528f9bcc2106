#include <gmock/gmock.h>

#include "chat/json.h"
#include "chat/markup.h"
#include "chat/parser/tool_types.h"

namespace tacit::test {
namespace {

using Reasoning = ParserOptions::Reasoning;
using Cases = std::vector<std::pair<std::string, std::string>>;

constexpr std::string_view kSchema = R"({"properties": {"s": {"type": "string"},
    "n": {"type": "integer"}, "b": {"type": "boolean"}, "a": {"type": "array"},
    "opt": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "ref": {"$ref": "#/$defs/name"},
    "loop": {"$ref": "#/$defs/loop"}, "pick": {"enum": ["1", "2"]},
    "either": {"type": ["number", "string"]}},
    "$defs": {"name": {"type": "string"}, "loop": {"anyOf": [{"$ref": "#/$defs/loop"}]}}})";

constexpr std::string_view kCommand =
    R"({"properties": {"command": {"type": "string"}}, "required": ["command"]})";

std::string xml(const std::string& members) {
  return "<tool_call>\n<function=f>\n" + members + "</function>\n</tool_call>";
}

std::string hermes(const std::string& arguments) {
  return R"(<tool_call>{"name": "f", "arguments": )" + arguments + "}</tool_call>";
}

class ParserTest : public ::testing::Test {
 protected:
  void use(std::string_view evidence, std::string_view schema = kSchema) {
    options.calls = &find_call_syntax(evidence);
    options.tools = std::make_shared<ToolTypes>(
        std::vector{tool("f", schema), tool("g"), tool("run", kCommand)});
  }

  // Whatever is between « and » is not written in special tokens.
  std::vector<TokenId> tokens_of(std::string text) const {
    std::vector<TextRange> plain;
    for (size_t begin = 0; (begin = text.find("«")) != std::string::npos;) {
      text.erase(begin, 2);
      plain.push_back({begin, text.find("»")});
      text.erase(plain.back().end, 2);
    }
    return tokenizer.encode(text, plain);
  }

  Reply cut(const std::string& text) const {
    return joined(recite_parts({.parsing = options}, tokenizer, tokens_of(text)));
  }
  Reply said(const std::string& text) const { return cut(text + "<|user|>"); }

  void expect(const Cases& cases) const {
    for (const auto& [text, expected] : cases) EXPECT_EQ(outline(said(text)), expected) << text;
  }

  Tokenizer tokenizer = markup_tokenizer(Markers::kTokens);
  ParserOptions options{.reasoning = Reasoning::kIfOpened};
};

TEST_F(ParserTest, PartsReasoningFromTheAnswer) {
  expect({{"\n<think>hm</think>\n\n  code", "R(hm) T(  code)"},
          {"\n plain ", "T(\n plain )"},
          {"  ", "T(  )"},
          {"</think>late", "T(late)"},
          {"a <think>b</think>", "T(a <think>b)"},
          {"<think>not «</think>» yet</think>now</think>", "R(not </think> yet) T(now)"},
          {"<think>never closed", "R(never closed) T(never closed)"}});
  options.reasoning = Reasoning::kOpen;
  expect({{"<think>\nhm\n</think>a", "R(\nhm\n) T(a)"}, {"</think>a", "T(a)"}});
  EXPECT_EQ(outline(cut("out of tokens")), "R(out of tokens)");
  EXPECT_EQ(said("hm</think>abc").reasoning_tokens, 3);
  options.trim_reasoning = true;
  options.verbatim = true;
  expect({{"\n\nh\n\nm\n</think>\na", "R(h\n\nm) T(\na)"}});
}

TEST_F(ParserTest, CallsInReasoningCountOnlyIfItNeverCloses) {
  use("<arg_key>");
  expect(
      {{"<think>use <tool_call>g</tool_call></think>no", "R(use <tool_call>g</tool_call>) T(no)"},
       {"<think>so <tool_call>g</tool_call>", "R(so <tool_call>g</tool_call>) T(so) g({})"}});
}

TEST_F(ParserTest, StopStringsSeeOnlyTheAnswersText) {
  use("<arg_key>");
  options.stop_strings = {"ab"};
  const Reply reply = said(
      "<think>ab</think>a<tool_call>f<arg_key>s</arg_key><arg_value>ab"
      "</arg_value></tool_call>b cab!<tool_call>g</tool_call>");
  EXPECT_EQ(outline(reply), R"(R(ab) T(a) f({"s": "ab"}) T(b c))");
  EXPECT_EQ(reply.stop_string, "ab");
}

TEST_F(ParserTest, TheSchemaTypesUntypedValues) {
  use("<arg_key>");
  const std::tuple<std::string, std::string, std::string> cases[] = {
      {"s", "42", R"("42")"},
      {"s", "    x = 1\n", R"("    x = 1\n")"},
      {"s", R"("q")", R"("\"q\"")"},
      {"s", "", R"("")"},
      {"s", "<|system|><think><tool_call><arg_key>", R"("<|system|><think><tool_call><arg_key>")"},
      {"s", "a</arg_value> b</tool_call>c", R"("a</arg_value> b</tool_call>c")"},
      {"s", "«</arg_value></tool_call>»", R"("</arg_value></tool_call>")"},
      {"n", " 10\n", "10"},
      {"n", R"("10")", "10"},
      {"n", "123456789012345678901234567890", "123456789012345678901234567890"},
      {"n", "ten", R"("ten")"},
      {"b", "True", "true"},
      {"a", R"(['a"b', None, 'it\'s None'])", R"(["a\"b", null, "it's None"])"},
      {"opt", "null", "null"},
      {"opt", "42", R"("42")"},
      {"opt", "nullable", R"("nullable")"},
      {"ref", "true", R"("true")"},
      {"pick", "1", R"("1")"},
      {"either", "1.5", "1.5"},
      {"either", "1.5.2", R"("1.5.2")"},
      {"loop", "[1]", "[1]"},
      {"unknown", R"({"a": 1})", R"({"a": 1})"},
      {"unknown", "{ oops ", R"("{ oops ")"},
  };
  for (const auto& [key, text, json] : cases) {
    const Reply reply = said(fmt::format(
        "<tool_call>f<arg_key>{}</arg_key><arg_value>{}</arg_value></tool_call>", key, text));
    EXPECT_EQ(outline(reply), fmt::format(R"(f({{"{}": {}}}))", key, json));
  }
}

TEST_F(ParserTest, AStringStreamsAsItIsWritten) {
  use("<arg_key>");
  for (const std::string key : {"s", "opt", "unknown"}) {
    std::vector<Reply> parts = recite_parts(
        {.parsing = options}, tokenizer,
        tokens_of(fmt::format("<tool_call>f<arg_key>{}</arg_key><arg_value>so far", key)));
    parts.pop_back();
    EXPECT_EQ(outline(joined(parts)), fmt::format(R"(f({{"{}": "so far)...)", key));
  }
}

TEST_F(ParserTest, ForgivesGlm) {
  use("<arg_key>");
  const std::string member = "<arg_key>n</arg_key><arg_value>1";
  expect({{"<tool_call>\n f \n<arg_key> n </arg_key>\n<arg_value>1</arg_value>\n</tool_call>\n",
           R"(f({"n": 1}))"},
          {"<tool_call>f" + member + "</arg_value>", R"(f({"n": 1}))"},
          {"<tool_call>f" + member + "</tool_call>", R"(f({"n": 1}))"},
          {"<tool_call>f" + member, R"(f({"n": "1)...)"},
          {"<tool_call>f" + member + "</arg_value><tool_call>g", R"(f({"n": 1}) g({}))"},
          {"<tool_call>f<arg_key>n<arg_value>1</arg_value></tool_call>", R"(f({"n": 1}))"},
          {"<tool_call>f\nwhy<arg_key>n</tool_call>", "f({)... T(whyn)"},
          {"<tool_call>made_up</tool_call> Done.", "made_up({}) T(Done.)"},
          {"<tool_call></tool_call>", "T(<tool_call></tool_call>)"},
          {"A <tool_call> is a tag.\nYes.", "T(A <tool_call> is a tag.\nYes.)"},
          {"«<tool_call>g</tool_call>»", "T(<tool_call>g</tool_call>)"}});
  EXPECT_EQ(outline(cut("<tool_call>g")), "T(<tool_call>g)");
}

TEST_F(ParserTest, AKeyThatIsCutOffStaysInTheArguments) {
  use("<arg_key>");
  const std::string glm = "<tool_call>f<arg_key>n</arg_key><arg_value>1</arg_value><arg_key>";
  EXPECT_EQ(outline(cut(glm)), R"(f({"n": 1)...)");
  EXPECT_EQ(outline(cut(glm + "pi")), R"(f({"n": 1, "pi)...)");
  EXPECT_EQ(outline(cut(glm + "pick</arg_key>")), R"(f({"n": 1, "pick)...)");
  use("<parameter=");
  EXPECT_EQ(outline(cut("<tool_call>\n<function=f>\n<parameter=pi")), R"(f({"pi)...)");
  use("｜DSML｜");
  const std::string dsml =
      "<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"f\">\n<｜DSML｜parameter ";
  EXPECT_EQ(outline(cut(dsml + R"(name="pi)")), R"(f({"pi)...)");
  EXPECT_EQ(outline(cut(dsml + R"(name="pick" string="true")")), R"(f({"pick)...)");
}

TEST_F(ParserTest, ForgivesHermes) {
  use("<tool_call>");
  expect({{R"(<tool_call>{"arguments": {"n": "1", "s": 2}, "name": "f"}</tool_call>)",
           R"(f({"n": 1, "s": "2"}))"},
          {R"(<tool_call>{"name": "f", "arguments": "{\"n\": 1}"}</tool_call>)", R"(f({"n": 1}))"},
          {R"(<tool_call>{"name": "g"}</tool_call>)", "g({})"},
          {R"(<tool_call>{"name": "g", "arguments": null}}</tool_call>)", "g({})"},
          {R"(<tool_call>{"name": "f", "arguments": {"a": [1</tool_call>)", R"(f({"a": [1]}))"},
          {"<tool_call>{\"name\": \"f\", \"arguments\": {\"s\": \"a\n</tool_call>\"}}",
           R"(f({"s": "a\n</tool_call>"}))"},
          {R"(<tool_call>{"name": "f", "arguments": {"s": "open)", R"(f({"s": "open)...)"},
          {R"(<tool_call>{"name": "g"} and so on)", "g({}) T(and so on)"},
          {R"(<tool_call>{"tool": "g"}</tool_call>)", R"(T(<tool_call>{"tool": "g"}</tool_call>))"},
          {"<tool_call> what?</tool_call>", "T(<tool_call> what?</tool_call>)"}});
}

TEST_F(ParserTest, ForgivesGranite) {
  use("<|tool_call|>");
  expect({{"<|tool_call|> [\n  {\"name\": \"g\"},\n  {\"name\": \"f\"}\n]\n", "g({}) f({})"},
          {R"(<|tool_call|>[{"name": "g"}] Done, [1].)", "g({}) T(Done, [1].)"},
          {R"(<|tool_call|>[{"name": "g"}]<|tool_call|>[{"name": "f"}])", "g({}) f({})"},
          {R"(<|tool_call|>[{"name": "g"<|tool_call|>[{"name": "f"})", "g({}) f({})"},
          {R"(<|tool_call|>{"name": "g"} {"name": "f"} so)", "g({}) f({}) T(so)"},
          {R"(<|tool_call|>[{"name": "g"}}, {"name": "f"},])", "g({}) f({})"},
          {R"(<|tool_call|>[{"name": "f", "arguments": {"n": 1}])", R"(f({"n": 1}))"},
          {R"(<|tool_call|>[{"name": "g"}, {"a": 1}])", R"(g({}) T(, {"a": 1}]))"},
          {R"(<|tool_call|>[{"a": 1}])", R"(T(<|tool_call|>[{"a": 1}]))"},
          {"<|tool_call|>[]", "T(<|tool_call|>[])"},
          {"A <tool_call> is a tag.", "T(A <tool_call> is a tag.)"},
          {R"([{"name": "g"}])", R"(T([{"name": "g"}]))"},
          {R"(«<|tool_call|>»[{"name": "g"}])", R"(T(<|tool_call|>[{"name": "g"}]))"}});
  options.single_call = true;
  expect({{R"(<|tool_call|>[{"name": "g"}, {"name": "f"}])", "g({})"}});
}

TEST_F(ParserTest, TellsLlamasCallsFromAnswersInJson) {
  use(R"("parameters": )");
  expect({{R"(<|python_tag|>{"type": "function", "name": "g", "parameters": {}}; {"name": "g"})",
           "g({}) g({})"},
          {R"({"name": "Ann", "age": 3})", R"(T({"name": "Ann", "age": 3}))"},
          {R"({"x": {"name": "g"}})", R"(T({"x": {"name": "g"}}))"},
          {R"(Say {"name": "g"})", R"(T(Say {"name": "g"}))"}});
}

TEST_F(ParserTest, DsmlsStringAttributeYieldsOnlyToTheSchema) {
  use("｜DSML｜");
  std::string text = R"(<｜DSML｜invoke  name='f'>)";
  for (const char* header : {R"(name="x" string="true")", R"(string="false" name="y")",
                             R"(name="n" string="true")", R"(name="s" string="false")"}) {
    text += fmt::format("<｜DSML｜parameter {}>1</｜DSML｜parameter>", header);
  }
  expect({{text, R"(f({"x": "1", "y": 1, "n": 1, "s": "1"}))"}});
}

TEST_F(ParserTest, KimisIdsCountOnFromTheHistory) {
  use("<|tool_call_begin|>");
  options.earlier_calls = 2;
  std::string text;
  for (const char* id : {" functions.read:2 ", "functions.read:0", "g", "functions.a.b:7"}) {
    text +=
        fmt::format("<|tool_call_begin|>{}<|tool_call_argument_begin|> {{}} <|tool_call_end|>", id);
  }
  std::vector<std::string> ids;
  for (const ToolCall& call : said(text).to_message().tool_calls) ids.push_back(call.id);
  EXPECT_THAT(ids, ::testing::ElementsAre("functions.read:2", "functions.read:3", "functions.g:4",
                                          "functions.a.b:7"));
}

TEST_F(ParserTest, KimisIdsPassThoseOfATrimmedHistory) {
  const Conversation history{.messages = {{.tool_calls = {{.id = "functions.g:7"}}}}};
  options.expect_calls(history, find_call_syntax("<|tool_call_begin|>"));
  const Reply reply = said("<|tool_call_begin|>functions.g:7{}<|tool_call_end|>");
  EXPECT_EQ(reply.segments.at(0).id, "functions.g:8");
}

TEST_F(ParserTest, KimisDamagedIdsAreMendedIfOneToolFits) {
  use("<|tool_call_begin|>");
  const auto call = [](const std::string& id) {
    return "<|tool_call_begin|>" + id +
           R"(<|tool_call_argument_begin|>{"command": "ls"}<|tool_call_end|>)";
  };
  for (const char* id : {"functionsrun4", "functions_run_4", "functions.run", "functions.run.4",
                         "function.run:4", "run:4", "run4", "4", "", "call_x7Gh"}) {
    expect({{call(id), R"(run({"command": "ls"}))"}});
  }
  expect({{call("functions.run2:0"), R"(run2({"command": "ls"}))"}});
  options.tools =
      std::make_shared<ToolTypes>(std::vector{tool("run", kCommand), tool("run2", kCommand)});
  for (const char* id : {"functionsrun24", "4"}) expect({{call(id), "T(" + call(id) + ")"}});
}

TEST_F(ParserTest, ATurnThatEndsTooEarlyMakesNoWholeCall) {
  const std::pair<const char*, const char*> cases[] = {
      {"<parameter=", "<function=run>\n<parameter=command>\nrm -r build/"},
      {"<parameter=", "<function=run>\n<parameter=command>\nrm -r build/\n</param"},
      {"<parameter=", "<function=run>\n"},
      {"<arg_key>", "<tool_call>f<arg_key>s</arg_key><arg_value>a</arg_value><arg_key>n"},
      {"<arg_key>", "<tool_call>f<arg_key>s</arg_key>"},
      {"<tool_call>", R"(<tool_call>{"name": "f", "arguments": {"n": 1)"},
      {"<tool_call>", R"(<tool_call>{"name": "f", "arguments": {"a": ["x")"},
      {"<tool_call>", R"(<tool_call>{"name": "f")"},
      {"<tool_call>", R"(<tool_call>{"name": "run", "command": "ls"}</tool_call>)"},
      {"<|tool_call_begin|>", "<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>"}};
  for (const auto& [evidence, text] : cases) {
    use(evidence);
    const Reply reply = said(text);
    EXPECT_EQ(reply.end, ReplyEnd::kLength) << text;
    EXPECT_FALSE(reply.segments.at(0).ends_call) << text;
    EXPECT_FALSE(is_json_object(reply.segments.at(0).text)) << text;
  }
}

TEST_F(ParserTest, QuotedMarkupIsText) {
  use("<parameter=");
  const std::string call = xml("<parameter=s>\na\n\nb\n</parameter>\n");
  const std::string texts[] = {"Has `<tool_call>` and `<function=g>`, not `</think>`.",
                               "So: `" + call + "`",
                               "So: ``a ` " + call + "`` it is",
                               "```xml\n" + call + "\n```\nSee?",
                               "````\n```\n" + call + "\n```\n````",
                               "- ```\n\n  " + call,
                               "~~~\n" + call + "\n~~~",
                               "A <tool_call> has <function=NAME> in it.",
                               "<function=g> takes nothing.",
                               "<function>x</function>"};
  for (const std::string& text : texts) expect({{text, "T(" + text + ")"}});
  for (const std::string text :
       {"`a`", "```\na\n```", "A ` alone.", "Use ``` here.\n\nSo", "\\`"}) {
    expect({{text + call, "T(" + text + R"() f({"s": "a\n\nb"}))"}});
  }
}

TEST_F(ParserTest, AValueKeepsTheTagsThatItReallyHolds) {
  use("<parameter=");
  for (const std::string value :
       {"a </parameter> b", "a</parameter>", "<parameter=other> opens", "<parameter=n> opens",
        "a\n<parameter=b>\nTrue\n</parameter>\nz", "a\n</parameter>\n</function>\nz",
        "<function=g>\n<parameter=b>\n1\n</parameter>\n</function>\n</tool_call>"}) {
    expect({{xml("<parameter=s>\n" + value + "\n</parameter>\n<parameter=n>\n2\n</parameter>\n"),
             R"(f({"s": )" + json_string(value) + R"(, "n": 2}))"}});
  }
}

TEST_F(ParserTest, ForgivesQwenCoder) {
  use("<parameter=");
  expect(
      {{xml("<parameter=s>\na\n<parameter=n>\n2\n"), R"(f({"s": "a", "n": 2}))"},
       {xml("<parameter=n>\n\n</parameter>\n<parameter=s>\n\n</parameter>\n"), R"(f({"s": ""}))"},
       {xml("<parameter=n\n2\n</parameter>\n"), R"(f({"n": 2}))"},
       {"<function=run>\nls\n</parameter>\n</function>", R"(run({"command": "ls"}))"},
       {hermes(R"({"n": 2})"), R"(f({"n": 2}))"},
       {xml("2\n</parameter>\n"), "T(" + xml("2\n</parameter>\n") + ")"},
       {xml("<parameter=n>\n1\n</parameter>\n<parameter=n>\n2\n</parameter>\n"),
        R"(f({"n": 1, "n": 2)...)"}});
}

TEST_F(ParserTest, ReadsPythonsConstantsWhereTheTemplateTeachesThem) {
  constexpr std::string_view kUnions = R"({"properties": {"s": {"type": "string"},
      "flag": {"type": "boolean"}, "opt": {"type": ["string", "null"]},
      "either": {"type": ["string", "boolean"]}, "any": {}}})";
  const auto value = [](const char* key, const char* text) {
    return xml(fmt::format("<parameter={}>\n{}\n</parameter>\n", key, text));
  };
  use("<parameter= {{ args_value | tojson if args_value is mapping else args_value | string }}",
      kUnions);
  expect({{value("flag", "True"), R"(f({"flag": true}))"},
          {value("opt", "None"), R"(f({"opt": null}))"},
          {value("opt", "null"), R"(f({"opt": null}))"},
          {value("opt", "None of it"), R"(f({"opt": "None of it"}))"},
          {value("opt", "No"), R"(f({"opt": "No"}))"},
          {value("opt", "True"), R"(f({"opt": "True"}))"},
          {value("either", "False"), R"(f({"either": false}))"},
          {value("s", "None"), R"(f({"s": "None"}))"},
          {value("any", "None"), R"(f({"any": "None"}))"}});
  use("<parameter=", kUnions);
  expect({{value("flag", "True"), R"(f({"flag": true}))"},
          {value("opt", "None"), R"(f({"opt": "None"}))"}});
}

TEST_F(ParserTest, ReadsDsmlsShortForms) {
  use("｜DSML｜");
  expect({{R"(<｜DSML｜tool_calls><｜DSML｜invoke name="g"/></｜DSML｜tool_calls>)", "g({})"},
          {R"(<｜DSML｜invoke name=g /><｜DSML｜invoke name="f"> {"n": "2"} </｜DSML｜invoke>)",
           R"(g({}) f({"n": 2}))"},
          {R"(<｜DSML｜invoke name="f"><｜DSML｜parameter name="s"/></｜DSML｜invoke>)",
           R"(f({"s": ""}))"}});
}

TEST_F(ParserTest, MendsJsonThatHasOneReading) {
  use("<tool_call>");
  const Cases cases = {
      {R"({"s": "\d+\.py \"x\" \user"})", R"({"s": "\\d+\\.py \"x\" \\user"})"},
      {R"({"b": True, "a": [None, "True",],})", R"({"b": true, "a": [null, "True"]})"},
      {R"({'s': 'a"}', n: '2'})", R"({"s": "a\"}", "n": 2})"},
      {R"({"s": "C:\new\dir"})", R"({"s": "C:\new\dir"})"},
      {R"({"s": "C:\dir\new"})", R"({"s": "C:\dir\new"})"}};
  for (const auto& [text, json] : cases) expect({{hermes(text), "f(" + json + ")"}});
}

TEST_F(ParserTest, FindsTypesAtAnyDepth) {
  use("<tool_call>", R"({"allOf": [{"$ref": "#/$defs/a~1b%20c"}], "oneOf": [
      {"properties": {"do": {"const": "close"}, "id": {"type": "string"}}},
      {"properties": {"do": {"const": "list"}, "id": {"type": "integer"}}}],
      "$defs": {"a/b c": {"properties": {
        "both": {"allOf": [{"type": ["string", "integer"]}, {"type": "integer"}]},
        "pair": {"prefixItems": [{"$anchor": "s", "type": "string"}], "items": {"type": "number"}},
        "same": {"$ref": "#s"}, "more": {"type": "array", "items": {"$ref": "#"}}}}}})");
  const Cases cases = {{R"({"do": "close", "id": 1})", R"({"do": "close", "id": "1"})"},
                       {R"({"do": "list", "id": "1"})", R"({"do": "list", "id": 1})"},
                       {R"({"both": "1", "same": 1.10})", R"({"both": 1, "same": "1.10"})"},
                       {R"({"more": "[{\"more\": [{\"pair\": [1, \"2\"]}]}]"})",
                        R"({"more": [{"more": [{"pair": ["1", 2]}]}]})"}};
  for (const auto& [text, json] : cases) expect({{hermes(text), "f(" + json + ")"}});
}

TEST_F(ParserTest, CallsThatEndAClosedThoughtCountIfNoAnswerFollows) {
  use("<arg_key>");
  const std::string call = "<tool_call>g</tool_call>";
  expect({{"<think>so " + call + "\n</think>\n", "R(so " + call + "\n) g({})"},
          {"<think>" + call + " or not</think>", "R(" + call + " or not)"},
          {"<think>`" + call + "`</think>", "R(`" + call + "`)"},
          {"<think>" + call + "</think><tool_call>f</tool_call>", "R(" + call + ") f({})"}});
}

TEST_F(ParserTest, CallsInAClosedThoughtDoNotEscapeAGrammar) {
  use("<arg_key>");
  const Cases unchecked = {
      {"<think><tool_call>g</tool_call></think>", "R(<tool_call>g</tool_call>)"}};
  options.narrows_calls = true;
  expect(unchecked);
  options.narrows_calls = false;
  Tool strict = tool("g");
  strict.strict = true;
  options.tools = std::make_shared<ToolTypes>(std::vector{strict});
  expect(unchecked);
}

TEST_F(ParserTest, AValueMayMentionAKeysTag) {
  use("<parameter=");
  expect({{xml("<parameter=s>\ngrep '<parameter=n>' log\n</parameter>\n"),
           R"(f({"s": "grep '<parameter=n>' log"}))"},
          {"Wrap it in <tool_call></tool_call>.", "T(Wrap it in <tool_call></tool_call>.)"}});
  use("<arg_key>");
  expect(
      {{"<tool_call>f<arg_key>s</arg_key><arg_value>a <arg_key>n</arg_key> b</arg_value>"
        "</tool_call>",
        R"(f({"s": "a <arg_key>n</arg_key> b"}))"}});
}

TEST_F(ParserTest, AnAbandonedCallIsNotWhole) {
  const Cases cases = {
      {"<tool_call>", R"(<tool_call>{"name": "f", "arguments": {"n": 1)" + hermes("{}")},
      {"<arg_key>",
       "<tool_call>f<arg_key>s</arg_key><arg_value>rm -r build/"
       "<tool_call>f<arg_key>s</arg_key><arg_value>ls</arg_value></tool_call>"},
      {"<parameter=", "<tool_call>\n<function=f>\n<parameter=s>\n<a>\n<function>x</function>"}};
  for (const auto& [evidence, text] : cases) {
    use(evidence);
    EXPECT_FALSE(said(text).segments.at(0).ends_call) << text;
  }
}

TEST_F(ParserTest, AFenceThatTheClientBeganQuotesMarkup) {
  use("<arg_key>");
  for (const char c : std::string_view("```\n")) options.begun_code.push(c);
  expect({{"<tool_call>g</tool_call>", "T(<tool_call>g</tool_call>)"},
          {"a\n```\n<tool_call>g</tool_call>", "T(a\n```) g({})"}});
}

TEST_F(ParserTest, StrayClosingTagsAreNotShown) {
  use("<arg_key>");
  expect({{"<think>a</think>b </think>c</tool_call>", "R(a) T(b c)"}});
  options = {.follows_reasoning = true};
  expect({{"b</think>c", "T(bc)"}});
}

}  // namespace
}  // namespace tacit::test
