// What the instructions that span a warp compute. The layouts are those of the PTX manual.

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <functional>
#include <utility>

#include "cuda/emulator/device.h"
#include "cuda/emulator/emulator.h"

namespace tacit::emulator {
namespace {

using Lanes = std::span<Lane, kWarpLanes>;

bool tensor_cores_are_faulty = false;

void give_to_all(Lanes lanes, uint64_t result) {
  for (Lane& lane : lanes) lane.result = result;
}

template <class Combine>
void reduce(Lanes lanes, int64_t total, Combine combine) {
  for (const Lane& lane : lanes) {
    if (!lane.exited) total = combine(total, static_cast<int64_t>(lane.value));
  }
  give_to_all(lanes, total);
}

void require_whole_warp(Lanes lanes) {
  if (std::ranges::any_of(lanes, &Lane::exited)) fault("a matrix instruction needs all 32 lanes");
}

// As [matrix][row][column].
void read_matrices(Lanes lanes, uint16_t (&values)[4][8][8]) {
  require_whole_warp(lanes);
  for (int i = 0; i < kWarpLanes; ++i) {
    require_shared_row(lanes[i].address);
    std::memcpy(values[i / 8][i % 8], lanes[i].address, 16);
  }
}

// The hardware's order of summing is not documented. This adds the exact products, then the sum.
// A word of an operand has kPerWord values, which value_in(word, index) reads.
template <int kPerWord, class ValueIn>
void multiply(Lanes lanes, ValueIn value_in) {
  constexpr int64_t kDepth = 8 * int64_t{kPerWord};
  using Four = float __attribute__((vector_size(16)));
  require_whole_warp(lanes);
  ++running.tile_products;

  float a[16][kDepth];
  Four b[kDepth][2];
  for (int64_t i = 0; i < kWarpLanes; ++i) {
    const Lane& lane = lanes[i];
    const int64_t g = i / 4;
    const int64_t k = i % 4 * kPerWord;
    const auto put_a = [&](int64_t row, int64_t column, uint32_t word) {
      for (int j = 0; j < kPerWord; ++j) a[row][column + j] = value_in(word, j);
    };
    const auto put_b = [&](int64_t row, uint32_t word) {
      for (int j = 0; j < kPerWord; ++j) b[row + j][g / 4][g % 4] = value_in(word, j);
    };
    put_a(g, k, lane.a.x);
    put_a(g + 8, k, lane.a.y);
    put_a(g, k + kDepth / 2, lane.a.z);
    put_a(g + 8, k + kDepth / 2, lane.a.w);
    put_b(k, lane.b.x);
    put_b(k + kDepth / 2, lane.b.y);
  }

  for (int64_t g = 0; g < 8; ++g) {
    Four upper[2] = {};
    Four lower[2] = {};
    for (int k = 0; k < kDepth; ++k) {
      upper[0] += a[g][k] * b[k][0];
      upper[1] += a[g][k] * b[k][1];
      lower[0] += a[g + 8][k] * b[k][0];
      lower[1] += a[g + 8][k] * b[k][1];
    }
    for (int64_t t = 0; t < 4; ++t) {
      float4& sums = lanes[4 * g + t].sums;
      sums.x += upper[t / 2][t % 2 * 2];
      sums.y += upper[t / 2][t % 2 * 2 + 1];
      sums.z += lower[t / 2][t % 2 * 2];
      sums.w += lower[t / 2][t % 2 * 2 + 1];
      if (tensor_cores_are_faulty) std::swap(sums.y, sums.z);
    }
  }
}

}  // namespace

void set_tensor_cores_faulty(bool faulty) {
  tensor_cores_are_faulty = faulty;
}

void synchronize(Lanes /*lanes*/) {}

void shuffle(Lanes lanes) {
  for (Lane& lane : lanes) {
    const Lane& source = lanes[lane.source];
    lane.result = source.exited ? UINT64_MAX : source.value;
  }
}

void ballot(Lanes lanes) {
  uint32_t bits = 0;
  for (int i = 0; i < kWarpLanes; ++i) {
    if (!lanes[i].exited && lanes[i].value != 0) bits |= 1U << i;
  }
  give_to_all(lanes, bits);
}

void reduce_add(Lanes lanes) {
  reduce(lanes, 0, std::plus());
}

void reduce_min(Lanes lanes) {
  reduce(lanes, INT64_MAX, std::ranges::min);
}

void reduce_max(Lanes lanes) {
  reduce(lanes, INT64_MIN, std::ranges::max);
}

void load_matrices(Lanes lanes) {
  uint16_t values[4][8][8];
  read_matrices(lanes, values);
  for (int64_t i = 0; i < kWarpLanes; ++i) {
    const auto pair = [&](int matrix) {
      const uint16_t* first = &values[matrix][i / 4][i % 4 * 2];
      return first[0] | uint32_t{first[1]} << 16;
    };
    lanes[i].matrices = {pair(0), pair(1), pair(2), pair(3)};
  }
}

void load_transposed_matrices(Lanes lanes) {
  uint16_t values[4][8][8];
  read_matrices(lanes, values);
  for (int64_t i = 0; i < kWarpLanes; ++i) {
    const auto pair = [&](int matrix) {
      return values[matrix][i % 4 * 2][i / 4] | uint32_t{values[matrix][i % 4 * 2 + 1][i / 4]}
                                                    << 16;
    };
    lanes[i].matrices = {pair(0), pair(1), pair(2), pair(3)};
  }
}

void store_matrices(Lanes lanes) {
  require_whole_warp(lanes);
  for (int i = 0; i < kWarpLanes; ++i) {
    require_shared_row(lanes[i].address);
    for (int t = 0; t < 4; ++t) {
      const auto words = std::bit_cast<std::array<uint32_t, 4>>(lanes[i % 8 * 4 + t].matrices);
      std::memcpy(const_cast<std::byte*>(lanes[i].address) + int64_t{4} * t, &words[i / 8], 4);
    }
  }
}

void multiply_tiles(Lanes lanes) {
  multiply<2>(lanes, [](uint32_t pair, int index) {
    return std::bit_cast<float>(index == 0 ? pair << 16 : pair & 0xffff0000);
  });
}

void multiply_tf32_tiles(Lanes lanes) {
  multiply<1>(lanes,
              [](uint32_t word, int /*index*/) { return std::bit_cast<float>(word & 0xffffe000); });
}

// The sums are whole and at most 2^19, so floats hold them exactly.
void multiply_int8_tiles(Lanes lanes) {
  multiply<4>(lanes, [](uint32_t word, int index) {
    return static_cast<float>(static_cast<int8_t>(word >> (8 * index)));
  });
}

}  // namespace tacit::emulator
