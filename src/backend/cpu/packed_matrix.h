#pragma once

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

  // The matrices of the stack that have been given memory. The others stay in their file, and their
  // strips are packed on each use.
  Range resident() const { return resident_; }
  bool is_resident(int64_t index) const {
    return index >= resident_.begin && index < resident_.end;
  }

  // A node's share of one matrix of the stack.
  int64_t bytes_on(int node) const { return strips_on(node).size() * strip_bytes_; }

  // Gives each node bytes_on(node) bytes for each of these matrices, which pack() must then fill.
  void assign_memory(Range matrices, std::vector<std::byte*> shares);

  // Reads some resident matrices from the file.
  void pack(ThreadTeam& team, Range matrices) const;

  // Strip `number`, one of `node`'s, of matrix `index`. It may be written into `scratch`.
  const std::byte* strip(int64_t index, int node, int64_t number, Buffer& scratch) const;

  void read_rows(int64_t first, int64_t rows, std::byte* out) const override;

  // Decodes one row of the first matrix in the stack, with its scale.
  void decode_row(int64_t output, Buffer& scratch, std::span<float> out) const;

  // Starts reading matrix `index` from the disk, if it may not be in memory.
  void prefetch(int64_t index) const;

 private:
  std::byte* resident_strip(int64_t index, int node, int64_t number) const;

  // `units` counts the node's strips through the whole stack.
  void pack_units(int node, Range units) const;
  void pack_one(int64_t index, int64_t number, std::byte* out) const;
  void unpack_rows(int64_t index, Range rows, std::byte* out) const;

  int nodes_;
  int64_t strips_;  // in each matrix of the stack
  int64_t strip_bytes_;
  Range resident_;
  std::vector<std::byte*> shares_;
};

inline const PackedMatrix& packed(const Matrix& matrix) {
  return static_cast<const PackedMatrix&>(matrix);
}

}  // namespace tacit::cpu
