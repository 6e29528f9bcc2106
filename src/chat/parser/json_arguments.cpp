#include "chat/parser/json_arguments.h"

#include <utility>

#include "chat/white_space.h"

namespace tacit {

bool ObjectScanner::push(char c) {
  const bool is_space = is_blank({&c, 1});
  const char last = is_space ? last_ : std::exchange(last_, c);
  if (in_string()) {
    if (!escaped_ && c == quote_) quote_ = 0;
    escaped_ = !escaped_ && c == '\\';
  } else if (depth_ == 1 && (c == ',' || c == '}')) {
    if (c == '}') depth_ = 0;
    key_text_.clear();
    in_value_ = false;
    return false;
  } else if (depth_ == 1 && c == ':' && !in_value_) {
    key_ = mended_string(key_text_).value_or(key_text_);
    key_text_.clear();
    in_value_ = true;
    return false;
  } else if (depth_ == 1 && is_space) {
    return false;
  } else if (c == '{' || c == '[') {
    ++depth_;
  } else if ((c == '}' || c == ']') && depth_ > 1) {
    --depth_;
  } else if (c == '"' || (c == '\'' && std::string_view("{[,:").find(last) != std::string::npos)) {
    quote_ = c;
  }
  if (!in_value_) key_text_ += c;
  return in_value_;
}

bool JsonArguments::push(char c) {
  if (object_ && object_->depth() == 0) return false;
  if (!object_ && c == '{' &&
      (before_.empty() || trimmed(before_) == "```" || trimmed(before_) == "```json")) {
    before_.clear();
    object_.emplace(place_);
  }
  if (!object_) {
    if (!before_.empty() || !is_blank({&c, 1})) before_ += c;
    return true;
  }
  object_->push(c);
  std::string text = object_->take();
  if (object_->depth() == 0) {
    last_bracket_ = text.back();
    text.pop_back();
  }
  writer_.add_arguments(text);
  return true;
}

bool JsonArguments::is_complete() const {
  return object_ ? object_->depth() == 0 : mended_json(before_).has_value();
}

void JsonArguments::close() {
  if (object_) {
    object_->finish(/*close_brackets=*/true);
    return writer_.add_arguments(object_->take() + last_bracket_);
  }
  // Some models put the object into a string.
  const std::string text = mended_string(before_).value_or(before_);
  const std::string json = mended_json(text, place_).value_or(std::string(trimmed(text)));
  writer_.add_arguments(json.empty() || json == "null" ? "{}" : json);
}

void JsonArguments::cut() {
  if (object_) object_->finish(/*close_brackets=*/false);
  writer_.add_arguments(object_ ? object_->take() : '{' + before_);
}

}  // namespace tacit
