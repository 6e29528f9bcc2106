#pragma once

#include <span>
#include <utility>
#include <vector>

#include "backend/cpu/strip.h"
#include "backend/host_backend.h"

namespace tacit::cpu {

// A matrix that is read as strips. Each NUMA node has an equal share of the strips of every matrix
// in the stack, so all nodes have the same work whichever experts a step uses.
class PackedMatrix : public HostMatrix {
 public:
  PackedMatrix(Tensor stored, MatrixUse matrix_use, int nodes);

  Range strips_on(int node) const { return even_part(strips_, node, nodes_); }

  // The rows of a strip that the matrix has: all 32, except perhaps in the last.
  int64_t rows_in(int64_t strip) const;

  // A matrix of the stack is resident while it has a slot. The strips of the others are packed on
  // each use, from the rows that have been lent for them or else from their file.
  bool is_resident(int64_t index) const { return places_[index].slot != kNoSlot; }

  // A node's share of one matrix of the stack.
  int64_t bytes_on(int node) const { return strips_on(node).size() * strip_bytes_; }

  // Gives each node's memory, which has bytes_on(node) bytes for each slot.
  void assign_memory(std::vector<std::byte*> shares) { shares_ = std::move(shares); }

  // pack() must then fill the slot.
  void assign_slot(int64_t index, int32_t slot) { places_[index].slot = slot; }
  void evict(int64_t index) { places_[index].slot = kNoSlot; }

  // `rows` are all of the matrix as it is stored, or null to end the loan.
  void lend_rows(int64_t index, const std::byte* rows) { places_[index].lent_rows = rows; }

  // Fills the slots of these resident matrices.
  void pack(ThreadTeam& team, std::span<const int64_t> indices) const;

  // Null if the matrix is not resident.
  const std::byte* find_strip(int64_t index, int node, int64_t number) const {
    return is_resident(index) ? resident_strip(index, node, number) : nullptr;
  }

  // Strip `number`, one of `node`'s, of matrix `index`. It may be written into `scratch`.
  const std::byte* strip(int64_t index, int node, int64_t number, Buffer& scratch) const;

  void read_rows(int64_t first, int64_t rows, std::byte* out) const override;

  // Decodes one row of the first matrix in the stack, with its scale.
  void decode_row(int64_t output, Buffer& scratch, std::span<float> out) const;

 private:
  static constexpr int32_t kNoSlot = -1;

  struct Place {
    int32_t slot = kNoSlot;
    const std::byte* lent_rows = nullptr;
  };

  std::byte* resident_strip(int64_t index, int node, int64_t number) const;

  // `units` counts the node's strips through all of `indices`.
  void pack_units(std::span<const int64_t> indices, int node, Range units) const;
  void pack_one(int64_t index, int64_t number, std::byte* out) const;
  void unpack_rows(int64_t index, Range rows, std::byte* out) const;

  int nodes_;
  int64_t strips_;  // in each matrix of the stack
  int64_t strip_bytes_;
  std::vector<Place> places_;
  std::vector<std::byte*> shares_;
};

inline const PackedMatrix& packed(const Matrix& matrix) {
  return static_cast<const PackedMatrix&>(matrix);
}

}  // namespace tacit::cpu
