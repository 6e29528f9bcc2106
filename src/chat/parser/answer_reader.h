#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "chat/parser/call_reader.h"
#include "chat/parser/code_tracker.h"
#include "chat/parser/unopened_call.h"

namespace tacit {

// Parts what follows the reasoning into text and calls.
class AnswerReader {
 public:
  // Both must outlive this.
  AnswerReader(const ParserOptions& options, SegmentWriter& writer)
      : options_(options), writer_(writer) {}

  void read(Lexeme lexeme);
  void finish(bool cut_short);

  bool in_call() const { return call_ || span_ || unopened_; }  // or in what may be one

 private:
  // Markup after backticks that have yet to be closed.
  struct OpenSpan {
    CodeTracker code;
    bool starts_with_marker;
    LexemeLog held;
  };

  // Each returns whether it has taken the lexeme.
  bool read_in_call(Lexeme lexeme);
  bool read_in_span(Lexeme lexeme);
  bool read_in_unopened(Lexeme lexeme);

  void read_marker(Lexeme lexeme);
  void read_text(Lexeme lexeme);
  bool is_stray(Lexeme lexeme) const;
  void show(std::string_view text);
  void open_call(std::string_view marker, bool is_object = false);
  LexemeLog settle(bool cut_short);

  const ParserOptions& options_;
  SegmentWriter& writer_;
  std::unique_ptr<CallReader> call_;  // the one being read
  int64_t calls_before_ = 0;          // it
  std::optional<OpenSpan> span_;
  std::optional<UnopenedCall> unopened_;
  std::string lead_;      // a section's opening and white space, which a call would swallow
  char previous_ = '\n';  // the last byte of text
  bool just_opened_ = false;
  bool in_section_ = false;
  bool follows_call_ = false;
  bool shows_markup_ = false;  // markup has been given back as text, so its closing tags are too
};

}  // namespace tacit
