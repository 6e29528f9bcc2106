#pragma once

#include <cstdint>

// The ways in which blocks pack small fields.
namespace tacit {

// The `index`-th field of `bits` bits in `word`, lowest first.
constexpr int bit_field(uint32_t word, int index, int bits) {
  return static_cast<int>(word >> (index * bits) & ((1U << bits) - 1));
}

// In each run of 32 values, the low nibbles of 16 bytes come before their high nibbles.
template <class Bytes>
constexpr int nibble_at(const Bytes& bytes, int i) {
  return bit_field(bytes[i / 32 * 16 + i % 16], i / 16 % 2, 4);
}

// In each run of 128 values, the lowest two bits of 32 bytes come first, then the next two.
template <class Bytes>
constexpr int two_bits_at(const Bytes& bytes, int i) {
  return bit_field(bytes[i / 128 * 32 + i % 32], i / 32 % 4, 2);
}

}  // namespace tacit
