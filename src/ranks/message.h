#pragma once

#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "backend/step.h"

// Values as bytes, for another rank. Ranks run the same version on the same kind of processor, so a
// plain value travels as it lies in memory.
namespace tacit::ranks {

using Message = std::vector<std::byte>;

template <class T>
concept Plain = std::is_trivially_copyable_v<T> && !std::ranges::view<T> && !std::is_pointer_v<T>;

class Encoder {
 public:
  template <Plain T>
  void put(const T& value) {
    append(std::as_bytes(std::span(&value, 1)));
  }

  // Reads back as a vector, or for characters as a string.
  template <std::ranges::contiguous_range List>
    requires(!Plain<List>)
  void put(const List& list) {
    put(static_cast<uint64_t>(list.size()));
    if constexpr (Plain<typename List::value_type>) {
      append(std::as_bytes(std::span(list)));
    } else {
      for (const auto& item : list) put(item);
    }
  }

  void put(const Step& step);

  Message message;

 private:
  void append(std::span<const std::byte> bytes);
};

template <class... Values>
Message encode(const Values&... values) {
  Encoder encoder;
  (encoder.put(values), ...);
  return std::move(encoder.message);
}

// Takes values in the order in which they were put. Throws an Error if the message ends too soon.
class Decoder {
 public:
  explicit Decoder(std::span<const std::byte> message) : rest_(message) {}

  template <class T>
  T take() {
    T value{};
    read(value);
    return value;
  }

 private:
  template <Plain T>
  void read(T& value) {
    copy_to(std::as_writable_bytes(std::span(&value, 1)));
  }

  template <std::ranges::contiguous_range List>
    requires(!Plain<List>)
  void read(List& list) {
    const auto size = take<uint64_t>();
    require(size);
    list.resize(size);
    if constexpr (Plain<typename List::value_type>) {
      copy_to(std::as_writable_bytes(std::span(list)));
    } else {
      for (auto& item : list) read(item);
    }
  }

  void read(Step& step);
  void require(uint64_t bytes) const;
  void copy_to(std::span<std::byte> out);

  std::span<const std::byte> rest_;
};

}  // namespace tacit::ranks
