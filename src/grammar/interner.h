#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <vector>

namespace tacit::grammar {

// Numbers distinct lists from 0, in the order in which they are first seen.
template <class Element>
class Interner {
  static_assert(std::has_unique_object_representations_v<Element>, "lists are hashed as bytes");

 public:
  int32_t intern(std::span<const Element> list) {
    const size_t hash = std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(list.data()), list.size_bytes()});
    for (auto [entry, end] = ids_.equal_range(hash); entry != end; ++entry) {
      if (std::ranges::equal((*this)[entry->second], list)) return entry->second;
    }
    ids_.emplace(hash, size());
    elements_.insert(elements_.end(), list.begin(), list.end());
    offsets_.push_back(elements_.size());
    return size() - 1;
  }

  // Valid until the next intern().
  std::span<const Element> operator[](int32_t id) const {
    return std::span(elements_).subspan(offsets_[id], offsets_[id + 1] - offsets_[id]);
  }

  int32_t size() const { return static_cast<int32_t>(offsets_.size() - 1); }
  size_t bytes() const { return elements_.size() * sizeof(Element) + ids_.size() * kEntryBytes; }

 private:
  static constexpr size_t kEntryBytes = 48;

  std::vector<Element> elements_;
  std::vector<size_t> offsets_{0};
  std::unordered_multimap<size_t, int32_t> ids_;
};

template <class Element>
void sort_distinct(std::vector<Element>& list) {
  std::sort(list.begin(), list.end());
  list.erase(std::unique(list.begin(), list.end()), list.end());
}

}  // namespace tacit::grammar
