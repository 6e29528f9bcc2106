#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chat/parser/code_tracker.h"
#include "chat/parser/options.h"
#include "chat/segment.h"
#include "chat/stop_strings.h"

namespace tacit {

// Collects the segments of a reply. It applies the stop strings, gives calls their ids, and drops
// the white space that only sets the parts of a reply apart.
class SegmentWriter {
 public:
  // `options` must outlive this.
  explicit SegmentWriter(const ParserOptions& options);

  // Another token of the reply is about to be read.
  void count_token() { ++tokens_; }

  void add_reasoning(std::string_view text);
  void end_reasoning();
  void add_text(std::string_view text);

  // `number` is the one that the model gave the call.
  void open_call(std::string_view name, std::optional<int64_t> number = std::nullopt);
  void add_arguments(std::string_view text);
  void close_call();

  // Gives up the text that was held back.
  void finish();

  // What has been added since the last call of this.
  std::vector<Segment> take() { return std::exchange(segments_, {}); }

  // Of the text since the last call.
  const CodeTracker& code() const { return code_; }
  void forget_code() { code_ = {}; }

  bool has_text() const { return has_text_; }
  int64_t calls() const { return calls_; }
  bool has_unended_call() const { return closed_calls_ < calls_; }
  const std::optional<std::string>& stop_string() const { return stop_strings_.match(); }

  // Whether the reply has to end here. Whatever is added afterwards is ignored.
  bool stopped() const { return stop_string() || (options_.single_call && closed_calls_ > 0); }

 private:
  void add(Segment::Kind kind, std::string_view text);
  void release_text(std::string_view text);
  void end_arguments();
  std::string make_id(std::string_view name, std::optional<int64_t> number);

  const ParserOptions& options_;
  std::vector<Segment> segments_;
  StopStrings stop_strings_;
  CodeTracker code_;
  std::string_view skipped_;  // characters that cannot start the next text
  std::string held_;          // white space that is dropped if its segment ends there
  std::string arguments_;     // their end, if that is an escape which is not yet whole
  int64_t next_number_;
  int64_t tokens_ = 0;
  int64_t calls_ = 0;
  int64_t closed_calls_ = 0;
  bool has_reasoning_ = false;
  bool has_text_ = false;
};

}  // namespace tacit
