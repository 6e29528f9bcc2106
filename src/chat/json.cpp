#include "chat/json.h"

#include <nlohmann/json.hpp>

#include <unordered_map>
#include <utility>
#include <vector>

#include "base/error.h"

namespace tacit {
namespace {

constexpr size_t kMaxDepth = 128;

// The library's own builder has no depth limit, and searches an ordered object for each new key.
class Builder final : public Json::json_sax_t {
 public:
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

  std::vector<Container> open_ = std::vector<Container>(1);  // the first receives the document
};

}  // namespace

Json parse_json(std::string_view text) {
  // The library would take this byte for the end of the text.
  if (const size_t nul = text.find('\0'); nul != std::string_view::npos) {
    fail("invalid JSON at byte {}: NUL must be escaped", nul + 1);
  }
  Builder builder;
  Json::sax_parse(text, &builder);
  return builder.take();
}

std::string json_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tacit
