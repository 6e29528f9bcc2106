#pragma once

#include <functional>
#include <span>
#include <vector>

#include "backend/cpu/packed_matrix.h"
#include "backend/recent_experts.h"

namespace tacit::cpu {

// The matrices of a stack that are loaded into its slots. A cache of experts goes on from there.
inline RecentExperts first_in_ram(const Matrix& stack, Range in_ram) {
  return {stack.count, {in_ram.begin, stack.count}, in_ram.size()};
}

// The memory that holds packed weights: one arena on each NUMA node.
class WeightStore {
 public:
  void add(PackedMatrix& matrix) { matrices_.push_back(&matrix); }

  // Packs what `residences` puts in RAM. It has an entry for each matrix that was added.
  void load(ThreadTeam& team, std::span<const Residence> residences,
            const std::function<void(double)>& progress);

  int64_t bytes() const;
  std::span<PackedMatrix* const> matrices() const { return matrices_; }

  std::span<const std::byte> arena(int node) const {
    return {arenas_[node].data(), static_cast<size_t>(arenas_[node].size())};
  }

 private:
  void assign_memory(const ThreadTeam& team, std::span<const Residence> residences);

  std::vector<PackedMatrix*> matrices_;
  std::vector<Buffer> arenas_;
};

}  // namespace tacit::cpu
