#pragma once

#include <cstdint>

namespace tacit::cuda {

// A card has no instruction for dividing integers, and takes some 25 for it. With the reciprocal
// from the host it takes two. The product of the two numbers must be under 2^31.
class Divisor {
 public:
  constexpr Divisor(int64_t value = 1)  // NOLINT(google-explicit-constructor)
      : value_(static_cast<int32_t>(value)),
        reciprocal_(static_cast<uint32_t>(((int64_t{1} << 31) + value - 1) / value)) {}

  constexpr int value() const { return value_; }

  friend constexpr int operator/(int number, Divisor divisor) {
    return static_cast<int>(uint64_t{static_cast<uint32_t>(number)} * divisor.reciprocal_ >> 31);
  }

 private:
  int32_t value_;
  uint32_t reciprocal_;
};

}  // namespace tacit::cuda
