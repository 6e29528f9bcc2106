#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"

namespace tacit {

struct TokenizerJson {      // NOLINT(bugprone-exception-escape): json's noexcept constructor
  nlohmann::json settings;  // the whole document, with model.vocab and model.merges left empty
  std::vector<std::pair<std::string, uint64_t>> ids;
  std::vector<std::string> merges;  // each as "left right"
};

// A handler for json::sax_parse(). It keeps the two large tables of a tokenizer.json out of the
// document tree, which would take longer to build than all the rest of the loading.
class TokenizerJsonParser {
 public:
  using Json = nlohmann::json;

  explicit TokenizerJsonParser(TokenizerJson& result) : result_(result) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  static bool binary(Json::binary_t& /*value*/) { return false; }
  static bool parse_error(size_t /*position*/, const std::string& /*token*/,
                          const Json::exception& /*error*/) {
    return false;
  }

  bool number_unsigned(uint64_t value) {
    if (place_ != Place::kVocab) return add(value);
    result_.ids.emplace_back(key_, value);
    return true;
  }

  bool string(const std::string& value) {
    if (place_ == Place::kMerges) {
      result_.merges.push_back(value);
    } else if (place_ == Place::kPair) {
      pair_.append(pair_size_++ == 0 ? "" : " ").append(value);
    } else {
      add(value);
    }
    return true;
  }

  bool key(const std::string& name) {
    key_ = name;
    if (open_.size() == 1) in_model_ = name == "model";
    return true;
  }

  bool start_object(size_t /*size*/) { return open(Json::object(), "vocab", Place::kVocab); }
  bool end_object() { return close(); }

  bool start_array(size_t /*size*/) {
    if (place_ != Place::kMerges) return open(Json::array(), "merges", Place::kMerges);
    place_ = Place::kPair;
    pair_.clear();
    pair_size_ = 0;
    return true;
  }

  bool end_array() {
    if (place_ != Place::kPair) return close();
    if (pair_size_ != 2) reject_entry();
    result_.merges.push_back(pair_);
    place_ = Place::kMerges;
    return true;
  }

 private:
  enum class Place { kSettings, kVocab, kMerges, kPair };

  [[noreturn]] void reject_entry() const {
    if (place_ == Place::kVocab) fail("the token \"{}\" has no valid id", key_);
    fail("merge {} is not a pair", result_.merges.size());
  }

  Json& next_slot() {
    if (place_ != Place::kSettings) reject_entry();
    if (open_.empty()) return result_.settings;
    return open_.back()->is_array() ? open_.back()->emplace_back() : (*open_.back())[key_];
  }

  bool add(Json value) {
    next_slot() = std::move(value);
    return true;
  }

  bool open(Json container, const char* table_key, Place table) {
    open_.push_back(&(next_slot() = std::move(container)));
    if (in_model_ && open_.size() == 3 && key_ == table_key) place_ = table;
    return true;
  }

  bool close() {
    open_.pop_back();
    place_ = Place::kSettings;
    return true;
  }

  TokenizerJson& result_;
  std::vector<Json*> open_;  // the containers that have started and not ended
  std::string key_;
  bool in_model_ = false;
  Place place_ = Place::kSettings;
  std::string pair_;
  int64_t pair_size_ = 0;
};

}  // namespace tacit
