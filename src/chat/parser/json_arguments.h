#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "chat/parser/json_mender.h"
#include "chat/parser/segment_writer.h"

namespace tacit {

// Follows the text of a JSON object, from after its opening brace. It checks nothing.
class ObjectScanner {
 public:
  // Returns whether `c` is part of a member's value.
  bool push(char c);

  bool in_string() const { return quote_ != 0; }
  bool closed() const { return depth_ == 0; }
  const std::string& key() const { return key_; }  // of the latest value

 private:
  size_t depth_ = 1;
  std::string key_text_;
  std::string key_;
  char quote_ = 0;
  char last_ = '{';  // that is not white space
  bool in_value_ = false;
  bool escaped_ = false;
};

// Streams arguments that the model writes as JSON.
class JsonArguments {
 public:
  JsonArguments(SchemaPlace place, SegmentWriter& writer)
      : place_(std::move(place)), writer_(writer) {}

  // Returns false, and takes nothing, once the object is complete.
  bool push(char c);

  bool has_begun() const { return object_ || !before_.empty(); }
  bool in_string() const { return object_ && object_->in_string(); }
  bool is_complete() const;

  // Only this writes the last brace, so the arguments of a call that is cut short do not parse.
  void close();
  void cut();

 private:
  SchemaPlace place_;
  SegmentWriter& writer_;
  std::string before_;  // what came instead of an opening brace
  std::optional<JsonMender> object_;
  std::string last_bracket_;
};

}  // namespace tacit
