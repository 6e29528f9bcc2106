#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tacit {

// The pool's slots. Each call acts on adjacent slots, in every stream together.
class CacheMemory {
 public:
  virtual ~CacheMemory() = default;

  virtual int64_t slot_bytes() const = 0;
  virtual void copy_slots(int64_t from, int64_t to, int64_t count) = 0;
  virtual void export_slots(int64_t first, std::span<std::byte> out) = 0;
  virtual void import_slots(int64_t first, std::span<const std::byte> in) = 0;
};

}  // namespace tacit
