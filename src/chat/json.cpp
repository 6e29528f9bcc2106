#include "chat/json.h"

#include <nlohmann/json.hpp>

#include <charconv>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/cancellation.h"
#include "base/error.h"
#include "base/memory_budget.h"
#include "chat/white_space.h"

namespace tacit {
namespace {

constexpr size_t kMaxDepth = 128;

// A million-token prompt, as ids, is a quarter of this.
constexpr size_t kMaxValues = 1 << 22;

// A value of two bytes takes this many once it is parsed and read.
constexpr int64_t kValueBytes = 128;
constexpr int64_t kValuesPerCharge = 256;

// A string is in two of the parser's buffers, which grow. Later it is in the result and its
// readers.
constexpr int64_t kTextCopies = 3;

// The library's own builder has no depth limit, and searches an ordered object for each new key.
class Builder final : public Json::json_sax_t {
 public:
  explicit Builder(Charge& memory) : memory_(memory) {}

  Json take() { return std::move(open_.front().values.front()); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(Json::binary_t& value) override { return add(std::move(value)); }
  bool start_array(size_t /*size*/) override { return open(); }
  bool start_object(size_t /*size*/) override { return open(); }
  bool end_array() override { return add(close().values); }

  bool key(std::string& name) override {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  // A repeated key keeps its first place and its last value, as in Python.
  bool end_object() override {
    auto [keys, values] = close();
    Json::object_t members;
    members.reserve(keys.size());
    std::unordered_map<std::string_view, Json*> places;
    places.reserve(keys.size());
    for (size_t i = 0; i < keys.size(); ++i) {
      Json*& place = places[keys[i]];
      if (place == nullptr) place = &members.emplace_back(keys[i], nullptr).second;
      *place = std::move(values[i]);
    }
    return add(std::move(members));
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const Json::exception& error) override {
    // The cause lies between a prefix that gives the place and a quotation of any length.
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read"));
    const size_t dash = cause.find(" - ");
    fail("invalid JSON at byte {}: {}", position,
         dash == std::string_view::npos ? "number out of range" : cause.substr(dash + 3));
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool add(Json value) {
    if (++values_ > kMaxValues) fail("JSON has more than {} values", kMaxValues);
    if (values_ % kValuesPerCharge == 0) {
      throw_if_cancelled();
      memory_.add(kValuesPerCharge * kValueBytes);
    }
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool open() {
    if (open_.size() > kMaxDepth) fail("JSON is nested more than {} levels deep", kMaxDepth);
    open_.emplace_back();
    return true;
  }

  Container close() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  Charge& memory_;
  std::vector<Container> open_ = std::vector<Container>(1);  // the first receives the document
  size_t values_ = 0;
};

constexpr size_t kEscapeBytes = 6;

enum class Surrogate { kNone, kHigh, kLow };

// Of the escape that `text` starts with, if it does.
Surrogate surrogate_at(std::string_view text) {
  if (!text.starts_with("\\u") || text.size() < kEscapeBytes) return Surrogate::kNone;
  uint32_t unit = 0;
  std::from_chars(text.data() + 2, text.data() + kEscapeBytes, unit, 16);
  if (unit < 0xd800 || unit > 0xdfff) return Surrogate::kNone;
  return unit < 0xdc00 ? Surrogate::kHigh : Surrogate::kLow;
}

// Empty if there are none.
std::optional<std::string> replace_lone_surrogates(std::string_view text) {
  std::optional<std::string> mended;
  for (size_t at = 0; (at = text.find('\\', at)) != std::string_view::npos; at += 2) {
    const Surrogate half = surrogate_at(text.substr(at));
    if (half == Surrogate::kHigh &&
        surrogate_at(text.substr(at + kEscapeBytes)) == Surrogate::kLow) {
      at += kEscapeBytes;
    } else if (half != Surrogate::kNone) {
      if (!mended) mended = text;
      mended->replace(at, kEscapeBytes, "\\ufffd");
    }
  }
  return mended;
}

}  // namespace

std::string take_mended_json(std::string& text, bool is_last) {
  size_t settled = text.size();
  for (size_t at = 0; !is_last && (at = text.find('\\', at)) != std::string::npos; at += 2) {
    const std::string_view rest = std::string_view(text).substr(at);
    const bool is_high = surrogate_at(rest) == Surrogate::kHigh;
    if (rest.size() < (is_high ? 2 * kEscapeBytes : rest.starts_with("\\u") ? kEscapeBytes : 2)) {
      settled = at;
      break;
    }
    if (is_high && surrogate_at(rest.substr(kEscapeBytes)) == Surrogate::kLow) at += kEscapeBytes;
  }
  const std::string start = text.substr(0, settled);
  text.erase(0, settled);
  return replace_lone_surrogates(start).value_or(start);
}

Json parse_json(std::string_view text) {
  Charge memory;
  return parse_json(text, memory);
}

Json parse_json(std::string_view text, Charge& memory) {
  // The library would take this byte for the end of the text.
  if (const size_t nul = text.find('\0'); nul != std::string_view::npos) {
    fail("invalid JSON at byte {}: NUL must be escaped", nul + 1);
  }
  memory.add(kTextCopies * std::ssize(text));
  Builder builder(memory);
  const std::optional<std::string> mended = replace_lone_surrogates(text);
  Json::sax_parse(mended ? *mended : text, &builder);
  return builder.take();
}

std::optional<Json> try_parse_json(std::string_view text) {
  try {
    return parse_json(text);
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool is_json_object(std::string_view text) {
  const std::optional<Json> value = try_parse_json(text);
  return value && value->is_object();
}

std::optional<std::string> parse_json_string(std::string_view text) {
  const std::optional<Json> value = try_parse_json(text);
  if (!value || !value->is_string()) return std::nullopt;
  return value->get<std::string>();
}

Json arguments_object(std::string_view text) {
  if (is_blank(text)) return Json::object();
  std::optional<Json> value = try_parse_json(text);
  if (value && value->is_object()) return std::move(*value);
  return {{"INVALID_JSON", text}};
}

std::string json_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string json_escape(std::string_view text) {
  constexpr std::string_view kSpecial = "\"\\\n\r\t";
  constexpr std::string_view kLetters = "\"\\nrt";
  std::string escaped;
  for (const char c : text) {
    if (const size_t index = kSpecial.find(c); index != std::string_view::npos) {
      escaped += {'\\', kLetters[index]};
    } else if (static_cast<uint8_t>(c) < ' ') {
      escaped += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      escaped += c;
    }
  }
  return escaped;
}

}  // namespace tacit
