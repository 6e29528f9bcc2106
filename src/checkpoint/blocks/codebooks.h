#pragma once

#include <array>
#include <cstdint>

namespace tacit {

// A list of vectors, each packed as one index into `levels` for each of its values, in kBits bits.
// The low byte has the even positions and the high byte the odd ones, so that shifts and masks
// alone spread them into a byte each.
template <int kEntries, int kBits>
struct Grid {
  alignas(64) std::array<uint16_t, kEntries> entries;
  std::array<int8_t, 16> levels;

  constexpr int at(int entry, int position) const {
    const int shift = position % 2 * 8 + position / 2 * kBits;
    return levels[entries[entry] >> shift & ((1 << kBits) - 1)];
  }
};

// The tables that some weight types index. It holds no pointer, so a copy works on a device.
struct Codebooks {
  std::array<float, 16> e2m1_values;
  std::array<int8_t, 16> iq4_values;
  Grid<2048, 2> iq1;  // vectors of 8 values
  Grid<256, 2> iq2_xxs;
  Grid<512, 2> iq2_xs;
  Grid<1024, 2> iq2_s;
  Grid<256, 4> iq3_xxs;  // vectors of 4 values
  Grid<512, 4> iq3_s;
};

extern const Codebooks kCodebooks;

inline const Codebooks& codebooks() {
  return kCodebooks;
}

}  // namespace tacit
