#pragma once

#include <array>

namespace tacit {

// What a multiply-add works on, which decides the rate that a device can reach.
enum class Operands { kQuantised, kBf16, kFloat };

// The least that an op must do: bytes of weights and cache to read, and multiply-adds.
struct Work {
  double bytes = 0;
  std::array<double, 3> multiply_adds{};  // by Operands

  void add(Operands operands, double count) { multiply_adds[static_cast<int>(operands)] += count; }

  Work& operator+=(const Work& other) {
    bytes += other.bytes;
    for (const Operands operands : {Operands::kQuantised, Operands::kBf16, Operands::kFloat}) {
      add(operands, other.multiply_adds[static_cast<int>(operands)]);
    }
    return *this;
  }
};

// The work that a device does in a second, of each kind by itself.
using Ceilings = Work;

}  // namespace tacit
