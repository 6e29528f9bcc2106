#include "checkpoint/weight_type.h"

#include <gmock/gmock.h>

#include <cstdint>
#include <map>
#include <vector>

namespace tacit {
namespace {

// Decodes one block, unaligned and after a block of zeros. Its bytes are 0 unless given by offset.
std::vector<float> decode(WeightType type, const std::map<int, uint8_t>& bytes) {
  const BlockLayout& layout = block_layout(type);
  std::vector<std::byte> stored(1 + 2 * layout.bytes);
  for (const auto& [offset, byte] : bytes) stored.at(1 + layout.bytes + offset) = std::byte{byte};
  std::vector<float> values(2 * layout.values);
  decode_weights(type, &stored[1], values);
  return {values.begin() + layout.values, values.end()};
}

TEST(WeightType, HasGgufsNamesAndSizes) {
  const std::map<std::string_view, int64_t> bytes_per_256 = {
      {"F32", 1024},     {"F16", 512},    {"BF16", 512},  {"Q1_0", 36},    {"TQ1_0", 54},
      {"TQ2_0", 66},     {"Q4_0", 144},   {"Q4_1", 160},  {"Q5_0", 176},   {"Q5_1", 192},
      {"Q8_0", 272},     {"Q2_K", 84},    {"Q3_K", 110},  {"Q4_K", 144},   {"Q5_K", 176},
      {"Q6_K", 210},     {"IQ1_S", 50},   {"IQ1_M", 56},  {"IQ2_XXS", 66}, {"IQ2_XS", 74},
      {"IQ2_S", 82},     {"IQ3_XXS", 98}, {"IQ3_S", 110}, {"IQ4_NL", 144}, {"IQ4_XS", 136},
      {"MXFP4", 136},    {"NVFP4", 144},  {"FP8", 264},   {"INT4", 144},   {"UINT4", 160},
      {"UINT4_128", 136}};
  for (const WeightType type : all_weight_types()) {
    EXPECT_EQ(find_weight_type(block_layout(type).name), type);
    EXPECT_EQ(stored_bytes(type, 256), bytes_per_256.at(block_layout(type).name));
  }
  EXPECT_EQ(find_weight_type("Q9_K"), std::nullopt);
  EXPECT_EQ(stored_bytes(WeightType::kQ4_K, int64_t{256} << 32), int64_t{144} << 32);
}

TEST(WeightType, DecodesBlocksWorkedByHand) {
  constexpr uint8_t kHalf = 0x38;  // the upper bytes of two F16 numbers
  constexpr uint8_t kTwo = 0x40;
  const struct {
    WeightType type;
    std::map<int, uint8_t> bytes;
    std::map<int, float> values;
  } cases[] = {
      {WeightType::kF32, {{2, 0xc0}, {3, 0xbf}}, {{0, -1.5}}},
      {WeightType::kF16, {{0, 1}}, {{0, 0x1p-24}}},
      {WeightType::kBF16, {{0, 0x20}, {1, 0x40}}, {{0, 2.5}}},
      {WeightType::kQ8_0, {{1, kHalf}, {2, 0x80}, {33, 127}}, {{0, -64}, {1, 0}, {31, 63.5}}},
      {WeightType::kQ5_0, {{1, kTwo}, {4, 0b10}, {7, 0x53}}, {{0, -32}, {1, -26}, {17, 10}}},
      // Group 1 has scale 3 and minimum 5; group 5 has scale 16 + 2 and minimum 32 + 1.
      {WeightType::kQ4_K,
       {{1, kTwo}, {3, kHalf}, {5, 0x43}, {9, 0x85}, {13, 0x12}, {16, 0x70}, {80, 0x40}},
       {{0, 0}, {32, 39.5}, {33, -2.5}, {160, 127.5}}},
      {WeightType::kQ5_K,
       {{1, kTwo}, {3, kHalf}, {5, 3}, {9, 5}, {16, 0b10}, {48, 0x70}},
       {{32, 135.5}, {33, -2.5}}},
      {WeightType::kQ6_K,
       {{96, 0x90}, {160, 0xc0}, {206, 0xfd}, {209, kHalf}},
       {{0, 0}, {224, -37.5}, {225, 48}}},
      // Codes 1.5, the least subnormal and the most negative, times 2.
      {WeightType::kFP8,
       {{3, 0x40}, {4, 0x3c}, {5, 1}, {131, 0xfe}},
       {{0, 3}, {1, 0x1p-8}, {127, -896}}},
      {WeightType::kINT4, {{0, 0x20}, {1, 0x40}, {3, 0xf9}}, {{0, -20}, {1, 2.5}, {17, 17.5}}},
      {WeightType::kMXFP4, {{0, 0}, {1, 0xf1}}, {{0, 0x1p-128}, {16, -0x6p-127}}},
      {WeightType::kMXFP4, {{0, 255}, {1, 1}}, {{0, 0x1p127}, {1, 0}}},
      {WeightType::kNVFP4,
       {{0, 0x7f}, {1, 0x40}, {4, 7}, {12, 0xb7}},
       {{0, 0}, {16, 12}, {24, -3}}},
  };
  for (const auto& [type, bytes, expected] : cases) {
    const std::vector<float> values = decode(type, bytes);
    for (const auto& [index, value] : expected) {
      EXPECT_EQ(values.at(index), value) << block_layout(type).name << " at " << index;
    }
  }
}

}  // namespace
}  // namespace tacit
