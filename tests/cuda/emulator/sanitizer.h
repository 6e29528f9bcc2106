#pragma once

#include <cstddef>
#include <span>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

// What AddressSanitizer must be told. Without it, these do nothing.
namespace tacit::emulator {

#ifdef __SANITIZE_ADDRESS__

inline constexpr bool kSanitized = true;

inline void forbid(std::span<std::byte> memory) {
  __asan_poison_memory_region(memory.data(), memory.size());
}

inline void permit(std::span<std::byte> memory) {
  __asan_unpoison_memory_region(memory.data(), memory.size());
}

inline void leave_stack(void** saved, std::span<const std::byte> next) {
  __sanitizer_start_switch_fiber(saved, next.data(), next.size());
}

// Tells which stack was left.
inline void enter_stack(void* saved, std::span<const std::byte>& left) {
  const void* bottom = nullptr;
  size_t size = 0;
  __sanitizer_finish_switch_fiber(saved, &bottom, &size);
  left = {static_cast<const std::byte*>(bottom), size};
}

#else

inline constexpr bool kSanitized = false;

inline void forbid(std::span<std::byte> /*memory*/) {}
inline void permit(std::span<std::byte> /*memory*/) {}
inline void leave_stack(void** /*saved*/, std::span<const std::byte> /*next*/) {}
inline void enter_stack(void* /*saved*/, std::span<const std::byte>& /*left*/) {}

#endif

}  // namespace tacit::emulator
