// Calls whose arguments are JSON: after the name, as DeepSeek-V3 and Kimi write them, or in one
// object with it, as Hermes, Qwen, Llama and Granite do.

#include <nlohmann/json.hpp>

#include <algorithm>
#include <optional>
#include <utility>

#include "chat/json.h"
#include "chat/parser/call_header.h"
#include "chat/parser/call_reader.h"
#include "chat/parser/json_arguments.h"
#include "chat/white_space.h"

namespace tacit {
namespace {

class JsonCallReader : public CallReader {
 public:
  JsonCallReader(std::string_view opening, const ParserOptions& options, SegmentWriter& writer)
      : CallReader(opening, options, writer), unnamed_(opening) {}

  Status read(Lexeme lexeme) final {
    const Marker marker = lexeme.marker;
    if (bounds_call(marker) && !in_string()) {
      // The opening of another call does not say that this one is whole.
      const bool opens = marker == Marker::kOpenCall || marker == Marker::kOpenSection;
      finish(opens && arguments_ && arguments_->has_begun() ? CallEnd::kEndOfTurn
                                                            : CallEnd::kMarked);
      return marker == Marker::kCloseCall && arguments_ ? Status::kEnded : Status::kEndedBefore;
    }
    if (!arguments_) unnamed_ += lexeme.text;
    if (read_inside(lexeme)) return Status::kReading;
    finish(CallEnd::kMarked);
    return Status::kEnded;
  }

  void finish(CallEnd end) final {
    before_end(end);
    if (!arguments_) return writer_.add_text(unnamed_);
    // Brackets are closed for the model only if it has marked the end of the call.
    const bool is_whole = end == CallEnd::kMarked || (end == CallEnd::kEndOfTurn && is_complete());
    if (is_whole && !arguments_->in_string() && !mentions_key(stray_, *parameters_)) {
      arguments_->close();
      writer_.close_call();
    } else {
      arguments_->cut();
    }
    // A bracket too many, or the end of a code fence, says nothing.
    if (stray_.find_first_not_of(" \t\r\n}]`") != std::string::npos) writer_.add_text(stray_);
  }

  void open(std::string_view name, std::optional<int64_t> number = std::nullopt) {
    writer_.open_call(name, number);
    parameters_ = &options_.tools->of(name);
    arguments_.emplace(parameters_->place, writer_);
  }

 protected:
  // Returns whether the call, or what may be one, goes on.
  virtual bool read_inside(Lexeme lexeme) = 0;
  virtual bool in_string() const = 0;
  virtual bool is_complete() const = 0;
  virtual void before_end(CallEnd end) = 0;

  void add_arguments(std::string_view text) {
    for (const char c : text) {
      if (!arguments_->push(c)) stray_ += c;
    }
  }

  std::string unnamed_;  // everything up to the name
  std::string stray_;    // text after the arguments, which follows the call as text
  std::optional<JsonArguments> arguments_;
  const ToolTypes::Parameters* parameters_ = nullptr;
};

class NameThenJsonReader final : public JsonCallReader {
 public:
  using JsonCallReader::JsonCallReader;

 private:
  bool in_string() const override {
    return arguments_ ? arguments_->in_string() : nameless_ && nameless_->in_string();
  }

  bool is_complete() const override {
    return arguments_->has_begun() ? arguments_->is_complete() : parameters_->named.empty();
  }

  bool read_inside(Lexeme lexeme) override {
    const bool is_separator = lexeme.marker == Marker::kOpenValue;
    if (arguments_) {
      if (!is_separator || arguments_->has_begun()) add_arguments(lexeme.text);
      return true;
    }
    if (nameless_) {
      for (const char c : lexeme.text) nameless_->push(c);
      return true;
    }
    const bool is_type = trimmed(header_) == "function" && !options_.tools->has("function");
    if (is_separator && !options_.calls->numbered && (is_type || is_blank(header_))) {
      header_.clear();  // DeepSeek-V3 puts the tool's type here, and its name next
      is_marked_ = true;
      return true;
    }
    if (!is_separator && !lexeme.is('{') && !lexeme.is('`')) {
      header_ += lexeme.text;
      return header_.size() <= kLongestHeader;
    }
    is_marked_ = is_marked_ || is_separator;
    const std::optional<std::string_view> name = name_in_header();
    if (is_separator && is_nameless_id(trimmed(header_)) &&
        !options_.tools->has(name.value_or(""))) {
      nameless_.emplace(SchemaPlace());
      return true;
    }
    if (!name || !is_plausible(*name)) return false;
    open(*name, number_in_id(header_));
    if (!is_separator) add_arguments(lexeme.text);
    return true;
  }

  void before_end(CallEnd end) override {
    if (arguments_ || end == CallEnd::kCutShort) return;
    if (nameless_) return open_from_arguments(nameless_->take());
    const std::optional<std::string_view> name = name_in_header();
    if (name && is_marked_ && options_.tools->has(*name)) open(*name, number_in_id(header_));
  }

  // Nothing if there are several that it may be.
  std::optional<std::string_view> name_in_header() const {
    const std::string_view header = trimmed(header_);
    if (!options_.calls->numbered) {
      constexpr std::string_view kType = "function";
      const bool has_type = !options_.tools->has(header) && header.starts_with(kType) &&
                            options_.tools->has(header.substr(kType.size()));
      return header.substr(has_type ? kType.size() : 0);
    }
    const std::vector<std::string_view> names = names_in_id(header, *options_.tools);
    if (names.size() > 1) return std::nullopt;
    return names.front();
  }

  void open_from_arguments(const std::string& text) {
    const std::optional<Json> object = try_parse_json(text);
    if (!object || !object->is_object() || object->empty()) return;
    ToolTypes::Keys keys;
    for (const auto& item : object->items()) keys.insert(item.key());
    if (const std::optional<std::string_view> name = options_.tools->only_tool_taking(keys)) {
      open(*name);
      add_arguments(text);
    }
  }

  std::string header_;
  std::optional<JsonMender> nameless_;  // the arguments, if only they can tell the tool
};

class ObjectReader final : public JsonCallReader {
 public:
  using JsonCallReader::JsonCallReader;

 private:
  bool in_string() const override { return object_ && object_->in_string(); }

  bool is_complete() const override { return object_->closed() || arguments_->is_complete(); }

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

  void before_end(CallEnd /*end*/) override {
    end_member();
    stray_ += after_;
  }

  // A member that is not part of the syntax becomes text.
  void end_member() {
    std::string letters = unread_;
    std::erase_if(letters, [](char c) {
      return std::string_view(" \t\r\n\"':}").find(c) != std::string_view::npos;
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
      // Without a marker, an answer that is JSON could be taken for a call.
      return arguments_ || is_marked_ || key == "type";
    }
    name_text_ += c;
    if (object_->in_string()) return true;
    const std::string name = mended_string(name_text_).value_or("");
    if (!is_plausible(name)) return false;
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

std::unique_ptr<CallReader> read_json_arguments(std::string_view name, const ParserOptions& options,
                                                SegmentWriter& writer) {
  auto reader = std::make_unique<NameThenJsonReader>("", options, writer);
  reader->open(name);
  return reader;
}

}  // namespace tacit
