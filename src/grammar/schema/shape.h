#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "grammar/dfa.h"
#include "grammar/scanner.h"

// A schema, with its references and its logic worked out, is a union of shapes. The schemas of
// items and members stay ids until they are needed, which is what lets a schema be recursive.
namespace tacit::grammar {

using SchemaId = int32_t;
constexpr SchemaId kAnything = 0;
constexpr SchemaId kNothing = 1;

// Null stands for every text.
using Texts = std::shared_ptr<const Dfa>;

struct Member {
  std::string name;
  SchemaId schema = kAnything;
  bool required = false;
  bool evaluated = false;  // "properties" names it
};

// Every member whose name is among `names` must satisfy `schema`.
struct NameRule {
  Texts names;
  SchemaId schema = kAnything;
};

// A set of values of one type.
struct Shape {
  enum class Type : uint8_t { kObject, kArray, kString, kNumber, kWord };  // null, true or false

  SchemaId item(size_t index) const { return index < prefix.size() ? prefix[index] : items; }

  Type type = Type::kObject;
  Texts texts;  // of a string, a number or a word
  Bounds size;  // in characters, items or members

  std::vector<SchemaId> prefix;
  SchemaId items = kAnything;  // after the prefix
  bool distinct = false;       // no two items are equal

  std::vector<Member> members;
  std::vector<NameRule> name_rules;  // they hold for `members` too

  // What "unevaluatedItems" and "unevaluatedProperties" leave alone.
  int32_t evaluated_items = 0;
  std::vector<Texts> evaluated_names;

  bool approximate = false;  // a keyword was left out, so some of these values are not valid

  // What the schema's author seems to expect. These narrow what is written, not what is valid.
  bool declared = false;        // "type" names it
  bool unexpected = false;      // there are keywords for another type, and none for this
  bool listed = false;          // it is from "enum" or "const"
  bool lists_members = false;   // "properties" or "required" names them
  bool invites_others = false;  // a keyword describes other members
};

using Shapes = std::vector<Shape>;

// One of each type, in the order of Shape::Type.
Shapes all_shapes();

// What operations on shapes need of the schemas that they refer to.
class Schemas {
 public:
  virtual ~Schemas() = default;

  virtual SchemaId both(SchemaId a, SchemaId b) = 0;
  virtual SchemaId without(SchemaId a, SchemaId b) = 0;

  // False if in doubt.
  virtual bool surely_empty(SchemaId id) = 0;

  // Whether what cannot be enforced is left out, rather than refused.
  virtual bool loose() const = 0;

  virtual Budget& budget() = 0;
};

Texts intersect(const Texts& a, const Texts& b, Budget& budget);
Texts subtract(const Texts& a, const Texts& b, Budget& budget);
inline bool is_empty(const Texts& texts) {
  return texts && texts->empty();
}

// With the name rules that apply to it.
SchemaId schema_of(const Member& member, const Shape& object, Schemas& schemas);

// Whether it lacks a value for a reason near its top. False if in doubt.
bool surely_empty(const Shape& shape, Schemas& schemas);

Shapes intersect(const Shapes& a, const Shapes& b, Schemas& schemas);

// If shapes cannot say what is left, such as "some item is not a string", it throws an Error, or
// for loose schemas leaves too much.
Shapes subtract(Shapes a, const Shapes& b, Schemas& schemas);

// Takes the cost of a copy from the budget.
void append(Shapes& shapes, const Shapes& more, Budget& budget);

}  // namespace tacit::grammar
