// Holds the masks of random schemas to a validator that shares no code with them.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <string>
#include <vector>

#include "base/error.h"
#include "grammar/schema/document.h"
#include "grammar/walks.h"

namespace tacit::test {
namespace {

using Json = nlohmann::ordered_json;

bool same_value(const Json& a, const Json& b) {
  if (!a.is_structured() || a.type() != b.type()) return a == b;
  if (a.is_array()) return std::equal(a.begin(), a.end(), b.begin(), b.end(), same_value);
  for (const auto& [name, member] : a.items()) {
    if (!b.contains(name) || !same_value(member, b[name])) return false;
  }
  return a.size() == b.size();
}

// Knows only the patterns that the generator uses.
bool matches(const Json& pattern, const std::string& text) {
  if (pattern == "^a") return text.starts_with('a');
  if (pattern == "b$") return text.ends_with('b');
  return text.find("ab") != std::string::npos;
}

class Validator {
 public:
  explicit Validator(const Json& root) : root_(root) {}

  bool valid(const Json& schema, const Json& value) const {
    if (schema.is_boolean()) return schema.get<bool>();
    for (const auto& [keyword, rule] : schema.items()) {
      const bool holds = in_general(schema, keyword, rule, value) &&
                         (!value.is_number() || of_number(keyword, rule, value.get<double>())) &&
                         (!value.is_string() || of_string(keyword, rule, value)) &&
                         (!value.is_array() || of_array(schema, keyword, rule, value)) &&
                         (!value.is_object() || of_object(schema, keyword, rule, value));
      if (!holds) return false;
    }
    return true;
  }

 private:
  bool in_general(const Json& schema, const std::string& keyword, const Json& rule,
                  const Json& value) const {
    const auto count = [&](auto test) { return std::count_if(rule.begin(), rule.end(), test); };
    const auto satisfied = [&](const Json& part) { return valid(part, value); };
    if (keyword == "type") {
      const bool whole = value.is_number() && std::fmod(value.get<double>(), 1) == 0;
      return count([&](const Json& type) {
               return type == value.type_name() || (type == "integer" && whole);
             }) > 0;
    }
    if (keyword == "const") return same_value(rule, value);
    if (keyword == "enum") return count([&](const Json& v) { return same_value(v, value); }) > 0;
    if (keyword == "$ref") return valid(root_, value);
    if (keyword == "allOf") return count(satisfied) == std::ssize(rule);
    if (keyword == "anyOf") return count(satisfied) > 0;
    if (keyword == "oneOf") return count(satisfied) == 1;
    if (keyword == "not") return !satisfied(rule);
    if (keyword == "if") return satisfied(schema[satisfied(rule) ? "then" : "else"]);
    return true;
  }

  static bool of_number(const std::string& keyword, const Json& rule, double value) {
    if (keyword == "minimum") return value >= rule.get<double>();
    if (keyword == "maximum") return value <= rule.get<double>();
    if (keyword == "exclusiveMinimum") return value > rule.get<double>();
    if (keyword == "exclusiveMaximum") return value < rule.get<double>();
    return keyword != "multipleOf" || std::fmod(value, rule.get<double>()) == 0;
  }

  static bool of_string(const std::string& keyword, const Json& rule, const std::string& value) {
    const auto length = std::ranges::count_if(value, [](char c) { return (c & 0xc0) != 0x80; });
    if (keyword == "minLength") return length >= rule.get<int>();
    if (keyword == "maxLength") return length <= rule.get<int>();
    return keyword != "pattern" || matches(rule, value);
  }

  bool of_array(const Json& schema, const std::string& keyword, const Json& rule,
                const Json& value) const {
    if (keyword == "minItems") return value.size() >= rule.get<size_t>();
    if (keyword == "maxItems") return value.size() <= rule.get<size_t>();
    const size_t prefix = schema.value("prefixItems", Json::array()).size();
    for (size_t index = 0; index < value.size(); ++index) {
      if (keyword != (index < prefix ? "prefixItems" : "items")) continue;
      if (!valid(index < prefix ? rule[index] : rule, value[index])) return false;
    }
    return true;
  }

  bool of_object(const Json& schema, const std::string& keyword, const Json& rule,
                 const Json& value) const {
    if (keyword == "minProperties") return value.size() >= rule.get<size_t>();
    if (keyword == "maxProperties") return value.size() <= rule.get<size_t>();
    if (keyword == "required") return value.contains(rule[0].get<std::string>());
    if (keyword == "dependentRequired") return !value.contains("a") || value.contains("b");
    for (const auto& [name, member] : value.items()) {
      const bool listed = schema.contains("properties") && schema["properties"].contains(name);
      const bool matched = schema.contains("patternProperties") && matches("^a", name);
      if ((keyword == "properties" && listed && !valid(rule[name], member)) ||
          (keyword == "patternProperties" && matched && !valid(rule["^a"], member)) ||
          (keyword == "additionalProperties" && !listed && !matched && !valid(rule, member)) ||
          (keyword == "propertyNames" && !valid(rule, name))) {
        return false;
      }
    }
    return true;
  }

  const Json& root_;
};

class Generator {
 public:
  explicit Generator(std::mt19937& random) : random_(random) {}

  Json value(int depth) {
    const int kind = below(depth == 0 ? 3 : 6);
    if (kind == 0) return pick({nullptr, true, false});
    if (kind == 1) return number();
    if (kind == 2) return pick({"", "a", "b", "ab", "bab", "é\n", "a\"日b"});
    Json result = kind == 3 ? Json::array() : Json::object();
    for (int count = below(4); count > 0; --count) {
      (kind == 3 ? result.emplace_back() : result[name()]) = value(depth - 1);
    }
    return result;
  }

  // Each has "type", and names come with "additionalProperties", so that every valid value
  // is one that may be written.
  Json schema(int depth, bool may_recur = false) {
    if (below(10) == 0) return below(3) > 0;
    if (may_recur && below(10) == 0) return {{"$ref", "#"}};
    Json result{{"type", {"object", "array", "string", "number", "boolean", "null"}}};
    if (below(2) == 0) {
      result["type"] = {pick({"object", "object", "array", "string", "number", "integer", "null"})};
    }
    for (int count = 1 + below(3); count > 0; --count) {
      depth > 0 && below(3) > 0 ? add_nested(result, depth - 1) : add_simple(result);
    }
    return result;
  }

 private:
  int below(int limit) { return static_cast<int>(random_() % limit); }
  Json pick(const std::vector<Json>& values) { return values[random_() % values.size()]; }
  Json number() { return pick({-12, -1.5, -1, 0, 0.25, 1, 2, 3, 9.75, 10, 120}); }
  std::string name() { return pick({"a", "b", "ab", "c"}); }

  void add_simple(Json& to) {
    const int kind = below(9);
    const std::string bound = pick({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"});
    const std::string size =
        pick({"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"});
    if (kind <= 1) to[bound] = number();
    if (kind == 2 || kind == 3) to[size] = below(3);
    if (kind == 4) to["multipleOf"] = pick({0.25, 1.5, 2, 3});
    if (kind == 5) to["pattern"] = pick({"^a", "b$", "ab"});
    if (kind == 6) {
      to["required"] = {name()};
      to.emplace("additionalProperties", true);
    }
    if (kind == 7) to["enum"] = Json::array({value(2), value(1), value(0), value(0)});
    if (kind == 8 && below(2) == 0) to["const"] = value(1);
    if (kind == 8 && below(2) == 0) to["dependentRequired"]["a"] = {"b"};
  }

  void add_nested(Json& to, int depth) {
    const int kind = below(10);
    const std::string logic = pick({"allOf", "anyOf", "oneOf"});
    if (kind <= 1) {
      for (int count = 0; count < 2; ++count) to["properties"][name()] = schema(depth, true);
      to["additionalProperties"] = kind == 0 ? Json(true) : schema(depth, true);
    }
    if (kind == 2) to["patternProperties"]["^a"] = schema(depth, true);
    if (kind == 3) to["items"] = schema(depth, true);
    if (kind == 4) to["prefixItems"] = Json::array({schema(depth, true), schema(depth)});
    if (kind == 5 || kind == 6) to[logic] = Json::array({schema(depth), schema(depth)});
    if (kind == 7) to["not"] = schema(depth);
    if (kind == 8) to["propertyNames"] = schema(0);
    if (kind == 9) {
      for (const char* keyword : {"if", "then", "else"}) to[keyword] = schema(depth);
    }
  }

  std::mt19937& random_;
};

// The value's text, with its members in every order.
std::vector<std::string> spellings(const Json& value) {
  if (!value.is_structured()) return {value.dump()};
  std::vector<std::string> all;
  std::vector<int> order(value.size());
  std::iota(order.begin(), order.end(), 0);
  do {
    std::vector<std::string> texts{value.is_array() ? "[" : "{"};
    for (const int index : order) {
      const auto part = std::next(value.begin(), index);
      std::string head = index == order[0] ? "" : ", ";
      if (value.is_object()) head += Json(part.key()).dump() + ":";
      std::vector<std::string> longer;
      for (const std::string& spelling : spellings(*part)) {
        for (const std::string& text : texts)
          longer.emplace_back(text).append(head).append(spelling);
      }
      texts = std::move(longer);
    }
    for (const std::string& text : texts) all.push_back(text + (value.is_array() ? "]" : "}"));
  } while (value.is_object() && std::ranges::next_permutation(order).found);
  return all;
}

// A double cannot tell whether a long number is a multiple of something.
bool has_long_number(const std::string& text) {
  int digits = 0;
  return std::ranges::any_of(text, [&](char byte) {
    digits = byte >= '0' && byte <= '9' ? digits + 1 : 0;
    return digits > 15;
  });
}

bool has_approximate_shape(grammar::Document& document, grammar::SchemaId id, int depth) {
  if (depth < 0) return false;
  return std::ranges::any_of(document.shapes(id), [&](const grammar::Shape& shape) {
    std::vector<grammar::SchemaId> parts = shape.prefix;
    parts.push_back(shape.items);
    for (const auto& member : shape.members) parts.push_back(schema_of(member, shape, document));
    for (const auto& rule : shape.name_rules) parts.push_back(rule.schema);
    return shape.approximate || std::ranges::any_of(parts, [&](grammar::SchemaId part) {
             return has_approximate_shape(document, part, depth - 1);
           });
  });
}

// Whether it has values that are valid only by a later item, or by a property that is not named.
bool has_unwritten_values(const Json& schema) {
  grammar::Budget budget(100'000'000, "the schema");
  try {
    grammar::Document document(schema, /*loose=*/false, budget);
    return has_approximate_shape(document, document.root(), 2);
  } catch (const Error&) {
    return false;
  }
}

TEST(RandomSchemas, AllowWhatIsValidAndNothingElse) {
  std::mt19937 random(::testing::GTEST_FLAG(random_seed));
  Generator generator(random);
  int replies = 0;
  int valid_values = 0;
  for (int round = 0; round < 600; ++round) {
    const Json schema = generator.schema(1 + round % 3);
    SCOPED_TRACE(schema.dump());
    const Validator validator(schema);
    std::shared_ptr<const Grammar> grammar;
    try {
      using Purpose = GrammarSpec::Purpose;
      grammar = compile(GrammarSpec::json_schema(
          schema, round % 2 == 0 ? Purpose::kAnswer : Purpose::kStrictArguments));
    } catch (const Error& error) {
      if (!std::string_view(error.what()).starts_with("nothing can satisfy")) {
        const bool recurses = schema.dump().find("$ref") != std::string::npos;
        EXPECT_THAT(error.what(), ::testing::ContainsRegex(
                                      recurses ? "cannot be enforced|refers to itself|too intricate"
                                               : "cannot be enforced"));
        continue;
      }
    }
    for (int walk = 0; grammar && walk < 8; ++walk) {
      const std::optional<std::string> reply = random_reply(grammar, random);
      if (!reply || has_long_number(*reply)) continue;
      ++replies;
      EXPECT_TRUE(validator.valid(schema, Json::parse(*reply))) << *reply;
    }
    // Of the members that a schema does not name, only one counts towards this keyword.
    const bool narrowed = schema.dump().find("Properties\":2") != std::string::npos ||
                          schema.dump().find("maxProperties\":1") != std::string::npos ||
                          has_unwritten_values(schema);
    for (int attempt = 0; attempt < 30; ++attempt) {
      const Json value = generator.value(attempt % 3);
      const bool valid = validator.valid(schema, value);
      if (valid && narrowed) continue;
      valid_values += valid ? 1 : 0;
      const auto allowed = [&](const std::string& text) {
        return grammar && allows(grammar, text);
      };
      EXPECT_EQ(std::ranges::any_of(spellings(value), allowed), valid) << value.dump();
    }
  }
  EXPECT_GT(replies, 2500);
  EXPECT_GT(valid_values, 3000);
}

}  // namespace
}  // namespace tacit::test
