#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "grammar/interner.h"
#include "grammar/schema/place.h"
#include "grammar/schema/shape.h"

namespace tacit::grammar {

class CircularSchema : public SchemaError {
 public:
  explicit CircularSchema(std::string_view path)
      : SchemaError(path, "it refers to itself other than for a property or an item") {}
};

// The schemas of one document and their combinations, each worked out when it is first needed.
class Document final : public Schemas {
 public:
  // `root` must outlive this.
  Document(const Json& root, bool loose, Budget& budget);

  SchemaId root() const { return root_; }

  SchemaId schema_at(const Place& place);

  // The schema that only the value at `place` satisfies.
  SchemaId constant_at(const Place& place);

  // The result lasts as long as this does. Throws a SchemaError.
  const Shapes& shapes(SchemaId id);

  SchemaId both(SchemaId a, SchemaId b) override;
  SchemaId without(SchemaId a, SchemaId b) override;
  bool surely_empty(SchemaId id) override;
  bool loose() const override { return loose_; }
  Budget& budget() override { return budget_; }

 private:
  // A schema is a sorted list of conditions, all of which hold. Meeting one twice changes nothing,
  // so a recursive document has only so many schemas.
  struct Condition {
    enum class Kind : uint8_t { kSchema, kConstant, kNot };

    Kind kind = Kind::kSchema;
    Place place;
    SchemaId negated = kAnything;
  };

  struct Result {
    bool in_progress = false;
    std::optional<Shapes> shapes;
  };

  SchemaId add(Condition condition);
  Shapes evaluate(SchemaId id);

  Budget& budget_;
  bool loose_;
  std::deque<Condition> conditions_;
  Interner<int32_t> schemas_;
  std::unordered_map<const Json*, SchemaId> schemas_at_;
  std::unordered_map<const Json*, SchemaId> constants_at_;
  std::unordered_map<SchemaId, SchemaId> negations_;
  std::unordered_map<SchemaId, Result> results_;
  std::string_view path_ = "#";  // of the condition that is being worked out
  int probe_depth_ = 0;
  SchemaId root_ = kAnything;
};

}  // namespace tacit::grammar
