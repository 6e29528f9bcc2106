// Calls with a pair of tags around each value: GLM's, DeepSeek-V3.2's and Qwen3-Coder's.

#include <optional>
#include <utility>

#include "chat/json.h"
#include "chat/parser/call_reader.h"
#include "chat/white_space.h"

namespace tacit {
namespace {

// The value of `name` in a text such as ` name="path" string="true"`, if it has nothing else.
std::optional<std::string_view> attribute(std::string_view header, std::string_view name) {
  std::optional<std::string_view> found;
  for (size_t equals = 0; (equals = header.find('=')) != std::string_view::npos;) {
    const std::string_view key = trimmed(header.substr(0, equals));
    header = trimmed(header.substr(equals + 1));
    if (!header.starts_with('"') && !header.starts_with('\'')) return std::nullopt;
    const size_t end = header.find(header.front(), 1);
    if (end == std::string_view::npos) return std::nullopt;
    const std::string_view value = header.substr(1, end - 1);
    const bool is_flag = key == "string" && (value == "true" || value == "false");
    if ((key != "name" && !is_flag) || (key == name && found)) return std::nullopt;
    if (key == name) found = value;
    header.remove_prefix(end + 1);
  }
  return is_blank(header) ? found : std::nullopt;
}

std::string_view name_in(std::string_view header) {
  constexpr std::string_view kCloseKey = "</arg_key>";
  header = trimmed(header);
  if (header.ends_with(kCloseKey)) header.remove_suffix(kCloseKey.size());
  return attribute(header, "name").value_or(trimmed(header));
}

// The schema decides between what the model's own `string` attribute leaves open or gets wrong.
ValueTypes narrowed(ValueTypes types, std::optional<std::string_view> is_string) {
  if (is_string == "true" && types.allows(ValueTypes::kString)) return {ValueTypes::kString};
  if (is_string == "false" && types.bits != ValueTypes::kString) {
    return {static_cast<uint8_t>((types.bits == 0 ? 0xff : types.bits) & ~ValueTypes::kString)};
  }
  return types;
}

// One value, as JSON. A string streams; anything else waits until it is whole and can be checked.
class ValueWriter {
 public:
  ValueWriter(ValueTypes types, bool padded, SegmentWriter& writer)
      : types_(types), padded_(padded), writer_(writer) {}

  void add(std::string_view text) {
    for (const char c : text) {
      if (padded_ && std::exchange(at_start_, false) && c == '\n') continue;
      if (std::exchange(holds_line_break_, false)) add_content('\n');
      holds_line_break_ = padded_ && c == '\n';
      if (!holds_line_break_) add_content(c);
    }
  }

  void close() { writer_.add_arguments(streams_ ? "\"" : types_.to_json(held_)); }

  void cut() {
    if (!streams_) start_string();
  }

 private:
  // Text that is undecided after this many bytes waits to the end, which keeps the work linear.
  static constexpr size_t kDecisiveBytes = 256;

  void add_content(char c) {
    if (streams_) return writer_.add_arguments(json_escape({&c, 1}));
    held_ += c;
    if (held_.size() <= kDecisiveBytes && types_.must_be_string(held_)) start_string();
  }

  void start_string() {
    streams_ = true;
    writer_.add_arguments('"' + json_escape(held_));
  }

  ValueTypes types_;
  bool padded_;
  SegmentWriter& writer_;
  std::string held_;
  bool streams_ = false;
  bool at_start_ = true;
  bool holds_line_break_ = false;
};

class TaggedCallReader final : public CallReader {
 public:
  TaggedCallReader(std::string_view opening, const ParserOptions& options, SegmentWriter& writer)
      : CallReader(options, writer),
        opening_(opening),
        ends_at_angle_(options.calls->markers.open_value.empty()) {}

  Status read(Lexeme lexeme) override {
    switch (state_) {
      case State::kName:
        return read_name(lexeme);
      case State::kBetween:
        return read_between(lexeme);
      case State::kKey:
        return read_key(lexeme);
      case State::kValue:
        return read_value(lexeme);
      case State::kMaybeEnded:
        return read_after_value(lexeme);
    }
    return Status::kReading;
  }

  void finish(bool cut_short) override {
    if (state_ == State::kName) {
      if (cut_short || !options_.tools->has(name_in(held_))) return give_up();
      open();
    }
    if (state_ == State::kKey) stray_ += held_;
    if (value_ && cut_short && state_ == State::kValue) {
      value_->cut();
    } else if (value_) {
      value_->close();
    }
    if (!cut_short) return close();
    if (!is_blank(stray_)) writer_.add_text(stray_);
  }

 private:
  enum class State {
    kName,
    kBetween,
    kKey,
    kValue,
    kMaybeEnded,  // a closing marker is part of the value unless the right thing follows it
  };

  static bool closes_call(Marker marker) {
    return marker == Marker::kCloseCall || marker == Marker::kCloseSection ||
           marker == Marker::kOpenCall || marker == Marker::kOpenSection;
  }

  Status read_name(Lexeme lexeme) {
    const bool ends_line = !ends_at_angle_ && lexeme.is('\n') && has_name_;
    const bool ends_tag = ends_at_angle_ && lexeme.is('>');
    if (lexeme.marker == Marker::kNone && !ends_line && !ends_tag) {
      held_ += lexeme.text;
      has_name_ = has_name_ || !is_blank(lexeme.text);
      return Status::kReading;
    }
    if (!is_plausible(name_in(held_))) {
      give_up();
      return Status::kEndedBefore;
    }
    open();
    return lexeme.marker == Marker::kNone ? Status::kReading : read_between(lexeme);
  }

  Status read_between(Lexeme lexeme) {
    if (closes_call(lexeme.marker)) {
      close();
      return lexeme.marker == Marker::kCloseCall ? Status::kEnded : Status::kEndedBefore;
    }
    if (lexeme.marker == Marker::kOpenKey) {
      held_.clear();
      state_ = State::kKey;
    } else {
      stray_ += lexeme.text;
    }
    return Status::kReading;
  }

  Status read_key(Lexeme lexeme) {
    if (ends_at_angle_ ? lexeme.is('>') : lexeme.marker == Marker::kOpenValue) {
      const std::string_view key = name_in(held_);
      writer_.add_arguments((std::exchange(has_member_, true) ? ", " : "") + json_string(key) +
                            ": ");
      value_.emplace(narrowed(options_.tools->of(name_, key), attribute(held_, "string")),
                     options_.calls->padded_values, writer_);
      state_ = State::kValue;
    } else if (closes_call(lexeme.marker) || lexeme.marker == Marker::kOpenKey) {
      stray_ += held_;
      state_ = State::kBetween;
      return read_between(lexeme);
    } else {
      held_ += lexeme.text;
    }
    return Status::kReading;
  }

  Status read_value(Lexeme lexeme) {
    if (lexeme.marker == Marker::kCloseValue || lexeme.marker == Marker::kCloseCall) {
      held_ = lexeme.text;
      value_was_closed_ = lexeme.marker == Marker::kCloseValue;
      state_ = State::kMaybeEnded;
    } else {
      value_->add(lexeme.text);
    }
    return Status::kReading;
  }

  Status read_after_value(Lexeme lexeme) {
    if (is_blank(lexeme.text)) {
      held_ += lexeme.text;
      return Status::kReading;
    }
    const bool within_call =
        lexeme.marker == Marker::kOpenKey || lexeme.marker == Marker::kCloseCall;
    if (within_call ? value_was_closed_ : closes_call(lexeme.marker)) {
      value_->close();
      value_.reset();
      state_ = State::kBetween;
      return read_between(lexeme);
    }
    value_->add(held_);
    state_ = State::kValue;
    return read_value(lexeme);
  }

  void open() {
    name_ = name_in(held_);
    writer_.open_call(name_);
    writer_.add_arguments("{");
    state_ = State::kBetween;
  }

  void close() {
    writer_.add_arguments("}");
    writer_.close_call();
    writer_.add_text(trimmed(stray_));
  }

  void give_up() { writer_.add_text(opening_ + held_); }

  std::string opening_;
  bool ends_at_angle_;
  State state_ = State::kName;
  std::string name_;
  std::string held_;   // the name, the key, or what may have ended the value
  std::string stray_;  // text outside the tags, which follows the call as text
  std::optional<ValueWriter> value_;
  bool has_name_ = false;
  bool has_member_ = false;
  bool value_was_closed_ = false;
};

}  // namespace

std::unique_ptr<CallReader> read_tagged_call(std::string_view opening, const ParserOptions& options,
                                             SegmentWriter& writer) {
  return std::make_unique<TaggedCallReader>(opening, options, writer);
}

}  // namespace tacit
