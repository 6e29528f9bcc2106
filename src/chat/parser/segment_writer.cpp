#include "chat/parser/segment_writer.h"

#include <fmt/core.h>

#include <utility>

#include "chat/json.h"
#include "chat/random_id.h"
#include "chat/white_space.h"

namespace tacit {

SegmentWriter::SegmentWriter(const ParserOptions& options)
    : options_(options),
      stop_strings_(options.stop_strings, options.keep_stop_string),
      code_(options.begun_code),
      next_number_(options.earlier_calls) {}

void SegmentWriter::add_reasoning(std::string_view text) {
  if (options_.trim_reasoning && text == "\n") {
    if (has_reasoning_) held_ += text;
    return;
  }
  has_reasoning_ = true;
  add(Segment::Kind::kReasoning, std::exchange(held_, {}).append(text));
}

void SegmentWriter::end_reasoning() {
  held_.clear();
  if (!options_.verbatim) skipped_ = "\r\n";
}

void SegmentWriter::add_text(std::string_view text) {
  end_arguments();
  const size_t start = text.find_first_not_of(skipped_);
  if (start == std::string_view::npos || stopped()) return;
  skipped_ = {};
  has_text_ = has_text_ || !is_blank(text);
  for (const char c : text.substr(start)) code_.push(c);
  release_text(stop_strings_.push(text.substr(start), tokens_ > options_.min_tokens));
}

void SegmentWriter::release_text(std::string_view text) {
  const size_t end =
      options_.calls == nullptr ? text.size() : text.find_last_not_of(kWhiteSpace) + 1;
  if (end > 0) add(Segment::Kind::kText, std::exchange(held_, {}).append(text.substr(0, end)));
  held_ += text.substr(end);
}

void SegmentWriter::open_call(std::string_view name, std::optional<int64_t> number) {
  if (stopped()) return;
  end_arguments();
  release_text(stop_strings_.finish());
  // White space after text stays held, to part that text from any that follows the calls.
  if (!has_text_) held_.clear();
  skipped_ = kWhiteSpace;
  forget_code();
  ++calls_;
  segments_.push_back(
      {.kind = Segment::Kind::kCall, .id = make_id(name, number), .name = std::string(name)});
}

void SegmentWriter::add_arguments(std::string_view text) {
  if (stopped()) return;
  // Strict JSON parsers refuse half a surrogate pair, and a client would lose the whole reply.
  arguments_ += text;
  add(Segment::Kind::kCall, take_mended_json(arguments_, /*is_last=*/false));
}

void SegmentWriter::end_arguments() {
  if (!arguments_.empty())
    add(Segment::Kind::kCall, take_mended_json(arguments_, /*is_last=*/true));
}

void SegmentWriter::close_call() {
  if (stopped()) return;
  end_arguments();
  append_segment(segments_, {.kind = Segment::Kind::kCall, .ends_call = true});
  ++closed_calls_;
  skipped_ = kWhiteSpace;
}

void SegmentWriter::finish() {
  end_arguments();
  release_text(stop_strings_.finish());
  if (skipped_.empty()) add(Segment::Kind::kText, std::exchange(held_, {}));
}

void SegmentWriter::add(Segment::Kind kind, std::string_view text) {
  if (!text.empty()) append_segment(segments_, {.kind = kind, .text = std::string(text)});
}

std::string SegmentWriter::make_id(std::string_view name, std::optional<int64_t> number) {
  if (!options_.calls->numbered) return random_id(options_.id_prefix);
  if (options_.trust_numbers && number > next_number_) next_number_ = *number;
  return fmt::format("functions.{}:{}", name, next_number_++);
}

}  // namespace tacit
