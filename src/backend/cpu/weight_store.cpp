#include "backend/cpu/weight_store.h"

namespace tacit::cpu {

void WeightStore::load(ThreadTeam& team, std::span<const Residence> residences,
                       const std::function<void(double)>& progress) {
  assign_memory(team, residences);
  const auto total = static_cast<double>(bytes());
  int64_t done = 0;
  for (size_t index = 0; index < matrices_.size(); ++index) {
    PackedMatrix& matrix = *matrices_[index];
    const Range in_ram = residences[index].in_ram;
    const RecentExperts first = first_in_ram(matrix, in_ram);
    std::vector<int64_t> resident;
    for (int64_t one = 0; one < matrix.count; ++one) {
      if (first.slot_of(one) == RecentExperts::kNoSlot) continue;
      matrix.assign_slot(one, first.slot_of(one));
      resident.push_back(one);
    }
    if (resident.empty()) continue;
    matrix.pack(team, resident);
    done += in_ram.size() * packed_bytes(matrix.type, matrix.outputs, matrix.inputs);
    if (progress) progress(static_cast<double>(done) / total);
  }
}

int64_t WeightStore::bytes() const {
  int64_t bytes = 0;
  for (const Buffer& arena : arenas_) bytes += arena.size();
  return bytes;
}

void WeightStore::assign_memory(const ThreadTeam& team, std::span<const Residence> residences) {
  const auto bytes_on = [&](int node, size_t index) {
    return residences[index].in_ram.size() * matrices_[index]->bytes_on(node);
  };
  std::vector<std::byte*> next;
  for (int node = 0; node < team.nodes(); ++node) {
    int64_t bytes = 0;
    for (size_t index = 0; index < matrices_.size(); ++index) bytes += bytes_on(node, index);
    const Buffer& arena = arenas_.emplace_back(bytes);
    team.bind_memory({arena.data(), static_cast<size_t>(bytes)}, node);
    next.push_back(arena.data());
  }
  for (size_t index = 0; index < matrices_.size(); ++index) {
    matrices_[index]->assign_memory(next);
    for (int node = 0; node < team.nodes(); ++node) next[node] += bytes_on(node, index);
  }
}

}  // namespace tacit::cpu
