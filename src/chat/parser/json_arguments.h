#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "chat/parser/segment_writer.h"
#include "chat/parser/value_types.h"

namespace tacit {

// Follows the text of a JSON object, from after its opening brace. It checks nothing.
class ObjectScanner {
 public:
  // Returns whether `c` is part of a member's value.
  bool push(char c);

  bool in_string() const { return in_string_; }
  bool closed() const { return closers_.empty(); }
  const std::string& key() const { return key_; }  // of the latest value

  // The brackets that are still open, as the text that would close them.
  std::string closing_text() const { return {closers_.rbegin(), closers_.rend()}; }

 private:
  std::string closers_ = "}";
  std::string key_text_;
  std::string key_;
  bool in_value_ = false;
  bool in_string_ = false;
  bool escaped_ = false;
};

// Streams arguments that the model writes as JSON. They keep their spelling, except that raw line
// breaks in strings are escaped, and that quotes are added or removed where the schema asks.
class JsonArguments {
 public:
  JsonArguments(std::string tool, const ToolTypes& types, SegmentWriter& writer)
      : tool_(std::move(tool)), types_(types), writer_(writer) {}

  // Returns false, and takes nothing, once the object is complete.
  bool push(char c);

  bool in_string() const { return object_ && object_->in_string(); }

  // Only this writes the last brace, so the arguments of a call that is cut short do not parse.
  void close();
  void cut();

 private:
  void push_in_object(char c);
  void release_value();

  std::string tool_;
  const ToolTypes& types_;
  SegmentWriter& writer_;
  std::string before_;  // what came instead of an opening brace
  std::optional<ObjectScanner> object_;
  bool in_value_ = false;
  bool holds_value_ = false;
  std::string held_;  // a value whose type is not the schema's
};

}  // namespace tacit
