#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/tensor.h"

// Writes GGUF files, well-formed or not. A value is held as its bytes, starting with its type.
namespace tacit::test {

template <class T>
std::string raw(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

inline std::string counted(std::string_view text) {
  return raw<uint64_t>(text.size()).append(text);
}

template <class T>
std::string typed(uint32_t type, T value) {
  return raw(type) + raw(value);
}

inline std::string u32(uint32_t value) {
  return typed(4, value);
}
inline std::string f32(float value) {
  return typed(6, value);
}
inline std::string boolean(bool value) {
  return typed(7, value);
}
inline std::string text(std::string_view value) {
  return raw<uint32_t>(8) + counted(value);
}

// `values` are of one type, and there is at least one.
inline std::string array(const std::vector<std::string>& values) {
  std::string bytes = raw<uint32_t>(9) + values.front().substr(0, 4) + raw<uint64_t>(values.size());
  for (const std::string& value : values) bytes += value.substr(4);
  return bytes;
}

struct GgufWriter {
  struct Entry {
    std::string name;
    Shape shape;  // outermost first
    uint32_t type = 0;
    uint64_t offset = 0;
  };

  std::map<std::string, std::string> metadata;
  std::vector<Entry> tensors;
  std::string data;
  size_t alignment = 32;

  // Adds an F32 tensor whose values are all `value`.
  void add(const std::string& name, const Shape& shape, float value = 0) {
    data.resize(aligned(data.size()));
    tensors.push_back({.name = name, .shape = shape, .offset = data.size()});
    int64_t count = 1;
    for (const int64_t extent : shape) count *= extent;
    for (int64_t i = 0; i < count; ++i) data += raw(value);
  }

  std::string bytes() const {
    std::string file =
        "GGUF" + raw<uint32_t>(3) + raw<uint64_t>(tensors.size()) + raw<uint64_t>(metadata.size());
    for (const auto& [key, value] : metadata) file += counted(key) + value;
    for (const Entry& tensor : tensors) {
      file += counted(tensor.name) + raw<uint32_t>(tensor.shape.size());
      for (size_t axis = tensor.shape.size(); axis > 0; --axis) file += raw(tensor.shape[axis - 1]);
      file += raw(tensor.type) + raw(tensor.offset);
    }
    if (!tensors.empty()) file.resize(aligned(file.size()));
    return file + data;
  }

  size_t aligned(size_t size) const { return (size + alignment - 1) / alignment * alignment; }
};

}  // namespace tacit::test
