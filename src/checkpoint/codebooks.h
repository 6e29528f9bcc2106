#pragma once

#include <array>
#include <cstdint>

namespace tacit {

// A list of vectors. Each is packed as one index into `levels` for each of its values, lowest
// first, in kBits bits.
template <int kEntries, int kBits>
struct Grid {
  std::array<int8_t, 1 << kBits> levels;
  std::array<uint16_t, kEntries> entries;

  constexpr int at(int entry, int position) const {
    return levels[entries[entry] >> position * kBits & ((1 << kBits) - 1)];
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
  Grid<256, 3> iq3_xxs;  // vectors of 4 values
  Grid<512, 3> iq3_s;
};

const Codebooks& codebooks();

}  // namespace tacit
