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

constexpr std::array<std::string_view, 5> kUnenforceable{"$dynamicRef", "$recursiveRef",
                                                         "divisibleBy", "extends", "disallow"};

// In a loose document, one pattern may not use up the steps of all the other keywords.
constexpr int64_t kStepsPerLoosePattern = 2'000'000;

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
      for (const std::string_view keyword : kUnenforceable) {
        apply(keyword, [](const Place&) { fail("this keyword cannot be enforced"); });
      }
      read_by_type();
      read_values();
      read_references();
      read_alternatives();
      read_contains();
      read_conditions();
      read_dependencies();
      read_unevaluated();
    } catch (const SchemaError&) {
      throw;
    } catch (const Error& error) {
      throw SchemaError(schema_.path + keyword_, error.what());
    }
    for (Shape& shape : shapes_) shape.approximate |= left_out_;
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

  // In a loose document, a part that fails is left out. Returns whether it succeeded.
  bool attempt(FunctionRef<void()> part) {
    try {
      part();
      return true;
    } catch (const CircularSchema&) {
      throw;
    } catch (const Error&) {
      if (!document_.loose()) throw;
      budget_.spend(500);  // an exception is slow
      left_out_ = true;
      return false;
    }
  }

  // Returns false if the keyword is there, and was left out.
  bool apply(std::string_view keyword, FunctionRef<void(const Place&)> read) {
    const std::optional<Place> place = find(keyword);
    return !place || attempt([&] { read(*place); });
  }

  Dfa texts_matching(std::string_view pattern) {
    if (!document_.loose()) return texts_with_match(pattern, budget_);
    const int64_t steps = std::min(budget_.left(), kStepsPerLoosePattern);
    Budget own(steps, "the pattern is too large");
    try {
      Dfa texts = texts_with_match(pattern, own);
      budget_.spend(steps - own.left());
      return texts;
    } catch (const Error&) {
      budget_.spend(steps - own.left());
      throw;
    }
  }

  const Shapes& shapes_at(const Place& place) {
    return document_.shapes(document_.schema_at(place));
  }

  void keep(const Shapes& shapes) { shapes_ = intersect(shapes_, shapes, document_); }
  void narrow(Shape& shape, Dfa texts) {
    shape.texts = intersect(shape.texts, share(std::move(texts)), budget_);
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
    apply("format", [&](const Place& format) { read_format(text_at(format)); });
    std::erase_if(shapes_, [](const Shape& shape) {
      return is_empty(shape.texts) || shape.size.min > shape.size.max;
    });
    apply("type", [&](const Place& type) {
      Shapes declared;
      for (const Place& name :
           type.value->is_array() ? items_at(type, budget_) : std::vector{type}) {
        declared.push_back(shape_of_type(text_at(name)));
        declared.back().declared = true;
      }
      keep(declared);
    });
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
    apply(fmt::format("min{}", unit), [&](const Place& min) { size.min = count_at(min); });
    apply(fmt::format("max{}", unit), [&](const Place& max) { size.max = count_at(max); });
    return size;
  }

  void read_object(Shape& object) {
    object.size = read_size("Properties");
    std::vector<std::string> names;
    apply("properties", [&](const Place& properties) {
      for (const auto& [name, schema] : members_at(properties, budget_)) {
        object.members.push_back({.name = name, .evaluated = true});
        attempt([&] { object.members.back().schema = document_.schema_at(schema); });
        names.push_back(name);
      }
      object.lists_members = true;
    });
    const bool knows_patterns = apply("patternProperties", [&](const Place& patterns) {
      object.invites_others = true;
      for (const auto& [pattern, schema] : members_at(patterns, budget_)) {
        object.name_rules.push_back({share(texts_matching(pattern)), document_.schema_at(schema)});
        object.evaluated_names.push_back(object.name_rules.back().names);
      }
    });
    if (!knows_patterns) object.evaluated_names = {nullptr};
    apply("additionalProperties", [&](const Place& additional) {
      object.invites_others = true;
      const SchemaId schema = document_.schema_at(additional);
      if (schema != kAnything) restrict_others(object, names, schema);
      object.evaluated_names = {nullptr};
    });
    apply("propertyNames", [&](const Place& schema) {
      object.name_rules.push_back({names_refused_by(schema), kNothing});
    });
    apply("required", [&](const Place& required) {
      const Shapes narrowed = intersect({object}, {object_with(required)}, document_);
      if (!narrowed.empty()) object = narrowed[0];
      object.lists_members |= !object.members.empty();
    });
  }

  // Holds to `schema` the members that are neither among `names` nor evaluated by a pattern.
  void restrict_others(Shape& object, const std::vector<std::string>& names, SchemaId schema) {
    Texts others = subtract(nullptr, share(Dfa::of_texts(names, budget_)), budget_);
    for (const Texts& evaluated : object.evaluated_names) {
      others = subtract(others, evaluated, budget_);
    }
    object.name_rules.push_back({others, schema});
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
      left_out_ |= shape.approximate;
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
    const auto read_prefix = [&](const Place& prefix) {
      for (const Place& item : items_at(prefix, budget_)) {
        array.prefix.push_back(document_.schema_at(item));
        ++array.evaluated_items;
      }
    };
    const auto read_rest = [&](const Place& rest) {
      restrict_items(array, document_.schema_at(rest));
    };
    const std::optional<Place> items = find("items");
    const bool is_old = items && items->value->is_array() && !find("prefixItems");
    if (apply(is_old ? "items" : "prefixItems", read_prefix)) {
      apply(is_old ? "additionalItems" : "items", read_rest);
    }
    apply("uniqueItems", [&](const Place& unique) {
      if (!unique.value->is_boolean()) fail("it must be a boolean");
      array.distinct = unique.value->get<bool>();
    });
  }

  // Holds to `schema` the items that are not yet evaluated.
  void restrict_items(Shape& array, SchemaId schema) {
    const int32_t first = std::exchange(array.evaluated_items, kUnbounded);
    if (first == kUnbounded) return;
    for (size_t index = first; index < array.prefix.size(); ++index) {
      array.prefix[index] = document_.both(array.prefix[index], schema);
    }
    array.items = document_.both(array.items, schema);
    if (schema == kNothing) array.size.max = std::min(array.size.max, first);
  }

  void read_string(Shape& string) {
    string.size = read_size("Length");
    apply("pattern",
          [&](const Place& pattern) { narrow(string, texts_matching(text_at(pattern))); });
  }

  void read_number(Shape& number) {
    read_bound(number, "minimum", "exclusiveMinimum", Relation::kAtLeast, Relation::kAbove);
    read_bound(number, "maximum", "exclusiveMaximum", Relation::kAtMost, Relation::kBelow);
    apply("multipleOf", [&](const Place& place) {
      const Decimal factor = number_at(place);
      if (factor.negative || factor.zero()) fail("it must be above 0");
      narrow(number, multiples_of(factor, budget_));
    });
  }

  // In draft 4 the exclusive keyword is a switch on the other.
  void read_bound(Shape& number, std::string_view keyword, std::string_view exclusive_keyword,
                  Relation inclusive, Relation exclusive) {
    apply(exclusive_keyword, [&](const Place& bound) {
      if (!bound.value->is_boolean()) {
        narrow(number, numbers_that_are(exclusive, number_at(bound), budget_));
      } else if (bound.value->get<bool>()) {
        inclusive = exclusive;
      }
    });
    apply(keyword, [&](const Place& bound) {
      narrow(number, numbers_that_are(inclusive, number_at(bound), budget_));
    });
  }

  // One that is not known is an annotation.
  void read_format(const std::string& name) {
    if (std::optional<Dfa> strings = strings_of_format(name, budget_)) {
      narrow(shapes_[static_cast<size_t>(Type::kString)], std::move(*strings));
    } else if (std::optional<Dfa> numbers = numbers_of_format(name, budget_)) {
      narrow(shapes_[static_cast<size_t>(Type::kNumber)], std::move(*numbers));
    }
  }

  void read_values() {
    apply("const", [&](const Place& value) { keep(shapes_of_values({value}, document_)); });
    apply("enum",
          [&](const Place& list) { keep(shapes_of_values(items_at(list, budget_), document_)); });
  }

  // The members of the parts come before the schema's own, as those of a base class do.
  void read_references() {
    Shapes inherited = all_shapes();
    const auto inherit = [&](const Place& part) {
      inherited = intersect(inherited, shapes_at(part), document_);
    };
    apply("$ref", [&](const Place& reference) { inherit(resolve_reference(reference, budget_)); });
    apply("allOf", [&](const Place& parts) {
      for (const Place& part : items_at(parts, budget_)) inherit(part);
    });
    shapes_ = intersect(inherited, shapes_, document_);
  }

  void read_alternatives() {
    apply("anyOf", [&](const Place& parts) {
      Shapes any;
      for (const Place& part : items_at(parts, budget_)) append(any, shapes_at(part), budget_);
      keep(any);
    });
    apply("oneOf", [&](const Place& parts) {
      std::vector<const Shapes*> alternatives;
      for (const Place& part : items_at(parts, budget_)) alternatives.push_back(&shapes_at(part));
      Shapes one;
      for (size_t chosen = 0; chosen < alternatives.size(); ++chosen) {
        Shapes only = intersect(shapes_, *alternatives[chosen], document_);
        for (size_t other = 0; other < alternatives.size() && !only.empty(); ++other) {
          if (other != chosen) only = subtract(std::move(only), *alternatives[other], document_);
        }
        append(one, only, budget_);
      }
      shapes_ = std::move(one);
    });
  }

  // It is not so that every item fails to match.
  void read_contains() {
    apply("contains", [&](const Place& wanted) {
      for (const std::string_view keyword : {"minContains", "maxContains", "unevaluatedItems"}) {
        if (find(keyword)) fail("this keyword cannot be enforced beside 'contains'");
      }
      Shape lacking{.type = Type::kArray};
      lacking.items = document_.without(kAnything, document_.schema_at(wanted));
      shapes_ = subtract(shapes_, {lacking}, document_);
    });
  }

  void read_conditions() {
    apply("not", [&](const Place& negated) {
      shapes_ = subtract(shapes_, shapes_at(negated), document_);
    });
    const std::optional<Place> then = find("then");
    const std::optional<Place> otherwise = find("else");
    if (!then && !otherwise) return;
    apply("if", [&](const Place& condition) {
      const Shapes any = all_shapes();
      branch(shapes_at(condition), then ? shapes_at(*then) : any,
             otherwise ? shapes_at(*otherwise) : any);
    });
  }

  void read_dependencies() {
    for (const std::string_view keyword :
         {"dependentRequired", "dependentSchemas", "dependencies"}) {
      apply(keyword, [&](const Place& dependencies) {
        for (const auto& [name, needed] : members_at(dependencies, budget_)) {
          branch({{.members = {{name, kAnything, /*required=*/true}}}},
                 needed.value->is_array() ? Shapes{object_with(needed)} : shapes_at(needed),
                 all_shapes());
        }
      });
    }
  }

  // What a keyword that was left out would have evaluated is not known.
  void read_unevaluated() {
    const auto for_each = [&](Type type, FunctionRef<void(Shape&)> restrict) {
      for (Shape& shape : shapes_) {
        if (shape.type == type && !shape.approximate && !left_out_) restrict(shape);
      }
    };
    apply("unevaluatedItems", [&](const Place& place) {
      for_each(Type::kArray,
               [&](Shape& array) { restrict_items(array, document_.schema_at(place)); });
      std::erase_if(shapes_, [](const Shape& shape) { return shape.size.min > shape.size.max; });
    });
    apply("unevaluatedProperties", [&](const Place& place) {
      for_each(Type::kObject, [&](Shape& object) {
        std::vector<std::string> names;
        for (const Member& member : object.members) {
          if (member.evaluated) names.push_back(member.name);
        }
        restrict_others(object, names, document_.schema_at(place));
        object.evaluated_names = {nullptr};
        object.invites_others = true;
      });
    });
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
  bool left_out_ = false;  // some keyword
};

}  // namespace

Shapes read_keywords(const Place& schema, Document& document) {
  return Reader(schema, document).read();
}

Shapes read_constant(const Place& value, Document& document) {
  return shapes_of_values({value}, document);
}

}  // namespace tacit::grammar
