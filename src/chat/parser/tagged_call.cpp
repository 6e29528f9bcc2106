// Calls with a pair of tags around each value: GLM's, DeepSeek-V3.2's and Qwen3-Coder's.

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "chat/json.h"
#include "chat/parser/call_header.h"
#include "chat/parser/call_reader.h"
#include "chat/parser/nested_markup.h"
#include "chat/parser/tagged_value.h"
#include "chat/white_space.h"

namespace tacit {
namespace {

class TaggedCallReader final : public CallReader {
 public:
  TaggedCallReader(std::string_view opening, const ParserOptions& options, SegmentWriter& writer)
      : CallReader(opening, options, writer),
        syntax_(*options.calls),
        ends_at_angle_(syntax_.markers.open_value.empty()),
        unopened_(opening) {}

  Status read(Lexeme lexeme) override {
    if (json_) return json_->read(lexeme);
    const Status status = read_in_state(lexeme);
    if (!is_open_) unopened_ += lexeme.text;
    return status;
  }

  LexemeLog settle(bool cut_short) override {
    if (state_ != State::kNested) return {};
    const LexemeLog nested = std::exchange(nested_, {});
    const auto runs = nested.runs();
    const auto is_new = [this](std::string_view key, bool by_id) { return is_new_key(key, by_id); };
    const size_t end = end_of_value(runs, syntax_, is_new, cut_short).value_or(runs.size());
    for (const LexemeLog::Run& run : runs.first(end)) add_to_value(run.marker, run.text);
    // It has swallowed the start of another call, and that call's closing tag ends it.
    const auto count = [&](Marker marker) {
      return std::ranges::count(runs.first(end), marker, &LexemeLog::Run::marker);
    };
    const Marker opening = ends_at_angle_ ? Marker::kOpenKey : Marker::kOpenValue;
    in_doubt_ = in_doubt_ ||
                (runs[0].by_id && value_has_bounds_ && count(opening) > count(Marker::kCloseValue));
    state_ = State::kValue;
    if (end < runs.size() && runs[end].marker == Marker::kOpenKey) end_value(/*was_closed=*/false);
    return LexemeLog(runs.subspan(end));
  }

  void finish(CallEnd end) override {
    if (json_) return json_->finish(end);
    const bool cut_short = end == CallEnd::kCutShort;
    if (state_ == State::kName) {
      if (cut_short || !options_.tools->has(name_in_tag(header_))) return give_up();
      take_name(name_in_tag(header_));
    }
    if (state_ == State::kMaybeEnded && header_.empty()) {
      // Only Qwen's "</function>" waits here for what follows it.
      const bool is_placed = !syntax_.padded_values || value_->at_line_start();
      const bool is_whole = closed_call_ && (closed_value_ || (!cut_short && is_placed));
      if (is_whole || closed_value_) end_value(closed_value_);
      if (is_whole) return close();
    }
    if (!is_open_ && !is_blank(stray_)) return give_up();
    if (value_) {
      value_->add(cut_short && header_.empty() ? "" : held_);
      value_->cut();
    } else if (cut_short && state_ != State::kBetween && header_.size() <= kLongestHeader) {
      cut_key();
    } else if (state_ != State::kBetween) {
      stray_ += header_;
    }
    in_doubt_ = in_doubt_ || cut_short || state_ != State::kBetween || !is_blank(stray_) ||
                !parameters().has_required(keys_);
    close();
  }

 private:
  enum class State {
    kName,
    kBetween,
    kKey,
    kAfterKey,
    kValue,
    kMaybeEnded,  // a closing marker is part of the value unless the right thing follows it
    kNested,      // the value has met a key's opening, and the rest of the reply decides
  };

  const ToolTypes::Parameters& parameters() const { return options_.tools->of(name_); }

  bool ends_key(Lexeme lexeme) const {
    return ends_at_angle_
               ? lexeme.is('>')
               : lexeme.marker == Marker::kCloseKey || lexeme.marker == Marker::kOpenValue;
  }

  // Special tokens vouch for a key that the schema does not name.
  bool is_new_key(std::string_view key, bool by_id) const {
    const ToolTypes::Keys& named = parameters().named;
    return !keys_.contains(key) &&
           (named.contains(key) || ((by_id || named.empty()) && looks_like_name(key)));
  }

  Status read_in_state(Lexeme lexeme) {
    switch (state_) {
      case State::kName:
        return read_name(lexeme);
      case State::kBetween:
        return read_between(lexeme);
      case State::kKey:
        return read_key(lexeme);
      case State::kAfterKey:
        return read_after_key(lexeme);
      case State::kValue:
        return read_value(lexeme);
      case State::kMaybeEnded:
        return read_after_value(lexeme);
      case State::kNested:
        nested_.add(lexeme);
    }
    return Status::kReading;
  }

  Status read_name(Lexeme lexeme) {
    const bool is_terminator =
        ends_at_angle_ ? lexeme.is('>') : lexeme.is('\n') && !is_blank(header_);
    if (lexeme.marker == Marker::kNone && !is_terminator && !lexeme.is('{')) {
      header_ += lexeme.text;
      return header_.size() > kLongestHeader ? give_up_before() : Status::kReading;
    }
    const bool closes_itself = lexeme.is('>') && strip_slash();
    const std::string name(name_in_tag(header_));
    if (lexeme.marker == Marker::kCloseKey || lexeme.marker == Marker::kOpenValue) {
      const std::optional<size_t> end = end_of_tool_name(name, *options_.tools);
      if (!end && !options_.tools->has(name)) return give_up_before();
      take_name(name.substr(0, end.value_or(name.size())));
      stray_ = name.substr(name_.size());
      return read_between(lexeme);
    }
    if (!is_plausible(name)) return give_up_before();
    take_name(name);
    if (!closes_itself) return is_terminator ? Status::kReading : read_between(lexeme);
    close();
    return Status::kEnded;
  }

  Status read_between(Lexeme lexeme) {
    if (bounds_call(lexeme.marker)) {
      if (!is_open_ && !is_blank(stray_)) return give_up_before();
      if (!is_open_ && lexeme.marker != Marker::kCloseCall && !options_.tools->has(name_)) {
        return give_up_before();
      }
      close();
      return lexeme.marker == Marker::kCloseCall ? Status::kEnded : Status::kEndedBefore;
    }
    if (lexeme.marker == Marker::kOpenKey) {
      open();
      header_.clear();
      state_ = State::kKey;
    } else if (ends_key(lexeme) && stray_.size() <= kLongestHeader &&
               is_new_key(name_in_tag(stray_), lexeme.by_id)) {
      open();
      header_ = std::exchange(stray_, {});
      return read_key(lexeme);
    } else if (lexeme.marker == Marker::kCloseValue && !is_blank(stray_)) {
      return read_keyless_value(lexeme);
    } else if (!is_open_ && lexeme.is('{') && stray_.size() <= kLongestHeader && is_blank(stray_)) {
      json_ = read_json_arguments(name_, options_, writer_);
      return json_->read(lexeme);
    } else if (lexeme.marker != Marker::kCloseValue && lexeme.marker != Marker::kCloseReasoning) {
      stray_ += lexeme.text;
      if (!is_open_ && !is_blank(lexeme.text) && !options_.tools->has(name_)) {
        return give_up_before();
      }
    }
    return Status::kReading;
  }

  // Only a tool with one parameter leaves no doubt whose value it is.
  Status read_keyless_value(Lexeme closing) {
    if (is_open_) {
      in_doubt_ = true;
      return Status::kReading;
    }
    std::string_view text = stray_;
    const bool has_tag = !ends_at_angle_ && text.starts_with(syntax_.markers.open_value);
    if (has_tag) text.remove_prefix(syntax_.markers.open_value.size());
    const ToolTypes::Keys& named = parameters().named;
    if (named.size() != 1 || text.find(*named.begin()) != std::string_view::npos ||
        text.find_first_of("<>") != std::string_view::npos) {
      return give_up_before();
    }
    open();
    header_ = *named.begin();
    start_value(/*padded=*/!has_tag);
    value_->add(text);
    stray_.clear();
    return read_value(closing);
  }

  Status read_key(Lexeme lexeme) {
    const bool lacks_angle = ends_at_angle_ && lexeme.is('\n') &&
                             header_.size() <= kLongestHeader &&
                             parameters().named.contains(name_in_tag(header_));
    if (lexeme.marker == Marker::kCloseKey) {
      held_.clear();
      state_ = State::kAfterKey;
    } else if (ends_key(lexeme) || lacks_angle) {
      const bool closes_itself = lexeme.is('>') && strip_slash();
      start_value(syntax_.padded_values && !lacks_angle);
      if (closes_itself) end_value(/*was_closed=*/true);
    } else if (bounds_call(lexeme.marker) || lexeme.marker == Marker::kOpenKey) {
      return drop_key(lexeme);
    } else {
      header_ += lexeme.text;
    }
    return Status::kReading;
  }

  Status read_after_key(Lexeme lexeme) {
    if (bounds_call(lexeme.marker) || lexeme.marker == Marker::kOpenKey) return drop_key(lexeme);
    if (lexeme.marker == Marker::kOpenValue) {
      start_value(/*padded=*/false);
    } else if (is_blank(lexeme.text)) {
      held_ += lexeme.text;
    } else if (lexeme.marker != Marker::kCloseKey) {
      const std::string space = held_;
      start_value(/*padded=*/syntax_.layout.before_string.find('\n') != std::string_view::npos);
      value_->add(space);
      return read_value(lexeme);
    }
    return Status::kReading;
  }

  // The key has no value, or its opening was doubled.
  Status drop_key(Lexeme lexeme) {
    in_doubt_ = in_doubt_ || !is_blank(header_);
    stray_ += header_;
    state_ = State::kBetween;
    return read_between(lexeme);
  }

  Status read_value(Lexeme lexeme) {
    const Marker marker = lexeme.marker;
    if (marker == Marker::kCloseValue || marker == Marker::kCloseCall ||
        marker == Marker::kCloseSection) {
      held_ = lexeme.text;
      closed_value_ = marker == Marker::kCloseValue;
      closed_call_ = !closed_value_;
      state_ = State::kMaybeEnded;
    } else if (marker == Marker::kOpenKey) {
      nested_.add(lexeme);
      state_ = State::kNested;
    } else if (marker != Marker::kOpenValue || !value_->is_empty() ||
               (!lexeme.by_id && value_->may_be_string())) {
      // The end of a key without its start: the value has swallowed that key.
      in_doubt_ = in_doubt_ || (marker == Marker::kOpenValue && !ends_at_angle_ &&
                                value_->text().ends_with(syntax_.markers.close_key));
      add_to_value(marker, lexeme.text);
    }
    return Status::kReading;
  }

  Status read_after_value(Lexeme lexeme) {
    const Marker marker = lexeme.marker;
    const bool may_go_on = closed_value_ && !closed_call_;
    if (header_.empty()) {
      // In ordinary tokens, the end of a call may be part of the value too.
      const bool awaits_section = marker == Marker::kCloseCall && syntax_.padded_values;
      if (is_blank(lexeme.text) || (closed_value_ && awaits_section) ||
          (may_go_on && is_doubled(lexeme))) {
        held_ += lexeme.text;
        closed_call_ = closed_call_ || awaits_section;
        return Status::kReading;
      }
      if (marker == Marker::kOpenKey || marker == Marker::kCloseCall ? may_go_on
                                                                     : bounds_call(marker)) {
        end_value(closed_value_);
        return read_between(lexeme);
      }
    }
    // What follows may be a key that has lost its opening.
    if (may_go_on && ends_key(lexeme) && is_new_key(name_in_tag(header_), lexeme.by_id)) {
      end_value(/*was_closed=*/true);
      return read_key(lexeme);
    }
    if (may_go_on && marker == Marker::kNone && !lexeme.is('\n') &&
        header_.size() < kLongestHeader) {
      header_ += lexeme.text;
      held_ += lexeme.text;
      return Status::kReading;
    }
    add_to_value(closed_value_ ? Marker::kCloseValue : Marker::kCloseCall, held_);
    header_.clear();
    held_.clear();
    state_ = State::kValue;
    return read_value(lexeme);
  }

  // Whether a second closing tag is a slip. If the first can be the end of the value, it is not.
  bool is_doubled(Lexeme lexeme) const {
    const bool lacks_padding =
        syntax_.padded_values && value_->at_line_start() && !held_.ends_with('\n');
    return lexeme.marker == Marker::kCloseValue &&
           (lexeme.by_id || lacks_padding || !value_->may_be_string());
  }

  // The arguments end in as much of the key as there is, as those of a call in JSON would.
  void cut_key() {
    constexpr std::string_view kAttribute = R"(name=")";
    std::string_view key = name_in_tag(header_);
    if (key.starts_with(kAttribute)) key.remove_prefix(kAttribute.size());
    if (!key.empty()) writer_.add_arguments((has_member_ ? ", \"" : "\"") + json_escape(key));
  }

  bool strip_slash() {
    if (!header_.ends_with('/')) return false;
    header_.pop_back();
    return true;
  }

  void take_name(std::string_view name) {
    name_ = name;
    place_ = parameters().place;
    state_ = State::kBetween;
  }

  void start_value(bool padded) {
    key_ = name_in_tag(header_);
    keys_.insert(key_);
    value_.emplace((has_member_ ? ", " : "") + json_string(key_) + ": ", header_,
                   place_.member(key_), padded, syntax_.python_constants, writer_);
    header_.clear();
    held_.clear();
    value_has_bounds_ = false;
    state_ = State::kValue;
  }

  void add_to_value(Marker marker, std::string_view text) {
    value_has_bounds_ = value_has_bounds_ || marker == Marker::kCloseValue || bounds_call(marker);
    value_->add(text);
  }

  void end_value(bool was_closed) {
    // Without its closing tag, the line break that would have followed that comes last.
    const bool padded =
        syntax_.padded_values || (!was_closed && syntax_.layout.after_value.ends_with('\n'));
    has_member_ = value_->close(padded, parameters().required.contains(key_)) || has_member_;
    const std::string& text = value_->text();
    place_.add_tag(key_, text);
    const bool differs = values_.try_emplace(key_, text).first->second != text;
    in_doubt_ = in_doubt_ || differs || (!was_closed && value_has_bounds_);
    value_.reset();
    state_ = State::kBetween;
  }

  void open() {
    if (std::exchange(is_open_, true)) return;
    writer_.open_call(name_);
    writer_.add_arguments("{");
  }

  void close() {
    open();
    if (!in_doubt_ && !mentions_key(stray_, parameters())) {
      writer_.add_arguments("}");
      writer_.close_call();
    }
    writer_.add_text(trimmed(stray_));
  }

  void give_up() { writer_.add_text(unopened_); }

  Status give_up_before() {
    give_up();
    return Status::kEndedBefore;
  }

  const CallSyntax& syntax_;
  bool ends_at_angle_;
  State state_ = State::kName;
  std::string unopened_;  // everything, until it is sure to be a call
  std::string header_;    // the name, a key, or what may be one
  std::string held_;      // what may have ended the value
  std::string stray_;     // text outside the tags, which follows the call as text
  LexemeLog nested_;
  std::unique_ptr<CallReader> json_;  // takes over if JSON comes in place of the tags

  std::string name_;
  SchemaPlace place_;
  ToolTypes::Keys keys_;
  std::map<std::string, std::string> values_;
  bool is_open_ = false;
  bool has_member_ = false;
  bool in_doubt_ = false;  // it has two readings, or is not whole, and so never ends

  std::string key_;
  std::optional<TaggedValue> value_;
  bool value_has_bounds_ = false;  // markers that could have ended it
  bool closed_value_ = false;      // whether `held_` has that marker
  bool closed_call_ = false;
};

}  // namespace

std::unique_ptr<CallReader> read_tagged_call(std::string_view opening, const ParserOptions& options,
                                             SegmentWriter& writer) {
  return std::make_unique<TaggedCallReader>(opening, options, writer);
}

}  // namespace tacit
