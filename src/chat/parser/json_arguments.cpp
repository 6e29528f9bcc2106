#include "chat/parser/json_arguments.h"

#include <utility>

#include "chat/json.h"
#include "chat/white_space.h"

namespace tacit {

bool ObjectScanner::push(char c) {
  if (in_string_) {
    in_string_ = escaped_ || c != '"';
    escaped_ = !escaped_ && c == '\\';
  } else if (closers_.size() == 1 && (c == ',' || c == '}')) {
    if (c == '}') closers_.clear();
    key_text_.clear();
    in_value_ = false;
    return false;
  } else if (closers_.size() == 1 && c == ':' && !in_value_) {
    key_ = parse_json_string(std::exchange(key_text_, {})).value_or("");
    in_value_ = true;
    return false;
  } else if (closers_.size() == 1 && is_blank({&c, 1})) {
    return false;
  } else if (c == '{' || c == '[') {
    closers_ += c == '{' ? '}' : ']';
  } else if ((c == '}' || c == ']') && closers_.size() > 1) {
    closers_.pop_back();
  } else {
    in_string_ = c == '"';
  }
  if (!in_value_) key_text_ += c;
  return in_value_;
}

bool JsonArguments::push(char c) {
  if (object_) {
    if (object_->closed()) return false;
    push_in_object(c);
  } else if (c == '{' &&
             (before_.empty() || trimmed(before_) == "```" || trimmed(before_) == "```json")) {
    before_.clear();
    object_.emplace();
    writer_.add_arguments("{");
  } else if (!before_.empty() || !is_blank({&c, 1})) {
    before_ += c;
  }
  return true;
}

void JsonArguments::push_in_object(char c) {
  const bool is_raw_control = object_->in_string() && static_cast<uint8_t>(c) < ' ';
  const std::string text = is_raw_control ? json_escape({&c, 1}) : std::string(1, c);
  const bool was_in_value = std::exchange(in_value_, object_->push(c));
  if (!in_value_) release_value();
  if (in_value_ && !was_in_value) {
    const ValueTypes types = types_.of(tool_, object_->key());
    const bool is_scalar = c == '-' || c == 't' || c == 'f' || (c >= '0' && c <= '9');
    holds_value_ = c == '"' ? !types.allows(ValueTypes::kString)
                            : is_scalar && types.bits == ValueTypes::kString;
  }
  if (holds_value_) {
    held_ += text;
  } else if (!object_->closed()) {
    writer_.add_arguments(text);
  }
}

void JsonArguments::release_value() {
  if (!std::exchange(holds_value_, false)) return;
  writer_.add_arguments(types_.of(tool_, object_->key()).to_json(std::exchange(held_, {})));
}

void JsonArguments::close() {
  if (!object_) {
    // Some models put the object into a string.
    std::string text = std::exchange(before_, {});
    text = parse_json_string(text).value_or(text);
    const bool is_none = is_blank(text) || trimmed(text) == "null";
    return writer_.add_arguments(is_none ? "{}" : trimmed(text));
  }
  // A string that never closed has swallowed the end of the call, and cannot be mended.
  if (in_string()) return cut();
  release_value();
  writer_.add_arguments(object_->closed() ? "}" : object_->closing_text());
}

void JsonArguments::cut() {
  writer_.add_arguments(object_ ? held_ : '{' + before_);
}

}  // namespace tacit
