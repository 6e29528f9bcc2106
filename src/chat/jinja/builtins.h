#pragma once

#include <string_view>
#include <unordered_map>

#include "chat/jinja/arguments.h"
#include "chat/jinja/value.h"

namespace tacit::jinja {

// A filter, a test or a method.
using Builtin = Value (*)(const Value& subject, const Arguments& arguments);
using BuiltinTable = std::unordered_map<std::string_view, Builtin>;

inline Builtin find_in(const BuiltinTable& table, std::string_view name) {
  Budget::spend_on_bytes(name.size());
  const auto found = table.find(name);
  return found == table.end() ? nullptr : found->second;
}

// These give null for an unknown name.
Builtin find_scalar_filter(std::string_view name);
Builtin find_sequence_filter(std::string_view name);
Builtin find_test(std::string_view name);
Builtin find_method(const Value& receiver, std::string_view name);

inline Builtin find_filter(std::string_view name) {
  const Builtin filter = find_scalar_filter(name);
  return filter != nullptr ? filter : find_sequence_filter(name);
}

}  // namespace tacit::jinja
