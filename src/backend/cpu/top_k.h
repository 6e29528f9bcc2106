#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tacit::cpu {

// Finds the largest scores in time that is linear, and barely depends on their order.
class TopK {
 public:
  // Fills `chosen` with the indices of the largest scores, ascending. Ties go to the lower index.
  void choose(std::span<const float> scores, std::span<int32_t> chosen);

 private:
  std::vector<uint32_t> counts_;
  std::vector<int32_t> candidates_;
  std::vector<uint32_t> borderline_;
};

}  // namespace tacit::cpu
