#include "grammar/schema/keywords.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <utility>

#include "grammar/regex.h"
#include "grammar/schema/formats.h"
#include "grammar/schema/numerals.h"
#include "grammar/schema/place.h"

namespace tacit::grammar {
namespace {

using Type = Shape::Type;

// They would need a memory of what has been written, or of which keywords have applied.
constexpr std::array<std::string_view, 9> kUnenforceable{
    "uniqueItems",           "contains",    "unevaluatedItems",
    "unevaluatedProperties", "$dynamicRef", "$recursiveRef",
    "divisibleBy",           "extends",     "disallow"};

Texts share(Dfa dfa) {
  return std::make_shared<Dfa>(std::move(dfa));
}

Shapes shapes_of_values(const std::vector<Place>& values, Document& document) {
  Budget& budget = document.budget();
  Shapes shapes;
  std::vector<std::string> strings;
  std::vector<std::string> words;
  std::vector<Decimal> numbers;
  for (const Place& place : values) {
    const Json& value = *place.value;
    const auto size = static_cast<int32_t>(value.size());
    if (value.is_string()) {
      strings.push_back(text_at(place));
    } else if (value.is_number()) {
      numbers.push_back(number_at(place));
    } else if (value.is_array()) {
      Shape array{.type = Type::kArray, .size = {size, size}};
      for (const Place& item : items_at(place, budget)) {
        array.prefix.push_back(document.constant_at(item));
      }
      shapes.push_back(std::move(array));
    } else if (value.is_object()) {
      Shape object{.type = Type::kObject, .size = {0, size}};
      for (const auto& [name, member] : members_at(place, budget)) {
        object.members.push_back({name, document.constant_at(member), /*required=*/true});
      }
      shapes.push_back(std::move(object));
    } else {
      words.emplace_back(value.is_null() ? "null" : (value.get<bool>() ? "true" : "false"));
    }
  }
  if (!strings.empty()) shapes.push_back({Type::kString, share(Dfa::of_texts(strings, budget))});
  if (!numbers.empty()) shapes.push_back({Type::kNumber, share(numbers_among(numbers, budget))});
  if (!words.empty()) shapes.push_back({Type::kWord, share(Dfa::of_texts(words, budget))});
  for (Shape& shape : shapes) shape.listed = shape.declared = true;
  return shapes;
}

class Reader {
 public:
  Reader(const Place& schema, Document& document)
      : schema_(schema), document_(document), budget_(document.budget()) {}

  Shapes read() {
    try {
      refuse_unenforceable();
      read_by_type();
      read_values();
      read_references();
      read_alternatives();
      read_conditions();
      read_dependencies();
    } catch (const SchemaError&) {
      throw;
    } catch (const Error& error) {
      throw SchemaError(schema_.path + keyword_, error.what());
    }
    return std::move(shapes_);
  }

 private:
  // Any error is put down to the keyword that was found last.
  std::optional<Place> find(std::string_view keyword) {
    std::optional<Place> place = member_at(schema_, keyword, budget_);
    if (place) keyword_ = fmt::format("/{}", keyword);
    found_ += place ? 1 : 0;
    return place;
  }

  const Shapes& shapes_at(const Place& place) {
    return document_.shapes(document_.schema_at(place));
  }

  void keep(const Shapes& shapes) { shapes_ = intersect(shapes_, shapes, document_); }
  void narrow(Shape& shape, Dfa texts) {
    shape.texts = intersect(shape.texts, share(std::move(texts)), budget_);
  }

  void refuse_unenforceable() {
    for (const std::string_view keyword : kUnenforceable) {
      const std::optional<Place> place = find(keyword);
      if (!place || (keyword == "uniqueItems" && trivial_verdict(*place) == false)) continue;
      if (keyword.starts_with("unevaluated") && trivial_verdict(*place) == true) continue;
      fail("this keyword cannot be enforced");
    }
  }

  void read_by_type() {
    shapes_ = all_shapes();
    std::array<bool, 5> described{};
    for (size_t index = 0; index < shapes_.size(); ++index) {
      Shape& shape = shapes_[index];
      const int found_before = found_;
      if (shape.type == Type::kObject) read_object(shape);
      if (shape.type == Type::kArray) read_array(shape);
      if (shape.type == Type::kString) read_string(shape);
      if (shape.type == Type::kNumber) read_number(shape);
      described[index] = found_ > found_before;
    }
    for (size_t index = 0; index < shapes_.size(); ++index) {
      shapes_[index].unexpected = !described[index] && std::ranges::count(described, true) > 0;
    }
    read_format();
    std::erase_if(shapes_, [](const Shape& shape) {
      return is_empty(shape.texts) || shape.size.min > shape.size.max;
    });
    if (const std::optional<Place> type = find("type")) {
      Shapes declared;
      for (const Place& name :
           type->value->is_array() ? items_at(*type, budget_) : std::vector{*type}) {
        declared.push_back(shape_of_type(text_at(name)));
        declared.back().declared = true;
      }
      keep(declared);
    }
  }

  Shape shape_of_type(const std::string& name) {
    if (name == "object") return {Type::kObject};
    if (name == "array") return {Type::kArray};
    if (name == "string") return {Type::kString};
    if (name == "number") return {Type::kNumber};
    if (name == "integer") return {Type::kNumber, share(multiples_of(Decimal("1"), budget_))};
    if (name == "boolean") return {Type::kWord, share(whole_matches("true|false", budget_))};
    if (name == "null") return {Type::kWord, share(whole_matches("null", budget_))};
    fail("'{}' is not a type of JSON Schema", name);
  }

  Bounds read_size(std::string_view unit) {
    Bounds size;
    if (const auto min = find(fmt::format("min{}", unit))) size.min = count_at(*min);
    if (const auto max = find(fmt::format("max{}", unit))) size.max = count_at(*max);
    return size;
  }

  void read_object(Shape& object) {
    object.size = read_size("Properties");
    std::vector<std::string> names;
    if (const std::optional<Place> properties = find("properties")) {
      object.lists_members = true;
      for (const auto& [name, schema] : members_at(*properties, budget_)) {
        object.members.push_back({name, document_.schema_at(schema)});
        names.push_back(name);
      }
    }
    if (const std::optional<Place> patterns = find("patternProperties")) {
      object.invites_others = true;
      for (const auto& [pattern, schema] : members_at(*patterns, budget_)) {
        object.name_rules.push_back(
            {share(texts_with_match(pattern, budget_)), document_.schema_at(schema)});
      }
    }
    if (const std::optional<Place> additional = find("additionalProperties")) {
      object.invites_others = true;
      if (const SchemaId schema = document_.schema_at(*additional); schema != kAnything) {
        Texts others = subtract(nullptr, share(Dfa::of_texts(names, budget_)), budget_);
        for (const NameRule& rule : object.name_rules)
          others = subtract(others, rule.names, budget_);
        object.name_rules.push_back({others, schema});
      }
    }
    if (const std::optional<Place> schema = find("propertyNames")) {
      object.name_rules.push_back({names_refused_by(*schema), kNothing});
    }
    if (const std::optional<Place> required = find("required")) {
      const Shapes narrowed = intersect({object}, {object_with(*required)}, document_);
      if (!narrowed.empty()) object = narrowed[0];
      object.lists_members |= !object.members.empty();
    }
  }

  Shape object_with(const Place& names) {
    Shape object{Type::kObject};
    for (const Place& name : items_at(names, budget_)) {
      object.members.push_back({text_at(name), kAnything, /*required=*/true});
    }
    return object;
  }

  Texts names_refused_by(const Place& schema) {
    Texts refused;
    for (const Shape& shape : shapes_at(schema)) {
      if (shape.type != Type::kString) continue;
      const Dfa any = Dfa::any_text();
      Dfa names = (shape.texts ? *shape.texts : any).with_min_length(shape.size.min, budget_);
      if (shape.size.max != kUnbounded) {
        names = names.subtract(any.with_min_length(shape.size.max + 1, budget_), budget_);
      }
      refused = subtract(refused, share(std::move(names)), budget_);
    }
    return refused;
  }

  // Before draft 2020-12, "items" and "additionalItems" did for "prefixItems" and "items".
  void read_array(Shape& array) {
    array.size = read_size("Items");
    std::optional<Place> prefix = find("prefixItems");
    std::optional<Place> rest = find("items");
    if (!prefix && rest && rest->value->is_array()) {
      prefix = std::exchange(rest, find("additionalItems"));
    }
    if (prefix) {
      for (const Place& item : items_at(*prefix, budget_)) {
        array.prefix.push_back(document_.schema_at(item));
      }
    }
    if (rest) array.items = document_.schema_at(*rest);
    if (array.items == kNothing) {
      array.size.max = std::min(array.size.max, static_cast<int32_t>(array.prefix.size()));
    }
  }

  void read_string(Shape& string) {
    string.size = read_size("Length");
    if (const std::optional<Place> pattern = find("pattern")) {
      narrow(string, texts_with_match(text_at(*pattern), budget_));
    }
  }

  void read_number(Shape& number) {
    read_bound(number, "minimum", "exclusiveMinimum", Relation::kAtLeast, Relation::kAbove);
    read_bound(number, "maximum", "exclusiveMaximum", Relation::kAtMost, Relation::kBelow);
    if (const std::optional<Place> place = find("multipleOf")) {
      const Decimal factor = number_at(*place);
      if (factor.negative || factor.zero()) fail("it must be above 0");
      narrow(number, multiples_of(factor, budget_));
    }
  }

  // In draft 4 the exclusive keyword is a switch on the other.
  void read_bound(Shape& number, std::string_view keyword, std::string_view exclusive_keyword,
                  Relation inclusive, Relation exclusive) {
    if (const std::optional<Place> bound = find(exclusive_keyword)) {
      if (!bound->value->is_boolean()) {
        narrow(number, numbers_that_are(exclusive, number_at(*bound), budget_));
      } else if (bound->value->get<bool>()) {
        inclusive = exclusive;
      }
    }
    if (const std::optional<Place> bound = find(keyword)) {
      narrow(number, numbers_that_are(inclusive, number_at(*bound), budget_));
    }
  }

  void read_format() {
    const std::optional<Place> place = find("format");
    if (!place) return;
    const std::string& name = text_at(*place);
    if (std::optional<Dfa> strings = strings_of_format(name, budget_)) {
      narrow(shapes_[static_cast<size_t>(Type::kString)], std::move(*strings));
    } else if (std::optional<Dfa> numbers = numbers_of_format(name, budget_)) {
      narrow(shapes_[static_cast<size_t>(Type::kNumber)], std::move(*numbers));
    } else if (!is_descriptive_format(name)) {
      fail("the format '{}' cannot be enforced", name);
    }
  }

  void read_values() {
    if (const auto value = find("const")) keep(shapes_of_values({*value}, document_));
    if (const auto list = find("enum")) keep(shapes_of_values(items_at(*list, budget_), document_));
  }

  // The members of the parts come before the schema's own, as those of a base class do.
  void read_references() {
    Shapes inherited = all_shapes();
    if (const std::optional<Place> reference = find("$ref")) {
      const Place target = resolve_reference(*reference, budget_);
      inherited = intersect(inherited, shapes_at(target), document_);
    }
    if (const std::optional<Place> parts = find("allOf")) {
      for (const Place& part : items_at(*parts, budget_)) {
        inherited = intersect(inherited, shapes_at(part), document_);
      }
    }
    shapes_ = intersect(inherited, shapes_, document_);
  }

  void read_alternatives() {
    if (const std::optional<Place> parts = find("anyOf")) {
      Shapes any;
      for (const Place& part : items_at(*parts, budget_)) append(any, shapes_at(part), budget_);
      keep(any);
    }
    if (const std::optional<Place> parts = find("oneOf")) {
      std::vector<const Shapes*> alternatives;
      for (const Place& part : items_at(*parts, budget_)) alternatives.push_back(&shapes_at(part));
      Shapes one;
      for (size_t chosen = 0; chosen < alternatives.size(); ++chosen) {
        Shapes only = intersect(shapes_, *alternatives[chosen], document_);
        for (size_t other = 0; other < alternatives.size() && !only.empty(); ++other) {
          if (other != chosen) only = subtract(std::move(only), *alternatives[other], document_);
        }
        append(one, only, budget_);
      }
      shapes_ = std::move(one);
    }
  }

  void read_conditions() {
    if (const std::optional<Place> negated = find("not")) {
      shapes_ = subtract(std::move(shapes_), shapes_at(*negated), document_);
    }
    const std::optional<Place> then = find("then");
    const std::optional<Place> otherwise = find("else");
    const std::optional<Place> condition = find("if");
    if (!condition || (!then && !otherwise)) return;
    const Shapes any = all_shapes();
    branch(shapes_at(*condition), then ? shapes_at(*then) : any,
           otherwise ? shapes_at(*otherwise) : any);
  }

  void read_dependencies() {
    for (const std::string_view keyword :
         {"dependentRequired", "dependentSchemas", "dependencies"}) {
      const std::optional<Place> dependencies = find(keyword);
      if (!dependencies) continue;
      for (const auto& [name, needed] : members_at(*dependencies, budget_)) {
        branch({{.members = {{name, kAnything, /*required=*/true}}}},
               needed.value->is_array() ? Shapes{object_with(needed)} : shapes_at(needed),
               all_shapes());
      }
    }
  }

  void branch(const Shapes& condition, const Shapes& then, const Shapes& otherwise) {
    const Shapes met = intersect(intersect(shapes_, condition, document_), then, document_);
    shapes_ = subtract(intersect(shapes_, otherwise, document_), condition, document_);
    append(shapes_, met, budget_);
  }

  const Place& schema_;
  Document& document_;
  Budget& budget_;
  Shapes shapes_;
  std::string keyword_;
  int found_ = 0;
};

}  // namespace

Shapes read_keywords(const Place& schema, Document& document) {
  return Reader(schema, document).read();
}

Shapes read_constant(const Place& value, Document& document) {
  return shapes_of_values({value}, document);
}

}  // namespace tacit::grammar
