#include "chat/jinja/value.h"

#include <algorithm>

#include "base/error.h"

namespace tacit::jinja {

Object::Object() {
  constexpr size_t kTypicalBytes = 256;
  Budget::spend(2);
  allocation_.resize(kTypicalBytes);
}

Value Object::attribute(const Value& name) {
  return Undefined{name.text()};
}

Value Object::call(const Arguments& /*arguments*/) {
  fail("expected a function, not {}", type_name());
}

Value::Value(Dict dict) : data_(std::make_shared<const Dict>(std::move(dict))) {}

Value::Value(uint64_t integer) : data_(integer) {
  if (std::in_range<int64_t>(integer)) data_ = static_cast<int64_t>(integer);
}

Value::~Value() = default;
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;

const Dict* Value::as_dict() const {
  const auto* dict = as<std::shared_ptr<const Dict>>();
  return dict != nullptr ? dict->get() : nullptr;
}

Object* Value::as_object() const {
  const auto* object = as<std::shared_ptr<Object>>();
  return object != nullptr ? object->get() : nullptr;
}

int64_t Value::integer() const {
  if (is<bool>()) return *as<bool>() ? 1 : 0;
  if (!is<int64_t>()) fail_expecting("a 64-bit integer");
  return *as<int64_t>();
}

double Value::number() const {
  if (is<double>()) return *as<double>();
  if (is<uint64_t>()) return static_cast<double>(*as<uint64_t>());
  if (!is_integer()) fail_expecting("a number");
  return static_cast<double>(integer());
}

const Text& Value::text() const {
  if (!is<Text>()) fail_expecting("a string");
  return *as<Text>();
}

const Dict& Value::dict() const {
  const Dict* dict = as_dict();
  if (dict == nullptr) fail_expecting("a dict");
  return *dict;
}

void Value::fail_expecting(std::string_view expected) const {
  require_defined();
  fail("expected {}, not {}", expected, type_name());
}

void Value::require_defined() const {
  if (const auto* undefined = as<Undefined>()) {
    fail("{} is undefined",
         undefined->name.empty() ? "a value" : in_quotes(undefined->name.view()));
  }
}

bool Value::truthy() const {
  if (const auto* boolean = as<bool>()) return *boolean;
  if (const auto* text = as<Text>()) return !text->empty();
  if (const auto* list = as<List>()) {
    return list->size() > 0 || list->kind() == List::Kind::kGenerator;
  }
  if (const auto* range = as<Range>()) return range->size > 0;
  if (const Dict* dict = as_dict()) return dict->size() > 0;
  if (is_number()) return number() != 0;
  return as_object() != nullptr;
}

std::string_view Value::type_name() const {
  if (is<Undefined>()) return "an undefined value";
  if (is<None>()) return "none";
  if (is<bool>()) return "a boolean";
  if (is<double>()) return "a float";
  if (is_number()) return "an integer";
  if (is<Text>()) return "a string";
  if (is<List>()) return as<List>()->kind() == List::Kind::kTuple ? "a tuple" : "a list";
  if (is<Range>()) return "a range";
  const Object* object = as_object();
  return object != nullptr ? object->type_name() : "a dict";
}

int64_t Value::depth() const {
  if (const auto* list = as<List>()) return list->depth();
  if (const Dict* dict = as_dict()) return dict->depth();
  if (const Object* object = as_object()) return object->depth();
  return 0;
}

int64_t depth_around(const Value& item) {
  const int64_t depth = item.depth() + 1;
  if (depth > kMaxValueDepth) fail("a value is nested more than {} levels deep", kMaxValueDepth);
  return depth;
}

std::string in_quotes(std::string_view text) {
  size_t end = std::min<size_t>(text.size(), 60);
  while (end > 0 && end < text.size() && is_continuation(text[end])) --end;
  return fmt::format("'{}{}'", text.substr(0, end), end < text.size() ? "..." : "");
}

}  // namespace tacit::jinja
