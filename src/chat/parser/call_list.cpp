// Calls as the elements of one JSON list, which is how Granite writes them. No marker closes it.

#include <utility>

#include "chat/parser/call_reader.h"
#include "chat/white_space.h"

namespace tacit {
namespace {

class CallListReader final : public CallReader {
 public:
  CallListReader(std::string_view opening, const ParserOptions& options, SegmentWriter& writer)
      : CallReader(opening, options, writer), held_(opening), calls_before_(writer.calls()) {}

  Status read(Lexeme lexeme) override {
    if (!element_ && lexeme.is('{')) {
      // If it turns out to be no call, what led up to it is text too.
      element_ = read_json_call(std::exchange(held_, {}), options_, writer_);
      calls_before_element_ = writer_.calls();
    }
    return element_ ? read_element(lexeme) : read_between(lexeme);
  }

  void finish(CallEnd end) override {
    if (element_) return element_->finish(end);
    if (!has_call()) writer_.add_text(held_);
  }

 private:
  bool has_call() const { return writer_.calls() > calls_before_; }

  Status read_element(Lexeme lexeme) {
    const Status status = element_->read(lexeme);
    if (status == Status::kReading) return status;
    element_.reset();
    const bool was_call = writer_.calls() > calls_before_element_;
    return was_call && status == Status::kEnded ? Status::kReading : status;
  }

  // Brackets and commas may be missing, and a brace too many says nothing.
  Status read_between(Lexeme lexeme) {
    if (has_call() && lexeme.is(']')) return Status::kEnded;
    const bool is_punctuation = has_call() ? lexeme.is(',') || lexeme.is('}') : lexeme.is('[');
    if (!is_punctuation && !is_blank(lexeme.text)) {
      finish(CallEnd::kMarked);
      return Status::kEndedBefore;
    }
    held_ += lexeme.text;
    return Status::kReading;
  }

  std::string held_;  // the marker, and what has come since it or since the last element
  int64_t calls_before_;
  int64_t calls_before_element_ = 0;
  std::unique_ptr<CallReader> element_;
};

}  // namespace

std::unique_ptr<CallReader> read_call_list(std::string_view opening, const ParserOptions& options,
                                           SegmentWriter& writer) {
  return std::make_unique<CallListReader>(opening, options, writer);
}

}  // namespace tacit
