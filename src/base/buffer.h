#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace tacit {

// Uninitialised memory, aligned to a cache line. A large buffer asks for huge pages, and takes
// memory only as it is touched.
class Buffer {
 public:
  Buffer() = default;

  // Throws an Error if the system refuses.
  explicit Buffer(int64_t bytes);

  std::byte* data() const { return memory_.get(); }
  int64_t size() const { return memory_ ? memory_.get_deleter().bytes : 0; }

  // Room for `count` values, for use as scratch: the buffer grows if it must, losing its contents.
  template <class T>
  T* reserve(int64_t count) {
    const int64_t bytes = count * static_cast<int64_t>(sizeof(T));
    if (bytes > size()) *this = Buffer(bytes + bytes / 4);
    return reinterpret_cast<T*>(data());
  }

 private:
  struct Release {
    int64_t bytes;
    void operator()(std::byte* memory) const;
  };

  std::unique_ptr<std::byte, Release> memory_{nullptr, Release{0}};
};

}  // namespace tacit
