#include "backend/cpu/weight_store.h"

namespace tacit::cpu {
namespace {

int64_t stored_size(const std::vector<PackedMatrix*>& matrices) {
  int64_t bytes = 0;
  for (const PackedMatrix* matrix : matrices) bytes += matrix->tensor.stored_size();
  return bytes;
}

std::vector<PackedMatrix*> choose_resident(std::vector<PackedMatrix*> matrices, int64_t budget) {
  if (stored_size(matrices) <= budget) return matrices;
  std::erase_if(matrices, [](const PackedMatrix* matrix) {
    return matrix->use == MatrixUse::kExperts || matrix->use == MatrixUse::kLookup;
  });
  if (stored_size(matrices) > budget / 2) matrices.clear();
  return matrices;
}

}  // namespace

int64_t WeightStore::load(ThreadTeam& team, int64_t budget_bytes,
                          const std::function<void(double)>& progress) {
  const std::vector<PackedMatrix*> resident = choose_resident(matrices_, budget_bytes);
  assign_memory(team, resident);

  const int64_t total = stored_size(resident);
  int64_t done = 0;
  for (const PackedMatrix* matrix : resident) {
    team.for_node_ranges([&](int node) { return matrix->count * matrix->strips_on(node).size(); },
                         [&](int node, Range units, int /*thread*/) { matrix->pack(node, units); });
    done += matrix->tensor.stored_size();
    if (progress) progress(static_cast<double>(done) / static_cast<double>(total));
  }
  return stored_size(matrices_) - total;
}

void WeightStore::assign_memory(const ThreadTeam& team,
                                const std::vector<PackedMatrix*>& matrices) {
  std::vector<std::byte*> next;
  for (int node = 0; node < team.nodes(); ++node) {
    int64_t bytes = 0;
    for (const PackedMatrix* matrix : matrices) bytes += matrix->packed_bytes_on(node);
    const Buffer& arena = arenas_.emplace_back(bytes);
    team.bind_memory({arena.data(), static_cast<size_t>(bytes)}, node);
    next.push_back(arena.data());
  }
  for (PackedMatrix* matrix : matrices) {
    matrix->assign_memory(next);
    for (int node = 0; node < team.nodes(); ++node) next[node] += matrix->packed_bytes_on(node);
  }
}

}  // namespace tacit::cpu
