#pragma once

#include <compare>

#include "chat/jinja/value.h"

// Python's operators. Each throws an Error for operands that Python refuses, and for an integer
// result that does not fit in 64 bits.
namespace tacit::jinja {

bool equal(const Value& a, const Value& b);
std::partial_ordering compare(const Value& a, const Value& b);
bool contains(const Value& container, const Value& item);

Value add(const Value& a, const Value& b);
Value subtract(const Value& a, const Value& b);
Value multiply(const Value& a, const Value& b);
Value divide(const Value& a, const Value& b);
Value floor_divide(const Value& a, const Value& b);
Value modulo(const Value& a, const Value& b);
Value power(const Value& a, const Value& b);
Value negate(const Value& a);

// Jinja's `~`.
Value concatenate(const Value& a, const Value& b);

}  // namespace tacit::jinja
