#include "backend/cpu/query_strips.h"

#include <algorithm>

#include "base/error.h"

namespace tacit::cpu {

QueryPacker::QueryPacker(const Context& context, int64_t width)
    : kernels_(context.kernels),
      type_(kernels_.has_bf16_dot && !context.float32 ? WeightType::kBF16 : WeightType::kF32),
      width_(width) {
  check(width % 2 == 0, "keys have an even width");
}

int64_t QueryPacker::packed_bytes(int64_t queries) const {
  return divide_up(queries, kStripRows) * strip_bytes(type_, width_);
}

std::byte* QueryPacker::convert(std::span<const float> values, std::byte* out) const {
  if (type_ == WeightType::kF32) return std::ranges::copy(std::as_bytes(values), out).out;
  kernels_.to_bf16(values.data(), std::ssize(values), out);
  return out + 2 * values.size();
}

void QueryPacker::pack(int64_t queries, FunctionRef<Query(int64_t)> query, Buffer& scratch,
                       std::byte* strips) const {
  auto* rows = scratch.reserve<std::byte>(packed_bytes(kStripRows));
  for (int64_t first = 0; first < queries; first += kStripRows) {
    const int64_t count = std::min(kStripRows, queries - first);
    std::byte* next = rows;
    for (int64_t index = first; index < first + count; ++index) {
      const auto [start, rest] = query(index);
      next = convert(rest, convert(start, next));
    }
    pack_strip(type_, rows, count, width_, strips + packed_bytes(first));
  }
}

}  // namespace tacit::cpu
