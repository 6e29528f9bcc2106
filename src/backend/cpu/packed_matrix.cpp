#include "backend/cpu/packed_matrix.h"

#include <algorithm>
#include <utility>

namespace tacit::cpu {

PackedMatrix::PackedMatrix(Tensor stored, MatrixUse matrix_use, int nodes)
    : HostMatrix(std::move(stored), matrix_use),
      nodes_(nodes),
      strips_(divide_up(outputs, kStripRows)),
      strip_bytes_(strip_bytes(type, inputs)),
      places_(count) {}

int64_t PackedMatrix::rows_in(int64_t strip) const {
  return std::min(kStripRows, outputs - strip * kStripRows);
}

std::byte* PackedMatrix::resident_strip(int64_t index, int node, int64_t number) const {
  const Range own = strips_on(node);
  return shares_[node] + (places_[index].slot * own.size() + number - own.begin) * strip_bytes_;
}

void PackedMatrix::pack_one(int64_t index, int64_t number, std::byte* out) const {
  thread_local Buffer assembled;
  const int64_t rows = rows_in(number);
  const std::byte* lent = places_[index].lent_rows;
  const std::byte* stored =
      lent != nullptr ? lent + number * kStripRows * row_bytes
                      : tensor.view_rows(index * outputs + number * kStripRows, rows, assembled);
  pack_strip(type, stored, rows, inputs, out);
}

void PackedMatrix::pack(ThreadTeam& team, std::span<const int64_t> indices) const {
  team.for_node_ranges(
      [&](int node) { return std::ssize(indices) * strips_on(node).size(); },
      [&](int node, Range units, int /*thread*/) { pack_units(indices, node, units); });
}

void PackedMatrix::pack_units(std::span<const int64_t> indices, int node, Range units) const {
  // The file is read a piece at a time, and each is let go once it is copied, or the weights would
  // be resident twice.
  constexpr int64_t kPieceBytes = 16 << 20;
  const Range own = strips_on(node);
  for (int64_t unit = units.begin; unit < units.end;) {
    const int64_t index = indices[unit / own.size()];
    const int64_t first = own.begin + unit % own.size();
    const int64_t end =
        std::min({own.end, first + units.end - unit, first + divide_up(kPieceBytes, strip_bytes_)});
    const int64_t first_row = index * outputs + first * kStripRows;
    const int64_t rows = std::min(outputs, end * kStripRows) - first * kStripRows;
    const bool is_mapped = places_[index].lent_rows == nullptr;
    if (is_mapped) tensor.advise_rows(first_row, rows, PageAdvice::kPrefetch);
    for (int64_t number = first; number < end; ++number, ++unit) {
      pack_one(index, number, resident_strip(index, node, number));
    }
    if (is_mapped) tensor.advise_rows(first_row, rows, PageAdvice::kRelease);
  }
}

const std::byte* PackedMatrix::strip(int64_t index, int node, int64_t number,
                                     Buffer& scratch) const {
  if (is_resident(index)) return resident_strip(index, node, number);
  auto* out = scratch.reserve<std::byte>(strip_bytes_);
  pack_one(index, number, out);
  return out;
}

void PackedMatrix::read_rows(int64_t first, int64_t rows, std::byte* out) const {
  for (int64_t row = first, end = first + rows; row < end;) {
    const int64_t index = row / outputs;
    const int64_t run = std::min(end, (index + 1) * outputs) - row;
    if (is_resident(index)) {
      unpack_rows(index, {row % outputs, row % outputs + run}, out);
    } else {
      tensor.advise_rows(row, run, PageAdvice::kPrefetch);
      HostMatrix::read_rows(row, run, out);
      tensor.advise_rows(row, run, PageAdvice::kRelease);
    }
    row += run;
    out += run * row_bytes;
  }
}

void PackedMatrix::unpack_rows(int64_t index, Range rows, std::byte* out) const {
  for (int64_t row = rows.begin; row < rows.end;) {
    const int64_t number = row / kStripRows;
    int node = 0;
    while (number >= strips_on(node).end) ++node;
    const std::byte* strip = resident_strip(index, node, number);
    const int64_t run = row % kStripRows == 0 ? std::min(kStripRows, rows.end - row) : 1;
    run > 1 ? unpack_strip(type, strip, run, inputs, out)
            : unpack_row(type, strip, row % kStripRows, inputs, out);
    row += run;
    out += run * row_bytes;
  }
}

void PackedMatrix::decode_row(int64_t output, Buffer& scratch, std::span<float> out) const {
  if (!is_resident(0)) return tensor.decode_rows(output, out);
  auto* stored = scratch.reserve<std::byte>(row_bytes);
  read_rows(output, 1, stored);
  decode_weights(type, stored, out);
  if (tensor.scales.empty()) return;
  for (float& value : out) value *= tensor.scales[0];
}

}  // namespace tacit::cpu
