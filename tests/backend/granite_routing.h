#pragma once

#include <cstdint>
#include <fstream>
#include <vector>

#include "support/files.h"

namespace tacit::test {

inline constexpr int64_t kGraniteExperts = 32;
inline constexpr int64_t kGraniteExpertsUsed = 8;

// The experts that a trained router chose for each token of some real text.
inline std::vector<std::vector<int32_t>> granite_routing() {
  std::vector<std::vector<int32_t>> tokens;
  std::ifstream file(data_path("granite-routing.txt"));
  for (uint32_t mask = 0; file >> std::hex >> mask;) {
    std::vector<int32_t>& experts = tokens.emplace_back();
    for (int32_t expert = 0; expert < kGraniteExperts; ++expert) {
      if ((mask >> expert & 1) != 0) experts.push_back(expert);
    }
  }
  return tokens;
}

}  // namespace tacit::test
