#include "chat/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "chat/jinja/format.h"
#include "chat/jinja/print.h"
#include "chat/jinja/strings.h"

namespace tacit::jinja {
namespace {

[[noreturn]] void refuse(std::string_view operation, const Value& a, const Value& b) {
  a.require_defined();
  b.require_defined();
  fail("cannot {} {} and {}", operation, a.type_name(), b.type_name());
}

bool both_integers(const Value& a, const Value& b) {
  return a.is_integer() && b.is_integer();
}

bool both_numbers(const Value& a, const Value& b) {
  return a.is_number() && b.is_number();
}

// A list and a tuple neither compare nor add.
bool like_lists(const Value& a, const Value& b) {
  return a.is<List>() && b.is<List>() && a.type_name() == b.type_name();
}

void require_fit(bool overflowed) {
  if (overflowed) fail("an integer does not fit in 64 bits");
}

void require_divisor(const Value& a, const Value& b) {
  if (!both_numbers(a, b)) refuse("divide", a, b);
  if (b.number() == 0) fail("division by zero");
}

// The index of the first items that differ, or the size of the shorter sequence.
int64_t first_difference(const Sequence& a, const Sequence& b) {
  int64_t i = 0;
  while (i < std::min(a.size(), b.size()) && equal(a[i], b[i])) ++i;
  return i;
}

bool equal_dicts(const Dict& a, const Dict& b) {
  if (&a == &b) return true;
  return a.size() == b.size() && std::ranges::all_of(a.entries(), [&](const Dict::Entry& entry) {
           const Value* other = b.find(entry.first);
           return other != nullptr && equal(entry.second, *other);
         });
}

Value repeat_sequence(const Value& sequence, int64_t count) {
  if (const auto* text = sequence.as<Text>()) return repeat(*text, count);
  const List& items = *sequence.as<List>();
  List result(items.kind());
  for (int64_t pass = 0; pass < count && items.size() > 0; ++pass) {
    for (int64_t i = 0; i < items.size(); ++i) result.push_back(items[i]);
  }
  return result;
}

// The remainder takes the sign of the divisor.
template <class Number>
Number floored(Number remainder, Number divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

}  // namespace

bool equal(const Value& a, const Value& b) {
  if (a.is<Text>() && b.is<Text>()) {
    const std::string_view left = a.as<Text>()->view();
    const std::string_view right = b.as<Text>()->view();
    if (left.size() != right.size()) return false;
    if (left.size() >= 16) Budget::spend_on_bytes(left.size());
    return left == right;
  }
  if (both_numbers(a, b)) return std::is_eq(compare(a, b));
  if (like_lists(a, b) || (a.is<Range>() && b.is<Range>())) {
    const Sequence left(a);
    const Sequence right(b);
    return left.size() == right.size() && first_difference(left, right) == left.size();
  }
  if (a.as_dict() != nullptr && b.as_dict() != nullptr) {
    Budget::spend(a.dict().size());
    return equal_dicts(a.dict(), b.dict());
  }
  if (a.as_object() != nullptr) return a.as_object() == b.as_object();
  return (a.is<None>() && b.is<None>()) || (a.is<Undefined>() && b.is<Undefined>());
}

std::partial_ordering compare(const Value& a, const Value& b) {
  Budget::spend();
  if (both_integers(a, b)) return a.integer() <=> b.integer();
  if (both_numbers(a, b)) return a.number() <=> b.number();
  if (a.is<Text>() && b.is<Text>()) {
    // UTF-8 sorts as its code points do.
    Budget::spend_on_bytes(std::min(a.text().size(), b.text().size()));
    return a.text().view() <=> b.text().view();
  }
  if (!like_lists(a, b)) refuse("compare", a, b);
  const Sequence left(a);
  const Sequence right(b);
  const int64_t i = first_difference(left, right);
  if (i == std::min(left.size(), right.size())) return left.size() <=> right.size();
  return compare(left[i], right[i]);
}

bool contains(const Value& container, const Value& item) {
  if (const auto* text = container.as<Text>()) {
    return find(text->view(), item.text().view()) != std::string_view::npos;
  }
  if (const Dict* dict = container.as_dict()) return dict->find(item) != nullptr;
  for (const Value& candidate : Sequence(container)) {
    if (equal(candidate, item)) return true;
  }
  return false;
}

Value add(const Value& a, const Value& b) {
  if (a.is<Text>() && b.is<Text>()) {
    if (!a.text().is_markup() && !b.text().is_markup()) return concatenate(a, b);
    return concatenate(escape_html(a.text()), escape_html(b.text())).text().as_markup();
  }
  if (like_lists(a, b)) {
    List sum = *a.as<List>();
    for (Value item : Sequence(b)) sum.push_back(std::move(item));
    return sum;
  }
  if (!both_numbers(a, b)) refuse("add", a, b);
  if (!both_integers(a, b)) return a.number() + b.number();
  int64_t sum = 0;
  require_fit(__builtin_add_overflow(a.integer(), b.integer(), &sum));
  return sum;
}

Value subtract(const Value& a, const Value& b) {
  if (!both_numbers(a, b)) refuse("subtract", a, b);
  if (!both_integers(a, b)) return a.number() - b.number();
  int64_t difference = 0;
  require_fit(__builtin_sub_overflow(a.integer(), b.integer(), &difference));
  return difference;
}

Value multiply(const Value& a, const Value& b) {
  if ((a.is<Text>() || a.is<List>()) && b.is_integer()) return repeat_sequence(a, b.integer());
  if ((b.is<Text>() || b.is<List>()) && a.is_integer()) return repeat_sequence(b, a.integer());
  if (!both_numbers(a, b)) refuse("multiply", a, b);
  if (!both_integers(a, b)) return a.number() * b.number();
  int64_t product = 0;
  require_fit(__builtin_mul_overflow(a.integer(), b.integer(), &product));
  return product;
}

Value divide(const Value& a, const Value& b) {
  require_divisor(a, b);
  return a.number() / b.number();
}

Value floor_divide(const Value& a, const Value& b) {
  require_divisor(a, b);
  if (!both_integers(a, b)) return std::round((a.number() - modulo(a, b).number()) / b.number());
  if (b.integer() == -1) return negate(a);
  const int64_t remainder = a.integer() % b.integer();
  return a.integer() / b.integer() - (floored(remainder, b.integer()) == remainder ? 0 : 1);
}

Value modulo(const Value& a, const Value& b) {
  if (const auto* pattern = a.as<Text>()) return format_percent(*pattern, b);
  require_divisor(a, b);
  if (!both_integers(a, b)) {
    return std::copysign(floored(std::fmod(a.number(), b.number()), b.number()), b.number());
  }
  return b.integer() == -1 ? 0 : floored(a.integer() % b.integer(), b.integer());
}

Value power(const Value& a, const Value& b) {
  if (!both_numbers(a, b)) refuse("exponentiate", a, b);
  if (a.number() == 0 && b.number() < 0) fail("division by zero");
  if (!both_integers(a, b) || b.integer() < 0) return std::pow(a.number(), b.number());
  Value result = 1;
  Value base = a;
  for (int64_t exponent = b.integer(); exponent > 0; exponent /= 2) {
    Budget::spend();
    if (exponent % 2 == 1) result = multiply(result, base);
    if (exponent > 1) base = multiply(base, base);
  }
  return result;
}

Value negate(const Value& a) {
  return a.is_integer() ? subtract(0, a) : Value(-a.number());
}

Value concatenate(const Value& a, const Value& b) {
  Text result = to_text(a).as_markup(false);
  result.append(to_text(b));
  return result;
}

}  // namespace tacit::jinja
