// Calls whose arguments are JSON: after the name, as DeepSeek-V3 and Kimi write them, or in one
// object with it, as Hermes, Qwen, Llama and Granite do.

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "chat/json.h"
#include "chat/parser/call_reader.h"
#include "chat/parser/json_arguments.h"
#include "chat/white_space.h"

namespace tacit {
namespace {

class JsonCallReader : public CallReader {
 public:
  JsonCallReader(std::string_view opening, const ParserOptions& options, SegmentWriter& writer)
      : CallReader(options, writer), unnamed_(opening) {}

  Status read(Lexeme lexeme) final {
    const Marker marker = lexeme.marker;
    const bool ends_call = marker == Marker::kCloseCall || marker == Marker::kCloseSection ||
                           marker == Marker::kOpenCall;
    if (ends_call && !in_string()) {
      finish(false);
      return marker == Marker::kCloseCall && arguments_ ? Status::kEnded : Status::kEndedBefore;
    }
    if (!arguments_) unnamed_ += lexeme.text;
    if (read_inside(lexeme)) return Status::kReading;
    finish(false);
    return Status::kEnded;
  }

  void finish(bool cut_short) final {
    before_end(cut_short);
    if (!arguments_) return writer_.add_text(unnamed_);
    if (cut_short) {
      arguments_->cut();
    } else {
      arguments_->close();
      writer_.close_call();
    }
    // A bracket too many, or the end of a code fence, says nothing.
    if (stray_.find_first_not_of(" \t\r\n}]`") != std::string::npos) writer_.add_text(stray_);
  }

 protected:
  // Returns whether the call, or what may be one, goes on.
  virtual bool read_inside(Lexeme lexeme) = 0;
  virtual bool in_string() const = 0;
  virtual void before_end(bool cut_short) = 0;

  void open(std::string_view name, std::optional<int64_t> number = std::nullopt) {
    writer_.open_call(name, number);
    arguments_.emplace(std::string(name), *options_.tools, writer_);
  }

  void add_arguments(std::string_view text) {
    for (const char c : text) {
      if (!arguments_->push(c)) stray_ += c;
    }
  }

  std::string unnamed_;  // everything up to the name
  std::string stray_;    // text after the arguments, which follows the call as text
  std::optional<JsonArguments> arguments_;
};

class NameThenJsonReader final : public JsonCallReader {
 public:
  using JsonCallReader::JsonCallReader;

 private:
  bool in_string() const override { return arguments_ && arguments_->in_string(); }

  bool read_inside(Lexeme lexeme) override {
    if (arguments_) {
      add_arguments(lexeme.text);
      return true;
    }
    const bool is_separator = lexeme.marker == Marker::kOpenValue;
    if (is_separator && trimmed(header_) == "function" && !options_.tools->has("function")) {
      header_.clear();  // DeepSeek-V3 puts the tool's type here, and its name next
      return true;
    }
    if (!is_separator && !lexeme.is('{') && !lexeme.is('`')) {
      header_ += lexeme.text;
      return true;
    }
    if (!open_from_header(false)) return false;
    if (!is_separator) add_arguments(lexeme.text);
    return true;
  }

  void before_end(bool cut_short) override {
    if (!arguments_ && !cut_short) open_from_header(true);
  }

  bool open_from_header(bool only_if_known) {
    constexpr std::string_view kPrefix = "functions.";
    std::string_view name = trimmed(header_);
    std::optional<int64_t> number;
    if (options_.calls->numbered) {
      if (name.starts_with(kPrefix)) name.remove_prefix(kPrefix.size());
      const size_t colon = name.rfind(':');
      const std::string_view digits = trimmed(name.substr(colon + 1));
      const char* end = digits.data() + digits.size();
      int32_t value = 0;
      if (colon != std::string_view::npos &&
          std::from_chars(digits.data(), digits.data() + digits.size(), value).ptr == end) {
        number = value;
        name = trimmed(name.substr(0, colon));
      }
    }
    if (only_if_known ? !options_.tools->has(name) : !is_plausible(name)) return false;
    open(name, number);
    return true;
  }

  std::string header_;
};

class ObjectReader final : public JsonCallReader {
 public:
  using JsonCallReader::JsonCallReader;

 private:
  bool in_string() const override { return object_ && object_->in_string(); }

  // Without markers, an answer that is JSON could be taken for a call.
  bool is_bare() const { return options_.calls->markers.open_call.empty(); }

  bool read_inside(Lexeme lexeme) override {
    if (!object_) {
      if (lexeme.is('{')) object_.emplace();
      return object_ || is_blank(lexeme.text);
    }
    if (object_->closed()) {
      // Anything but the closing marker is the answer going on.
      if (lexeme.is('}') || (after_.empty() && is_blank(lexeme.text))) return true;
      after_ += lexeme.text;
      return options_.calls->markers.close_call.starts_with(after_);
    }
    for (const char c : lexeme.text) {
      if (object_->push(c)) {
        if (!read_value(c)) return false;
      } else if (c == ',' && !object_->in_string()) {
        end_member();
      } else {
        unread_ += c;
      }
    }
    return !object_->closed() || (arguments_ && !options_.calls->markers.close_call.empty());
  }

  void before_end(bool /*cut_short*/) override {
    end_member();
    stray_ += after_;
  }

  // A member that is not part of the syntax becomes text.
  void end_member() {
    std::string letters = unread_;
    std::erase_if(letters, [](char c) {
      return std::string_view(" \t\r\n\":}").find(c) != std::string_view::npos;
    });
    constexpr std::string_view kExpected[] = {"name", "arguments", "parameters", "typefunction"};
    const auto fits = [&](std::string_view expected) { return expected.starts_with(letters); };
    if (std::ranges::none_of(kExpected, fits)) stray_ += unread_;
    unread_.clear();
  }

  bool read_value(char c) {
    const std::string& key = object_->key();
    if (key == "arguments" || key == "parameters") {
      if (arguments_) {
        add_arguments({&c, 1});
      } else {
        early_arguments_ += c;
      }
      return true;
    }
    if (key != "name" || arguments_) {
      unread_ += c;
      return arguments_ || !is_bare() || key == "type";
    }
    name_text_ += c;
    if (object_->in_string()) return true;
    const std::string name = parse_json_string(name_text_).value_or("");
    if (is_bare() ? !options_.tools->has(name) : !is_plausible(name)) return false;
    open(name);
    add_arguments(early_arguments_);
    return true;
  }

  std::optional<ObjectScanner> object_;
  std::string name_text_;
  std::string early_arguments_;  // those that came before the name
  std::string unread_;           // of the current member, all but a name or arguments
  std::string after_;            // what follows the object
};

}  // namespace

std::unique_ptr<CallReader> read_json_call(std::string_view opening, const ParserOptions& options,
                                           SegmentWriter& writer) {
  if (options.calls->shape == CallSyntax::Shape::kNameThenJson) {
    return std::make_unique<NameThenJsonReader>(opening, options, writer);
  }
  return std::make_unique<ObjectReader>(opening, options, writer);
}

}  // namespace tacit
