#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "grammar/walks.h"
#include "support/errors.h"

namespace tacit::test {
namespace {

using G = GrammarSpec;
using Json = nlohmann::ordered_json;
using Texts = std::vector<std::string>;

void expect_values(std::string_view schema, const Texts& allowed, const Texts& forbidden) {
  SCOPED_TRACE(schema);
  expect_language(G::json_schema(Json::parse(schema)), allowed, forbidden);
}

auto compiling_schema(const Json& schema) {
  return [spec = G::json_schema(schema)] { compile(spec); };
}

TEST(Schema, AnyObjectIsJsonInAnyUsualLayout) {
  const Json value = Json::parse(R"({"a": [1, -2.5e-7, {"": null}, []], "é\n": "\u0001😀/\\"})");
  expect_language(G::json_object(),
                  {"{}", "{ }", value.dump(), value.dump(4), value.dump(1, '\t', /*ascii=*/true),
                   R"({"a": "\/"})"},
                  {"[]", "{", " {}", "{} ", "{\n\n}", R"({"a":1,})", R"({"a":01})", R"({"a":1.})",
                   R"({"a":1e999})", "{\"a\":\"\n\"}", R"({"a":"\x"})", R"({"a":"\ud83d"})",
                   R"({"a":"\ude00"})", "{\"a\":\"\xFF\"}", R"({"a":"<think>"})"});
}

TEST(Schema, WritesWhatTheAuthorExpects) {
  expect_values(R"({"properties": {"b": {}, "a": {}}})", {"{}", R"({"b":1,"a":2})", R"({"a":2})"},
                {R"({"a":2,"b":1})", R"({"c":1})", "5"});
  expect_values(R"({"type": "object", "required": ["n"]})", {R"({"n":1})"},
                {"{}", R"({"n":1,"m":2})"});
  expect_values(R"({"required": ["n"], "additionalProperties": true})", {R"({"n":1,"m":2})"},
                {R"({"n":1,"n":2})", R"({"n":1,"\u006e":2})"});
  expect_values(R"({"anyOf": [{}, {"type": "null"}]})", {"null", "[1]"}, {});
  expect_values(R"({"type": "integer", "x-note": 1, "default": 2})", {"0", "-18446744073709551615"},
                {"1.0", "-0", "1e2", "100000000000000000000"});
}

TEST(Schema, CountsCharactersRatherThanBytes) {
  expect_values(R"({"type": "string", "minLength": 2, "maxLength": 3})",
                {R"("日本")", R"("\n\"\\")", R"("\ud83d\ude00ab")"},
                {R"("😀")", R"("\ud83d\ude00")", R"("abca")"});
  expect_values(R"({"type": "string", "pattern": "^a*bbb$", "maxLength": 2000000000})",
                {R"("aabbb")"}, {R"("aabb")"});
  expect_values(R"({"type": "array", "minItems": 2, "maxItems": 1e30})", {"[1,2,3]"}, {"[1]"});
}

TEST(Schema, ComparesNumbersExactly) {
  expect_values(R"({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1})",
                {"0.5", "0.0000001", "0.999999999999999"},
                {"0", "0.0", "1", "1.0", "-0.5", "0.99999999999999999999"});
  expect_values(R"({"type": "integer", "minimum": -9007199254740993, "maximum": 1e308})",
                {"-9007199254740993"}, {"-9007199254740994"});
  expect_values(R"({"minimum": 1, "exclusiveMinimum": true})", {"1.5"}, {"1"});
  expect_values(R"({"type": "number", "multipleOf": 0.01})", {"19.99", "-3", "0.10"}, {"0.001"});
  expect_values(R"({"type": "integer", "multipleOf": 3600})", {"7200"}, {"7201"});
  expect_values(R"({"enum": [3.141592653589793, 1.0, 1e-7]})",
                {"3.141592653589793", "1", "0.0000001"}, {"3.14", "1.00"});
  expect_values(R"({"type": "integer", "format": "int8"})", {"-128", "127"}, {"-129", "128"});
}

TEST(Schema, EnforcesFormats) {
  const struct {
    const char* format;
    Texts allowed;
    Texts forbidden;
  } cases[] = {
      {"date",
       {"2024-02-29", "2000-02-29"},
       {"2023-02-29", "1900-02-29", "2024-04-31", "0000-01-01"}},
      {"time", {"23:59:59.5+01:00"}, {"24:00:00Z", "12:00:00"}},
      {"date-time", {"2024-12-31T00:00:00Z"}, {"2024-12-31"}},
      {"duration", {"P1Y2M3DT4H", "PT5S", "P2W"}, {"P", "PT", "P1H"}},
      {"email", {"a.b+c@mail.example.org"}, {"a..b@example.org", "a@b"}},
      {"hostname", {"a-1.example"}, {"-a.example", "a..b"}},
      {"ipv4", {"192.0.2.255"}, {"192.0.2.256", "01.0.2.1"}},
      {"ipv6", {"::", "2001:db8::1", "1:2:3:4:5:6:7:8"}, {"1::2::3", "1:2:3:4:5:6:7"}},
      {"uuid", {"123e4567-e89b-12d3-a456-426614174000"}, {"123e4567"}},
      {"uri", {"https://example.org:80/a?b=%20#c", "urn:a:b", "file:///a"}, {"/a", "a:b c"}},
      {"uri-reference", {"../a#b", ""}, {"a b"}},
      {"password", {"a b"}, {}},
      {"uri-template", {"/{a} b"}, {}}};
  for (auto [format, allowed, forbidden] : cases) {
    for (Texts* texts : {&allowed, &forbidden}) {
      for (std::string& text : *texts) text = Json(text).dump();
    }
    expect_language(G::json_schema({{"type", "string"}, {"format", format}}), allowed, forbidden);
  }
}

TEST(Schema, FollowsReferences) {
  expect_values(
      R"({"$ref": "#/$defs/a~1b%20c", "maximum": 5, "$defs": {"a/b c": {"enum": [1, 9]}}})", {"1"},
      {"9"});
  expect_values(R"({"type": "array", "items": {"$id": "inner", "$ref": "#/$defs/x",
                    "$defs": {"x": {"const": 1}}}, "$defs": {"x": {"const": 2}}})",
                {"[1]"}, {"[2]"});
  expect_values(R"({"oneOf": [
      {"properties": {"next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}, "op": {"const": "a"}},
       "type": "object", "required": ["next", "op"]},
      {"properties": {"next": {"$ref": "#"}, "op": {"const": "b"}},
       "type": "object", "required": ["next", "op"]}]})",
                {R"({"next":{"next":null,"op":"a"},"op":"b"})"}, {R"({"next":null,"op":"b"})"});
}

TEST(Schema, FollowsAnchorsAndIds) {
  expect_values(R"({"prefixItems": [{"$ref": "#a"}, {"$ref": "#b"}, {"$ref": "c.json#/$defs/d"}],
                    "$defs": {"a": {"$anchor": "a", "const": 1}, "b": {"id": "#b", "const": 2},
                              "c": {"$id": "c.json", "$defs": {"d": {"const": 3}}}}})",
                {"[1,2,3]"}, {"[2]", "[1,1]", "[1,2,2]"});
}

TEST(Schema, HoldsWhatNoOtherKeywordHasEvaluated) {
  expect_values(R"({"allOf": [{"properties": {"a": {}}}, {"patternProperties": {"^x": {}}}],
                    "unevaluatedProperties": {"const": 1}})",
                {R"({"a":2,"xy":2,"b":1})"}, {R"({"b":2})"});
  expect_values(R"({"allOf": [{"prefixItems": [{}]}], "unevaluatedItems": false})", {"[5]"},
                {"[5,5]"});
}

TEST(Schema, ArraysOfDifferentItemsAreToldApartByTheFirst) {
  expect_values(R"({"oneOf": [{"type": "array", "items": {"type": "number"}},
                              {"type": "array", "items": {"type": "string"}}]})",
                {"[1, 2]", R"(["a"])"}, {"[]", R"([1, "a"])"});
}

TEST(Schema, APointerThatItsOwnResourceLacksStartsAtTheRoot) {
  expect_values(R"({"type": "array", "items": {"$id": "item", "$ref": "#/$defs/n"},
                    "$defs": {"n": {"type": "integer"}}})",
                {"[1]"}, {R"(["a"])"});
}

TEST(Schema, AnArrayContainsWhatItMust) {
  expect_values(R"({"type": "array", "items": {"type": "integer"}, "contains": {"minimum": 5}})",
                {"[5]", "[7, 1]"}, {"[]", "[1, 2]", R"([5, "a"])"});
}

TEST(UniqueItems, EqualValuesAreNotRepeatedHoweverTheyAreSpelled) {
  expect_values(R"({"type": "array", "uniqueItems": true})",
                {R"(["a", "ab", "", "a\"", 1, 10, "1", [1, 1], {"a": "]"}, {"a": 2}])"},
                {R"(["a", "b", "a"])", R"(["",""])", R"(["a","\u0061"])", "[1, 2, 1]", "[1,1.0 ]",
                 "[true,true]", "[[1], [ 1 ]]", R"([{"a":1,"b":2},{"b":2,"a":1}])"});
  expect_values(R"({"type": "array", "items": {"type": "array", "uniqueItems": true}})",
                {"[[1,2],[1,2]]"}, {"[[1,2],[1,1]]"});
}

TEST(UniqueItems, MoreThanThereAreCannotBeSatisfied) {
  const std::pair<const char*, int> cases[] = {
      {R"({"enum": ["a", "b", 1, 1.5, [1]]})", 5},
      {R"({"type": ["boolean", "null"]})", 3},
      {R"({"type": "string", "pattern": "^[ab]{2}$"})", 4},
      {R"({"type": "number", "minimum": -1, "maximum": 1, "multipleOf": 0.5})", 5}};
  for (const auto& [items, count] : cases) {
    Json schema = {{"type", "array"}, {"uniqueItems", true}, {"items", Json::parse(items)}};
    schema["minItems"] = count;
    EXPECT_NO_THROW(compiling_schema(schema)()) << items;
    schema["minItems"] = count + 1;
    EXPECT_THAT(compiling_schema(schema), fails_with("nothing can satisfy")) << items;
  }
}

TEST(UniqueItems, AReplyIsNeverLedToWhereItMustRepeat) {
  std::mt19937 random(1);
  for (
      const char* items :
      {R"({"enum": ["a", "ab", "abc", 1, 10, null]})",
       R"({"type": "string", "pattern": "^[ab]{2}$"})",
       R"({"type": "integer", "minimum": 8, "maximum": 11})",
       R"({"type": "number", "minimum": 0, "maximum": 1, "multipleOf": 0.5})",
       R"({"type": "array", "uniqueItems": true, "items": {"enum": ["a", "b"]}})",
       R"({"type": "array", "uniqueItems": true, "items": {"type": "boolean"}})",
       R"({"properties": {"a": {"enum": [1, 2]}, "b": {"type": "boolean"}}, "required": ["a"]})"}) {
    const auto grammar = compile(G::json_schema({{"type", "array"},
                                                 {"uniqueItems", true},
                                                 {"minItems", 3},
                                                 {"items", Json::parse(items)}}));
    int replies = 0;
    for (int walk = 0; walk < 20; ++walk) {
      const std::optional<std::string> reply = random_reply(grammar, random);
      if (!reply) continue;
      ++replies;
      const Json list = Json::parse(*reply);
      for (const Json& item : list)
        EXPECT_EQ(std::count(list.begin(), list.end(), item), 1) << *reply;
    }
    EXPECT_GT(replies, 10) << items;
  }
}

TEST(Arguments, ComeInAnyOrderAndOnlyOnce) {
  const Json schema = Json::parse(R"({"required": ["b"], "maxProperties": 3, "properties":
      {"a": {}, "b": {}, "c": {"required": ["x", "y"]}, "d": {}, "e": false}})");
  expect_language(G::json_schema(schema, G::Purpose::kStrictArguments),
                  {R"({"b":1})", R"({"c": {"y":1, "x":2}, "a":1, "b":2})"},
                  {"{}", R"({"a":1})", R"({"b":1,"a":1,"b":1})", R"({"b":1,"c":{"y":1}})",
                   R"({"d":1,"b":1,"a":1,"c":1})", R"({"b":1,"e":1})"});
}

TEST(Arguments, AnyOrderHasNoLimitOnTheirNumber) {
  Json schema;
  Json value;
  for (int index = 0; index < 80; ++index) {
    schema["required"].push_back(std::to_string(index));
    value[std::to_string(79 - index)] = index;
  }
  const std::string all = value.dump();
  value.erase("40");
  expect_language(G::json_schema(schema, G::Purpose::kStrictArguments), {all}, {value.dump()});
}

TEST(Arguments, LooseOnesLoseOnlyTheKeywordThatCannotBeEnforced) {
  const Json schema = Json::parse(R"({"required": ["a"], "properties": {
      "a": {"enum": ["yes", "no"], "required": true},
      "b": {"type": "array", "contains": {"const": 1}, "maxContains": 1, "maxItems": 1},
      "c": {"type": "string", "pattern": "(a)\\1", "maxLength": 2},
      "d": {"$ref": "other.json", "type": "integer"},
      "e": {"type": "string", "not": {"pattern": "\\bx"}},
      "f": {"type": "string", "pattern": "^.*a.{40}$"},
      "g": 1}})");
  expect_language(G::json_schema(schema, G::Purpose::kLooseArguments),
                  {R"({"a":"no","b":[1],"c":"aa","d":1,"e":"y","f":"","g":null})"},
                  {"{}", R"({"a":"x"})", R"({"a":"no","b":[1,1]})", R"({"a":"no","c":"aaa"})",
                   R"({"a":"no","d":""})", R"({"a":"no","e":1})", R"({"a":"no","f":1})"});
}

TEST(Schema, CountsWordsAndCharactersTogether) {
  std::string story;
  for (int word = 0; word < 50; ++word) story += "abcabc ";
  expect_values(R"({"type": "string", "pattern": "^(\\S+\\s*){1,50}$", "maxLength": 400})",
                {Json(story).dump()}, {Json(story + "a").dump()});
}

TEST(Schema, StaysSmallWhenAlternativesShareAPrefixAtEveryLevel) {
  std::string text = "0";
  for (int depth = 0; depth < 200; ++depth) text = fmt::format("[{},{}]", text, 1 + depth % 2);
  expect_values(R"({"anyOf": [{"const": 0}, {"prefixItems": [{"$ref": "#"}, {"const": 1}]},
                              {"prefixItems": [{"$ref": "#"}, {"const": 2}]}]})",
                {text}, {"[[0,3],1]"});
}

TEST(Schema, RefusesByNameAndPlace) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"properties": {"tags": {"contains": {}, "maxContains": 1}}})",
       "#/properties/tags/maxContains: this keyword cannot be enforced"},
      {R"({"not": {"uniqueItems": true}})", "some items are equal"},
      {R"({"$dynamicRef": "#a"})", "#/$dynamicRef"},
      {R"({"$ref": "other.json#/a"})", "#/$ref: 'other.json#/a' cannot be followed"},
      {R"({"$ref": "#/$defs/a"})", "'#/$defs/a' is not in the schema"},
      {R"({"anyOf": [{"$ref": "#"}]})", "refers to itself"},
      {R"({"items": {"pattern": "(a)\\1"}})", "#/items/pattern: a backreference"},
      {R"({"multipleOf": 0.123456})", "#/multipleOf"},
      {R"({"multipleOf": 0})", "#/multipleOf: it must be above 0"},
      {R"({"type": "object", "minProperties": 2})", "minProperties"},
      {R"({"oneOf": [{"additionalProperties": {"const": 1}}, {}]})", "#/oneOf: it cannot"},
      {R"({"type": "text"})", "#/type: 'text' is not a type"},
      {R"({"minLength": -1})", "#/minLength: it must be a whole number"},
      {R"({"required": "a"})", "#/required: it must be an array"},
      {R"({"properties": {"a": 1}})", "#/properties/a: it must be an object or a boolean"},
      {R"({"type": "integer", "minimum": 0.1, "maximum": 0.9})", "nothing can satisfy"},
      {R"({"type": "array", "items": {"$ref": "#"}, "minItems": 1})", "nothing can satisfy"},
      {R"({"type": "string", "minLength": 1000000000})", "too large"}};
  for (const auto& [schema, cause] : cases) {
    EXPECT_THAT(compiling_schema(Json::parse(schema)), fails_with(cause)) << schema;
  }
}

TEST(Schema, BoundsWhatReferencesCanMultiply) {
  const auto chain = [](int length, const char* keyword) {
    Json schema{{"$ref", "#/$defs/0"}};
    for (int index = 0; index < length; ++index) {
      const Json next{{"$ref", fmt::format("#/$defs/{}", index + 1)}};
      schema["$defs"][std::to_string(index)][keyword] = Json::array({next, next});
    }
    schema["$defs"][std::to_string(length)] = {{"type", "null"}};
    return schema;
  };
  EXPECT_THAT(compiling_schema(chain(60, "anyOf")), fails_with("too large"));
  EXPECT_THAT(compiling_schema(chain(500, "allOf")), fails_with("nested"));
}

constexpr const char* kParameters = R"({"type": "object", "required": ["text"], "properties": {
    "text": {"type": "string"}, "count": {"type": "integer", "maximum": 9},
    "mode": {"enum": ["a\"b", null]}, "list": {"type": "array", "items": {"type": "string"}}}})";

TEST(TaggedMembers, StringsAreRawAndOtherValuesAreJson) {
  const G::Tags tags{"<arg_key>", "</arg_key><arg_value>", "</arg_key><arg_value>", "</arg_value>"};
  const auto pair = [](std::string_view key, std::string_view value) {
    return fmt::format("<arg_key>{}</arg_key><arg_value>{}</arg_value>", key, value);
  };
  const std::string text = pair("text", "    x = \"1\"\n");
  expect_language(
      G::tagged_members(Json::parse(kParameters), tags),
      {text, pair("count", "9") + text, text + pair("count", "9") + pair("mode", "a\"b"),
       text + pair("mode", "null") + pair("list", R"(["a\n"])")},
      {"", pair("count", "9"), text + pair("count", "10"), text + pair("list", "[a]"),
       text + pair("other", "1"), text + text, pair("text", "<think>")});
  expect_language(G::tagged_members({{"type", "object"}}, tags), {"", text + pair("any", "[1")},
                  {});
}

TEST(TaggedMembers, AStringCannotSpellAnEndThatIsOnlyText) {
  const G::Tags tags{"<p name=\"", R"(" string="true">)", R"(" string="false">)", "</p>\n"};
  const std::string text = "<p name=\"text\" string=\"true\">a</b></p>\n";
  expect_language(G::tagged_members(Json::parse(kParameters), tags),
                  {text + "<p name=\"count\" string=\"false\">1</p>\n"},
                  {text + "<p name=\"count\" string=\"true\">1</p>\n", text + "</p>\n"});
}

}  // namespace
}  // namespace tacit::test
