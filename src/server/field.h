#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/token.h"
#include "chat/json.h"

namespace tacit {

// A place in a request's body. Null counts as absent. Reading one that is absent, of another type
// or out of range throws an ApiError that names it, such as "messages[2].role".
class Field {
 public:
  static constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();

  Field() : Field(nullptr, "") {}

  // `body` must outlive every Field made from it.
  explicit Field(const Json& body) : Field(&body, "") {}

  explicit operator bool() const { return value_ != nullptr; }
  bool is_string() const;
  bool is_boolean() const;
  bool is_array() const;
  bool is_object() const;

  // Every member of an absent object is absent.
  Field operator[](std::string_view key) const;
  std::vector<std::pair<std::string_view, Field>> members() const;

  size_t size() const;  // of an array
  Field item(size_t index) const;
  std::vector<Field> items(int64_t max_items = kUnbounded) const;  // none if absent

  const std::string& string() const;
  std::optional<std::string> optional_string() const;
  bool boolean_or(bool fallback) const;
  int64_t integer(int64_t min, int64_t max = kUnbounded) const;
  uint64_t integer_bits() const;  // of any signed or unsigned 64-bit integer
  float number(float min, float max = std::numeric_limits<float>::max()) const;
  std::vector<TokenId> token_ids(int64_t vocabulary_size) const;
  std::string object_text() const;
  const Json& json() const { return value(); }
  const Json& object_or_null() const;

  // `problem` follows the field's name, as in "must not be empty".
  [[noreturn]] void reject(std::string_view problem) const;
  [[noreturn]] void reject_unsupported(std::string_view problem) const;

  const std::string& path() const { return path_; }

 private:
  Field(const Json* value, std::string path);

  const Json& value() const;
  void expect(bool holds, std::string_view kind) const;
  std::string member_path(std::string_view key) const;
  [[noreturn]] void raise(std::string code, std::string_view problem) const;

  const Json* value_;
  std::string path_;
};

}  // namespace tacit
