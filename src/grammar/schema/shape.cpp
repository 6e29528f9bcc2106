#include "grammar/schema/shape.h"

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>

namespace tacit::grammar {
namespace {

using Type = Shape::Type;

Shape copy_of(const Shape& shape, Budget& budget) {
  int64_t steps = 10 + std::ssize(shape.prefix) + 2 * std::ssize(shape.name_rules) +
                  std::ssize(shape.evaluated_names);
  for (const Member& member : shape.members) steps += 3 + std::ssize(member.name) / 16;
  budget.spend(steps);
  return shape;
}

bool includes(const Texts& texts, const std::string& text, Budget& budget) {
  budget.spend(1 + std::ssize(text) / 4);
  return !texts || texts->contains(text);
}

void add_members(Shape& object, const std::vector<Member>& members, Schemas& schemas) {
  if (members.empty()) return;
  std::unordered_map<std::string, size_t> places;
  for (const Member& member : object.members) places.emplace(member.name, places.size());
  for (const Member& member : members) {
    schemas.budget().spend(3 + std::ssize(member.name) / 16);
    const auto [place, is_new] = places.emplace(member.name, places.size());
    if (is_new) object.members.push_back({member.name});
    Member& merged = object.members[place->second];
    merged.schema = schemas.both(merged.schema, member.schema);
    merged.required = merged.required || member.required;
    merged.evaluated = merged.evaluated || member.evaluated;
  }
}

// They have the same type.
std::optional<Shape> common_part(const Shape& a, const Shape& b, Schemas& schemas) {
  Shape shape = copy_of(a, schemas.budget());
  schemas.budget().spend(std::ssize(b.prefix) + 2 * std::ssize(b.name_rules) +
                         std::ssize(b.evaluated_names));
  shape.texts = intersect(a.texts, b.texts, schemas.budget());
  shape.size = {std::max(a.size.min, b.size.min), std::min(a.size.max, b.size.max)};
  if (is_empty(shape.texts) || shape.size.min > shape.size.max) return std::nullopt;
  shape.prefix.resize(std::max(a.prefix.size(), b.prefix.size()));
  for (size_t index = 0; index < shape.prefix.size(); ++index) {
    shape.prefix[index] = schemas.both(a.item(index), b.item(index));
  }
  shape.items = schemas.both(a.items, b.items);
  add_members(shape, b.members, schemas);
  shape.name_rules.insert(shape.name_rules.end(), b.name_rules.begin(), b.name_rules.end());
  shape.evaluated_items = std::max(a.evaluated_items, b.evaluated_items);
  shape.evaluated_names.insert(shape.evaluated_names.end(), b.evaluated_names.begin(),
                               b.evaluated_names.end());
  shape.distinct |= b.distinct;
  shape.approximate |= b.approximate;
  shape.declared |= b.declared;
  shape.unexpected |= b.unexpected;
  shape.listed |= b.listed;
  shape.lists_members |= b.lists_members;
  shape.invites_others |= b.invites_others;
  return shape;
}

// Finds the ways in which a value of one shape can fail to have another, of the same type.
class Difference {
 public:
  Difference(const Shape& kept, const Shape& removed, Schemas& schemas, Shapes& pieces)
      : kept_(kept), removed_(removed), schemas_(schemas), pieces_(pieces) {}

  void find() {
    if (removed_.approximate) {
      add_approximate();
      if (schemas_.loose()) return;
    }
    const Type type = kept_.type;
    if (removed_.texts) {
      add({.type = type, .texts = subtract(nullptr, removed_.texts, schemas_.budget())});
    }
    if (removed_.size.min > 0) add({.type = type, .size = {0, removed_.size.min - 1}});
    if (removed_.size.max != kUnbounded) add({.type = type, .size = {removed_.size.max + 1}});
    if (type == Type::kArray) find_in_items();
    if (type == Type::kObject) find_in_members();
  }

 private:
  void give_up(std::string_view requirement) {
    if (!schemas_.loose())
      fail("it cannot be enforced, since it would require that {}", requirement);
    add_approximate();
  }

  // Values that no shape tells from invalid ones. Only a loose document writes them.
  void add_approximate() { add({.type = kept_.type, .approximate = true}); }

  void add(const Shape& condition) {
    std::optional<Shape> piece = common_part(kept_, condition, schemas_);
    if (piece && !surely_empty(*piece, schemas_)) pieces_.push_back(std::move(*piece));
  }

  void find_in_items() {
    const size_t count = std::max(kept_.prefix.size(), removed_.prefix.size());
    const bool in_rest = std::cmp_greater(std::min(kept_.size.max, removed_.size.max), count) &&
                         !schemas_.surely_empty(schemas_.without(kept_.items, removed_.items));
    for (size_t index = 0; index < count + (in_rest ? 1 : 0); ++index) {
      if (removed_.item(index) == kAnything) continue;
      Shape condition{.type = Type::kArray, .size = {static_cast<int32_t>(index + 1)}};
      condition.prefix.resize(index + 1, kAnything);
      condition.prefix[index] = schemas_.without(kAnything, removed_.item(index));
      add(condition);
    }
    // Or only a later item does not match.
    if (in_rest && !schemas_.surely_empty(schemas_.both(kept_.items, removed_.items))) {
      add_approximate();
    }
    if (removed_.distinct && !kept_.distinct && kept_.size.max > 1) give_up("some items are equal");
  }

  void find_in_members() {
    Shape named = copy_of(removed_, schemas_.budget());
    std::vector<Member> kept_names;
    kept_names.reserve(kept_.members.size());
    for (const Member& member : kept_.members) kept_names.push_back({member.name});
    add_members(named, kept_names, schemas_);
    std::vector<std::string> names;
    for (const Member& member : named.members) {
      names.push_back(member.name);
      if (member.required) add({.members = {{member.name, kNothing}}});
      const SchemaId schema = schema_of(member, removed_, schemas_);
      if (schema == kAnything) continue;
      add({.members = {{member.name, schemas_.without(kAnything, schema), true}}});
    }
    if (removed_.name_rules.empty()) return;

    Budget& budget = schemas_.budget();
    const Texts listed = std::make_shared<Dfa>(Dfa::of_texts(names, budget));
    for (const NameRule& rule : removed_.name_rules) {
      Texts in_doubt = subtract(rule.names, listed, budget);
      for (const NameRule& own : kept_.name_rules) {
        if (!schemas_.surely_empty(schemas_.without(own.schema, rule.schema))) continue;
        in_doubt = subtract(in_doubt, own.names, budget);
      }
      if (is_empty(in_doubt)) continue;
      if (kept_.lists_members && !kept_.invites_others) return add_approximate();
      return give_up("there is some property that is not named");
    }
  }

  const Shape& kept_;
  const Shape& removed_;
  Schemas& schemas_;
  Shapes& pieces_;
};

}  // namespace

Shapes all_shapes() {
  static const Texts kWords = [] {
    Budget budget(1000, "");
    const std::vector<std::string> words{"null", "true", "false"};
    return std::make_shared<Dfa>(Dfa::of_texts(words, budget));
  }();
  return {{.type = Type::kObject},
          {.type = Type::kArray},
          {.type = Type::kString},
          {.type = Type::kNumber},
          {.type = Type::kWord, .texts = kWords}};
}

Texts intersect(const Texts& a, const Texts& b, Budget& budget) {
  if (!a || !b || a == b) return a ? a : b;
  return std::make_shared<Dfa>(a->intersect(*b, budget));
}

Texts subtract(const Texts& a, const Texts& b, Budget& budget) {
  if (!b) return std::make_shared<Dfa>();
  return std::make_shared<Dfa>(a ? a->subtract(*b, budget) : Dfa::any_text().subtract(*b, budget));
}

SchemaId schema_of(const Member& member, const Shape& object, Schemas& schemas) {
  SchemaId schema = member.schema;
  for (const NameRule& rule : object.name_rules) {
    if (includes(rule.names, member.name, schemas.budget())) {
      schema = schemas.both(schema, rule.schema);
    }
  }
  return schema;
}

bool surely_empty(const Shape& shape, Schemas& schemas) {
  schemas.budget().spend(1 + std::ssize(shape.members) + std::ssize(shape.prefix));
  if (shape.type == Type::kArray) {
    const size_t needed = std::min<size_t>(shape.size.min, shape.prefix.size() + 1);
    for (size_t index = 0; index < needed; ++index) {
      if (schemas.surely_empty(shape.item(index))) return true;
    }
  }
  return std::ranges::any_of(shape.members, [&](const Member& member) {
    return member.required && schemas.surely_empty(schema_of(member, shape, schemas));
  });
}

Shapes intersect(const Shapes& a, const Shapes& b, Schemas& schemas) {
  Shapes shapes;
  for (const Shape& first : a) {
    schemas.budget().spend(1 + std::ssize(b) / 4);
    for (const Shape& second : b) {
      if (first.type != second.type) continue;
      if (auto shape = common_part(first, second, schemas)) shapes.push_back(std::move(*shape));
    }
  }
  return shapes;
}

Shapes subtract(Shapes a, const Shapes& b, Schemas& schemas) {
  for (const Shape& removed : b) {
    schemas.budget().spend(1 + std::ssize(a));
    Shapes left;
    for (Shape& kept : a) {
      const std::optional<Shape> common =
          kept.type == removed.type ? common_part(kept, removed, schemas) : std::nullopt;
      if (!common || surely_empty(*common, schemas)) {
        left.push_back(std::move(kept));
      } else {
        Difference(kept, removed, schemas, left).find();
      }
    }
    a = std::move(left);
  }
  return a;
}

void append(Shapes& shapes, const Shapes& more, Budget& budget) {
  for (const Shape& shape : more) shapes.push_back(copy_of(shape, budget));
}

}  // namespace tacit::grammar
