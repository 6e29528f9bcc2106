#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

namespace tacit {

// A hash table of fixed capacity in one allocation. With the half million entries of a vocabulary,
// it fills several times faster than std::unordered_map.
template <class Key, class Value>
class FlatMap {
 public:
  // At most `capacity` keys may be inserted. Key{} marks a free slot, and cannot be one of them.
  explicit FlatMap(size_t capacity = 0) : slots_(std::bit_ceil(capacity + capacity / 2 + 2)) {}

  // The first value of a key stays.
  void insert(Key key, Value value) {
    Slot& slot = slots_[locate(key)];
    if (slot.key == Key{}) slot = {key, value};
  }

  const Value* find(Key key) const {
    const Slot& slot = slots_[locate(key)];
    return slot.key == Key{} ? nullptr : &slot.value;
  }

 private:
  struct Slot {
    Key key{};
    Value value{};
  };

  size_t locate(Key key) const {
    // std::hash leaves an integer as it is. The product spreads it over the high bits.
    const uint64_t hash = std::hash<Key>{}(key)*uint64_t{0x9E3779B97F4A7C15};
    const uint64_t mask = slots_.size() - 1;
    size_t index = hash >> std::countl_zero(mask);
    while (slots_[index].key != Key{} && slots_[index].key != key) index = (index + 1) & mask;
    return index;
  }

  std::vector<Slot> slots_;
};

}  // namespace tacit
