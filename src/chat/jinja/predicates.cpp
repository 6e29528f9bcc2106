// Jinja's tests: what may follow `is`.

#include "chat/jinja/builtins.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/print.h"
#include "chat/jinja/strings.h"

namespace tacit::jinja {
namespace {

template <bool (*kHolds)(const Value&)>
Value unary(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return kHolds(subject);
}

template <bool (*kHolds)(const Value&, const Value&)>
Value binary(const Value& subject, const Arguments& arguments) {
  const auto [other] = arguments.bind({{"other"}});
  return kHolds(subject, other);
}

template <class... Types>
bool has_type(const Value& value) {
  return (value.is<Types>() || ...);
}

template <bool kExpected>
bool is_boolean(const Value& value) {
  return value.is<bool>() && value.truthy() == kExpected;
}

template <int kRemainder>
bool has_parity(const Value& value) {
  return equal(modulo(value, 2), kRemainder);
}

template <bool (*kInCase)(const Text&)>
bool has_case(const Value& value) {
  return kInCase(to_text(value));
}

bool is_defined(const Value& value) {
  return !value.is<Undefined>();
}

bool is_mapping(const Value& value) {
  return value.as_dict() != nullptr;
}

// Jinja asks only for a length and items, which strings, dicts and undefined values have too.
bool is_sequence(const Value& value) {
  if (const auto* list = value.as<List>()) return list->kind() != List::Kind::kGenerator;
  return Sequence::is_iterable(value);
}

bool is_callable(const Value& value) {
  const Object* object = value.as_object();
  return object != nullptr ? object->is_callable() : value.is<Undefined>();
}

bool is_escaped(const Value& value) {
  return value.is<Text>() && value.text().is_markup();
}

bool differs(const Value& a, const Value& b) {
  return !equal(a, b);
}

template <bool kLess, bool kEqual>
bool is_ordered(const Value& a, const Value& b) {
  const std::partial_ordering order = kLess ? compare(a, b) : compare(b, a);
  return kEqual ? std::is_lteq(order) : std::is_lt(order);
}

bool is_in(const Value& item, const Value& container) {
  return contains(container, item);
}

bool is_divisible(const Value& a, const Value& b) {
  return equal(modulo(a, b), 0);
}

bool is_same(const Value& a, const Value& b) {
  return a.type_name() == b.type_name() && a.as_dict() == b.as_dict() && equal(a, b);
}

}  // namespace

Builtin find_test(std::string_view name) {
  constexpr Builtin kLess = binary<is_ordered<true, false>>;
  constexpr Builtin kAtMost = binary<is_ordered<true, true>>;
  constexpr Builtin kGreater = binary<is_ordered<false, false>>;
  constexpr Builtin kAtLeast = binary<is_ordered<false, true>>;
  static const BuiltinTable kTests = {
      {"!=", binary<differs>},
      {"<", kLess},
      {"<=", kAtMost},
      {"==", binary<equal>},
      {">", kGreater},
      {">=", kAtLeast},
      {"boolean", unary<has_type<bool>>},
      {"callable", unary<is_callable>},
      {"defined", unary<is_defined>},
      {"divisibleby", binary<is_divisible>},
      {"eq", binary<equal>},
      {"equalto", binary<equal>},
      {"escaped", unary<is_escaped>},
      {"even", unary<has_parity<0>>},
      {"false", unary<is_boolean<false>>},
      {"float", unary<has_type<double>>},
      {"ge", kAtLeast},
      {"greaterthan", kGreater},
      {"gt", kGreater},
      {"in", binary<is_in>},
      {"integer", unary<has_type<int64_t, uint64_t>>},
      {"iterable", unary<Sequence::is_iterable>},
      {"le", kAtMost},
      {"lessthan", kLess},
      {"lower", unary<has_case<is_lowercase>>},
      {"lt", kLess},
      {"mapping", unary<is_mapping>},
      {"ne", binary<differs>},
      {"none", unary<has_type<None>>},
      {"number", unary<has_type<bool, int64_t, uint64_t, double>>},
      {"odd", unary<has_parity<1>>},
      {"sameas", binary<is_same>},
      {"sequence", unary<is_sequence>},
      {"string", unary<has_type<Text>>},
      {"true", unary<is_boolean<true>>},
      {"undefined", unary<has_type<Undefined>>},
      {"upper", unary<has_case<is_uppercase>>},
  };
  return find_in(kTests, name);
}

}  // namespace tacit::jinja
