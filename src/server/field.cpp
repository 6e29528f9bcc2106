#include "server/field.h"

#include <nlohmann/json.hpp>

#include <cmath>

#include "server/api_error.h"

namespace tacit {
namespace {

// Some clients write every number with a fraction, so 5.0 counts.
std::optional<int64_t> integer_between(const Json& value, int64_t min, int64_t max) {
  if (!value.is_number()) return std::nullopt;
  if (value.is_number_unsigned() && !std::in_range<int64_t>(value.get<uint64_t>())) {
    return std::nullopt;
  }
  if (value.is_number_float()) {
    const auto real = value.get<double>();
    if (real != std::trunc(real) || std::abs(real) >= 0x1p63) return std::nullopt;
  }
  const auto integer = value.get<int64_t>();
  return integer >= min && integer <= max ? std::optional(integer) : std::nullopt;
}

}  // namespace

Field::Field(const Json* value, std::string path)
    : value_(value != nullptr && !value->is_null() ? value : nullptr), path_(std::move(path)) {}

bool Field::is_string() const {
  return value_ != nullptr && value_->is_string();
}

bool Field::is_boolean() const {
  return value_ != nullptr && value_->is_boolean();
}

bool Field::is_object() const {
  return value_ != nullptr && value_->is_object();
}

bool Field::is_array() const {
  return value_ != nullptr && value_->is_array();
}

Field Field::operator[](std::string_view key) const {
  if (value_ == nullptr) return {nullptr, member_path(key)};
  expect(value_->is_object(), "an object");
  const auto found = value_->find(std::string(key));
  return {found == value_->end() ? nullptr : &*found, member_path(key)};
}

std::vector<std::pair<std::string_view, Field>> Field::members() const {
  std::vector<std::pair<std::string_view, Field>> fields;
  if (value_ == nullptr) return fields;
  expect(value_->is_object(), "an object");
  for (const auto& [key, member] : value_->get_ref<const Json::object_t&>()) {
    fields.emplace_back(key, Field(&member, member_path(key)));
  }
  return fields;
}

size_t Field::size() const {
  expect(value().is_array(), "an array");
  return value_->size();
}

Field Field::item(size_t index) const {
  return {index < size() ? &(*value_)[index] : nullptr, fmt::format("{}[{}]", path_, index)};
}

std::vector<Field> Field::items(int64_t max_items) const {
  std::vector<Field> fields;
  if (value_ == nullptr) return fields;
  if (std::cmp_greater(size(), max_items)) {
    reject(fmt::format("must have at most {} items", max_items));
  }
  for (size_t i = 0; i < size(); ++i) fields.push_back(item(i));
  return fields;
}

const std::string& Field::string() const {
  expect(value().is_string(), "a string");
  return value_->get_ref<const std::string&>();
}

std::optional<std::string> Field::optional_string() const {
  return value_ != nullptr ? std::optional(string()) : std::nullopt;
}

bool Field::boolean_or(bool fallback) const {
  if (value_ == nullptr) return fallback;
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

int64_t Field::integer(int64_t min, int64_t max) const {
  expect(value().is_number(), "an integer");
  if (const auto integer = integer_between(*value_, min, max)) return *integer;
  reject(max == kUnbounded ? fmt::format("must be a 64-bit integer of at least {}", min)
                           : fmt::format("must be an integer from {} to {}", min, max));
}

uint64_t Field::integer_bits() const {
  if (value().is_number_unsigned()) return value_->get<uint64_t>();
  return integer(std::numeric_limits<int64_t>::min());
}

float Field::number(float min, float max) const {
  expect(value().is_number(), "a number");
  const auto real = value_->get<double>();
  if (real < min) reject(fmt::format("must be at least {}", min));
  if (real > max) reject(fmt::format("must be at most {}", max));
  return static_cast<float>(real);
}

std::vector<TokenId> Field::token_ids(int64_t vocabulary_size) const {
  std::vector<TokenId> tokens(size());
  for (size_t i = 0; i < tokens.size(); ++i) {
    const auto token = integer_between((*value_)[i], 0, vocabulary_size - 1);
    if (!token) item(i).reject(fmt::format("must be a token id from 0 to {}", vocabulary_size - 1));
    tokens[i] = static_cast<TokenId>(*token);
  }
  return tokens;
}

std::string Field::object_text() const {
  expect(value().is_object(), "an object");
  return json_text(*value_);
}

const Json& Field::object_or_null() const {
  static const Json kNull;
  if (value_ == nullptr) return kNull;
  expect(value_->is_object(), "an object");
  return *value_;
}

void Field::reject(std::string_view problem) const {
  raise("invalid_value", problem);
}

void Field::reject_unsupported(std::string_view problem) const {
  raise("unsupported_value", problem);
}

const Json& Field::value() const {
  if (value_ == nullptr) raise("missing_required_parameter", "is required");
  return *value_;
}

void Field::expect(bool holds, std::string_view kind) const {
  if (!holds) raise("invalid_type", fmt::format("must be {}", kind));
}

std::string Field::member_path(std::string_view key) const {
  return fmt::format("{}{}{:.64}", path_, path_.empty() ? "" : ".", key);
}

void Field::raise(std::string code, std::string_view problem) const {
  throw ApiError(400, fmt::format("{} {}", path_.empty() ? "the body" : path_, problem),
                 std::move(code), path_);
}

}  // namespace tacit
