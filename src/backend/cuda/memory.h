#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace tacit::cuda {

enum class Place {
  kDevice,
  kPinned,  // the host's, which kernels can also read and write
};

// Uninitialised memory, aligned to 256 bytes.
class Memory {
 public:
  Memory() = default;

  // Throws an Error if there is not enough.
  explicit Memory(int64_t bytes, Place place = Place::kDevice);

  int64_t size() const { return size_; }

  template <class T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(memory_.get());
  }

 private:
  struct Release {
    Place place;
    void operator()(std::byte* memory) const;
  };

  std::unique_ptr<std::byte, Release> memory_{nullptr, Release{Place::kDevice}};
  int64_t size_ = 0;
};

// Memory that grows on demand. What it outgrows stays valid, since a queued kernel or a graph may
// still use it.
class Scratch {
 public:
  explicit Scratch(Place place = Place::kDevice) : place_(place) {}

  template <class T>
  T* reserve(int64_t count) {
    return reinterpret_cast<T*>(reserve_bytes(count * static_cast<int64_t>(sizeof(T))));
  }

 private:
  std::byte* reserve_bytes(int64_t bytes);

  Place place_;
  std::vector<Memory> sizes_;  // the largest last
};

int64_t free_device_bytes();

}  // namespace tacit::cuda
