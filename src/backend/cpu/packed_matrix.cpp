#include "backend/cpu/packed_matrix.h"

#include <algorithm>
#include <utility>

namespace tacit::cpu {

PackedMatrix::PackedMatrix(Tensor stored, MatrixUse matrix_use, int nodes)
    : HostMatrix(std::move(stored), matrix_use),
      nodes_(nodes),
      strips_(divide_up(outputs, kStripRows)),
      strip_bytes_(strip_bytes(type, inputs)) {}

int64_t PackedMatrix::rows_in(int64_t strip) const {
  return std::min(kStripRows, outputs - strip * kStripRows);
}

void PackedMatrix::assign_memory(std::vector<std::byte*> shares) {
  shares_ = std::move(shares);
}

void PackedMatrix::pack_one(int64_t index, int64_t number, std::byte* out) const {
  thread_local Buffer assembled;
  const int64_t rows = rows_in(number);
  const std::byte* stored =
      tensor.view_rows(index * outputs + number * kStripRows, rows, assembled);
  pack_strip(type, stored, rows, inputs, out);
}

void PackedMatrix::pack(int node, Range units) const {
  // The file is read a piece at a time, and each is let go once it is copied, or the weights would
  // be resident twice.
  constexpr int64_t kPieceBytes = 16 << 20;
  const Range own = strips_on(node);
  for (int64_t unit = units.begin; unit < units.end;) {
    const int64_t index = unit / own.size();
    const int64_t first = own.begin + unit % own.size();
    const int64_t end =
        std::min({own.end, first + units.end - unit, first + divide_up(kPieceBytes, strip_bytes_)});
    const int64_t first_row = index * outputs + first * kStripRows;
    const int64_t rows = std::min(outputs, end * kStripRows) - first * kStripRows;
    tensor.advise_rows(first_row, rows, PageAdvice::kPrefetch);
    for (int64_t number = first; number < end; ++number, ++unit) {
      pack_one(index, number, shares_[node] + unit * strip_bytes_);
    }
    tensor.advise_rows(first_row, rows, PageAdvice::kRelease);
  }
}

const std::byte* PackedMatrix::strip(int64_t index, int node, int64_t number,
                                     Buffer& scratch) const {
  if (is_resident()) {
    const Range own = strips_on(node);
    return shares_[node] + (index * own.size() + number - own.begin) * strip_bytes_;
  }
  auto* out = scratch.reserve<std::byte>(strip_bytes_);
  pack_one(index, number, out);
  return out;
}

void PackedMatrix::read_rows(int64_t first, int64_t rows, std::byte* out) const {
  if (!is_resident()) return HostMatrix::read_rows(first, rows, out);
  Buffer unused;
  for (int64_t row = first; row < first + rows; ++row, out += row_bytes) {
    const int64_t number = row % outputs / kStripRows;
    int node = 0;
    while (number >= strips_on(node).end) ++node;
    unpack_row(type, strip(row / outputs, node, number, unused), row % outputs % kStripRows, inputs,
               out);
  }
}

void PackedMatrix::decode_row(int64_t output, Buffer& scratch, std::span<float> out) const {
  if (!is_resident()) return tensor.decode_rows(output, out);
  auto* stored = scratch.reserve<std::byte>(row_bytes);
  read_rows(output, 1, stored);
  decode_weights(type, stored, out);
  if (tensor.scales.empty()) return;
  for (float& value : out) value *= tensor.scales[0];
}

void PackedMatrix::prefetch(int64_t index) const {
  if (!is_resident()) tensor.advise_rows(index * outputs, outputs, PageAdvice::kPrefetch);
}

}  // namespace tacit::cpu
