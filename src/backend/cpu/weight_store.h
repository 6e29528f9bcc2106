#pragma once

#include <functional>
#include <vector>

#include "backend/cpu/packed_matrix.h"

namespace tacit::cpu {

// The memory that holds packed weights: one arena on each NUMA node.
class WeightStore {
 public:
  void add(PackedMatrix& matrix) { matrices_.push_back(&matrix); }

  // Packs the matrices if they fit in `budget_bytes`, and returns the bytes that it leaves in their
  // files. Otherwise the experts stay there, where the page cache keeps the ones in use, and the
  // rest are packed if they leave it half of the budget.
  int64_t load(ThreadTeam& team, int64_t budget_bytes, const std::function<void(double)>& progress);

  std::span<const std::byte> arena(int node) const {
    return {arenas_[node].data(), static_cast<size_t>(arenas_[node].size())};
  }

 private:
  void assign_memory(const ThreadTeam& team, const std::vector<PackedMatrix*>& matrices);

  std::vector<PackedMatrix*> matrices_;
  std::vector<Buffer> arenas_;
};

}  // namespace tacit::cpu
