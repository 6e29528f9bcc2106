#include <algorithm>
#include <compare>
#include <functional>

#include "chat/jinja/operators.h"
#include "chat/jinja/value.h"

namespace tacit::jinja {
namespace {

constexpr int64_t kMaxScannedEntries = 16;

// Keys of different ranks are never equal.
enum class KeyRank { kUndefined, kNone, kNumber, kText, kTuple, kUnhashable };

KeyRank key_rank(const Value& key) {
  if (key.is<Text>()) return KeyRank::kText;
  if (key.is_number()) return KeyRank::kNumber;
  if (key.is<None>()) return KeyRank::kNone;
  if (key.is<Undefined>()) return KeyRank::kUndefined;
  const auto* list = key.as<List>();
  return list && list->kind() == List::Kind::kTuple ? KeyRank::kTuple : KeyRank::kUnhashable;
}

std::partial_ordering compare_keys(const Value& a, const Value& b) {
  const KeyRank rank = key_rank(a);
  if (rank != key_rank(b)) return rank <=> key_rank(b);
  if (rank == KeyRank::kText || rank == KeyRank::kNumber) return compare(a, b);
  if (rank != KeyRank::kTuple) return std::partial_ordering::equivalent;
  const List& left = *a.as<List>();
  const List& right = *b.as<List>();
  for (int64_t i = 0; i < std::min(left.size(), right.size()); ++i) {
    Budget::spend();
    if (const auto order = compare_keys(left[i], right[i]); std::is_neq(order)) return order;
  }
  return left.size() <=> right.size();
}

}  // namespace

struct List::Buffer {
  std::vector<Value> items;
  int64_t depth = 1;
  Allocation allocation;
};

List::List(Kind kind, std::initializer_list<Value> items) : kind_(kind) {
  for (const Value& item : items) push_back(item);
}

int64_t List::depth() const {
  return buffer_ ? buffer_->depth : 1;
}

const Value& List::operator[](int64_t index) const {
  return buffer_->items[begin_ + index];
}

List List::between(int64_t begin, int64_t end) const {
  List part = *this;
  part.begin_ = begin_ + begin;
  part.end_ = begin_ + end;
  return part;
}

void List::push_back(Value item) {
  Budget::spend();
  const int64_t needed_depth = depth_around(item);
  // A shared buffer takes only items shallower than itself, and those cannot refer back to it.
  const bool in_place = buffer_ && end_ == std::ssize(buffer_->items) &&
                        (buffer_.use_count() == 1 ||
                         (buffer_->allocation.is_local() && needed_depth <= buffer_->depth));
  if (!in_place) {
    const List original = std::exchange(*this, List(kind_));
    Budget::spend(2);
    buffer_ = std::make_shared<Buffer>();
    for (int64_t i = 0; i < original.size(); ++i) push_back(original[i]);
  }
  buffer_->allocation.resize(sizeof(Buffer) + (end_ + 1) * sizeof(Value));
  buffer_->depth = std::max(buffer_->depth, needed_depth);
  buffer_->items.push_back(std::move(item));
  ++end_;
}

bool Dict::KeyOrder::operator()(const Value& a, const Value& b) const {
  return std::is_lt(compare_keys(a, b));
}

bool Dict::is_key(const Value& value) {
  const KeyRank rank = key_rank(value);
  if (rank != KeyRank::kTuple) return rank != KeyRank::kUnhashable;
  bool hashable = true;
  for (const Value& item : Sequence(value)) hashable = hashable && is_key(item);
  return hashable;
}

int64_t Dict::position_of(const Value& key) const {
  const auto* text = key.as<Text>();
  if (text == nullptr && !is_key(key)) key.fail_expecting("a hashable key");
  if (!index_.empty()) {
    const auto found = index_.find(key);
    return found == index_.end() ? size() : found->second;
  }
  // Names are most of the keys, and most of them differ in size.
  const auto matches = [&](const Entry& entry) {
    const auto* other = entry.first.as<Text>();
    if (text != nullptr && (other == nullptr || other->size() != text->size())) return false;
    return equal(entry.first, key);
  };
  return std::ranges::find_if(entries_, matches) - entries_.begin();
}

const Value* Dict::find(const Value& key) const {
  const int64_t position = position_of(key);
  return position < size() ? &entries_[position].second : nullptr;
}

void Dict::set(const Value& key, Value value) {
  Budget::spend();
  depth_ = std::max({depth_, depth_around(key), depth_around(value)});
  if (const int64_t position = position_of(key); position < size()) {
    entries_[position].second = std::move(value);
    return;
  }
  allocation_.resize(sizeof(Dict) + (entries_.size() + index_.size() + 1) * sizeof(Entry));
  entries_.emplace_back(key, std::move(value));
  if (size() <= kMaxScannedEntries) return;
  for (int64_t i = index_.empty() ? 0 : size() - 1; i < size(); ++i) {
    index_.emplace(entries_[i].first, i);
  }
}

void Dict::update(const Dict& other) {
  for (const auto& [key, value] : other.entries_) set(key, value);
}

void Dict::clear() {
  entries_.clear();
  index_.clear();
  depth_ = 1;
}

bool Sequence::is_iterable(const Value& value) {
  return value.is<List>() || value.is<Text>() || value.is<Range>() || value.is<Undefined>() ||
         value.as_dict() != nullptr;
}

Sequence::Sequence(Value source) : source_(std::move(source)) {
  if (!is_iterable(source_)) source_.fail_expecting("something iterable");
  if (const auto* list = source_.as<List>()) size_ = list->size();
  if (const auto* text = source_.as<Text>()) size_ = text->length();
  if (const auto* range = source_.as<Range>()) size_ = range->size;
  if (const Dict* dict = source_.as_dict()) size_ = dict->size();
}

Value Sequence::operator[](int64_t index) const {
  Budget::spend();
  if (const auto* list = source_.as<List>()) return (*list)[index];
  if (const auto* text = source_.as<Text>()) return text->character(index);
  if (const auto* range = source_.as<Range>()) return range->start + index * range->step;
  return source_.dict().entries()[index].first;
}

}  // namespace tacit::jinja
