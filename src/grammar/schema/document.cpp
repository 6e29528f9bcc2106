#include "grammar/schema/document.h"

#include <algorithm>
#include <utility>

#include "grammar/schema/keywords.h"

namespace tacit::grammar {
namespace {

// How far below a value to look for the member that tells two alternatives apart.
constexpr int kProbeDepth = 4;

// Gives a variable a value until the end of the scope.
template <class Value>
class Setting {
 public:
  Setting(Value& variable, Value value)
      : variable_(variable), before_(std::exchange(variable, value)) {}
  ~Setting() { variable_ = before_; }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;

 private:
  Value& variable_;
  Value before_;
};

}  // namespace

Document::Document(const Json& root, bool loose, Budget& budget) : budget_(budget), loose_(loose) {
  results_[schemas_.intern({})].shapes = all_shapes();
  results_[add({.kind = Condition::Kind::kNot, .negated = kAnything})].shapes = Shapes();
  root_ = schema_at({&root, &root, "#", &root});
}

SchemaId Document::add(Condition condition) {
  budget_.spend(12 + std::ssize(condition.place.path) / 16);
  const auto index = static_cast<int32_t>(conditions_.size());
  conditions_.push_back(std::move(condition));
  return schemas_.intern(std::span(&index, 1));
}

SchemaId Document::schema_at(const Place& place) {
  if (const std::optional<bool> verdict = trivial_verdict(place)) {
    return *verdict ? kAnything : kNothing;
  }
  if (!schemas_at_.contains(place.value)) schemas_at_[place.value] = add({.place = place});
  return schemas_at_[place.value];
}

SchemaId Document::constant_at(const Place& place) {
  if (!constants_at_.contains(place.value)) {
    constants_at_[place.value] = add({.kind = Condition::Kind::kConstant, .place = place});
  }
  return constants_at_[place.value];
}

SchemaId Document::both(SchemaId a, SchemaId b) {
  if (a == kNothing || b == kAnything || a == b) return a;
  if (b == kNothing || a == kAnything) return b;
  std::vector<int32_t> conditions(schemas_[a].begin(), schemas_[a].end());
  conditions.insert(conditions.end(), schemas_[b].begin(), schemas_[b].end());
  budget_.spend(4 + std::ssize(conditions));
  sort_distinct(conditions);
  return schemas_.intern(conditions);
}

SchemaId Document::without(SchemaId a, SchemaId b) {
  if (b == kAnything || a == b) return kNothing;
  if (b == kNothing) return a;
  if (!negations_.contains(b)) {
    negations_[b] = add({Condition::Kind::kNot, {.path = std::string(path_)}, b});
  }
  return both(a, negations_[b]);
}

bool Document::surely_empty(SchemaId id) {
  if (id == kAnything || id == kNothing || probe_depth_ == kProbeDepth) return id == kNothing;
  const Setting deeper(probe_depth_, probe_depth_ + 1);
  try {
    return std::ranges::all_of(
        shapes(id), [this](const Shape& shape) { return grammar::surely_empty(shape, *this); });
  } catch (const CircularSchema&) {
    budget_.spend(500);  // an exception is slow
    return false;
  }
}

const Shapes& Document::shapes(SchemaId id) {
  Result& result = results_[id];
  if (result.shapes) return *result.shapes;
  if (result.in_progress) throw CircularSchema(path_);
  const Setting in_progress(result.in_progress, true);
  const Setting<std::string_view> path(path_, conditions_[schemas_[id].back()].place.path);
  try {
    const Budget::Level level(budget_);
    result.shapes = evaluate(id);
  } catch (const SchemaError&) {
    throw;
  } catch (const Error& error) {
    throw SchemaError(path_, error.what());
  }
  return *result.shapes;
}

// Negations come last, since subtracting from a narrow set is more often possible.
Shapes Document::evaluate(SchemaId id) {
  const std::vector<int32_t> list(schemas_[id].begin(), schemas_[id].end());
  const Condition& first = conditions_[list[0]];
  if (list.size() == 1 && first.kind != Condition::Kind::kNot) {
    return first.kind == Condition::Kind::kSchema ? read_keywords(first.place, *this)
                                                  : read_constant(first.place, *this);
  }
  Shapes result = all_shapes();
  for (const int32_t index : list) {
    if (conditions_[index].kind == Condition::Kind::kNot) continue;
    result = intersect(result, shapes(schemas_.intern(std::span(&index, 1))), *this);
  }
  for (const int32_t index : list) {
    if (conditions_[index].kind != Condition::Kind::kNot) continue;
    result = subtract(std::move(result), shapes(conditions_[index].negated), *this);
  }
  return result;
}

}  // namespace tacit::grammar
