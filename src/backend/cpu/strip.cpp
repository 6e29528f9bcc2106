#include "backend/cpu/strip.h"

#include <cstring>
#include <type_traits>

#include "base/arithmetic.h"

namespace tacit::cpu {
namespace {

using FourWords = uint32_t __attribute__((vector_size(16)));

// The bytes of a block's field that shares its word with no other: an empty range if it has none.
Range lone_field(WeightType type) {
  const BlockLayout& layout = block_layout(type);
  const int64_t size = layout.values == 1 ? 0 : layout.bytes % 4;
  const bool last = type == WeightType::kQ3_K || type == WeightType::kQ6_K ||
                    type == WeightType::kTQ1_0 || type == WeightType::kTQ2_0;
  return last ? Range{layout.bytes - size, layout.bytes} : Range{0, size};
}

// Visits a stored row: words(range of bytes) for its words, and narrow(offset, size, stride) for
// each field of 1 or 2 bytes, of which a strip gives each row `stride` bytes.
template <class Words, class Narrow>
void for_each_field(WeightType type, int64_t row_bytes, const Words& words, const Narrow& narrow) {
  const Range lone = lone_field(type);
  if (lone.size() == 0) {
    words(Range{0, row_bytes / 4 * 4});
    if (row_bytes % 4 != 0) narrow(row_bytes - 2, 2, 4);
    return;
  }
  const int64_t block_bytes = block_layout(type).bytes;
  for (int64_t block = 0; block < row_bytes; block += block_bytes) {
    words(Range{block, block + lone.begin});
    narrow(block + lone.begin, lone.size(), lone.size());
    words(Range{block + lone.end, block + block_bytes});
  }
}

// Four words of four lines.
inline void transpose_words(const std::byte* from, int64_t from_stride, std::byte* to,
                            int64_t to_stride) {
  FourWords in[4];
#pragma GCC unroll 4
  for (int64_t i = 0; i < 4; ++i) std::memcpy(&in[i], from + i * from_stride, sizeof(FourWords));
  const FourWords low_01 = __builtin_shufflevector(in[0], in[1], 0, 4, 1, 5);
  const FourWords low_23 = __builtin_shufflevector(in[2], in[3], 0, 4, 1, 5);
  const FourWords high_01 = __builtin_shufflevector(in[0], in[1], 2, 6, 3, 7);
  const FourWords high_23 = __builtin_shufflevector(in[2], in[3], 2, 6, 3, 7);
  const FourWords out[4] = {__builtin_shufflevector(low_01, low_23, 0, 1, 4, 5),
                            __builtin_shufflevector(low_01, low_23, 2, 3, 6, 7),
                            __builtin_shufflevector(high_01, high_23, 0, 1, 4, 5),
                            __builtin_shufflevector(high_01, high_23, 2, 3, 6, 7)};
#pragma GCC unroll 4
  for (int64_t i = 0; i < 4; ++i) std::memcpy(to + i * to_stride, &out[i], sizeof(FourWords));
}

// Moves words between stored rows and their strip, in the direction that their constness allows.
template <class StoredByte, class StripByte>
class Interleaver {
 public:
  Interleaver(StoredByte* stored, int64_t rows, int64_t row_bytes, StripByte* strip)
      : stored_(stored), rows_(rows), row_bytes_(row_bytes), strip_(strip) {}

  void run(WeightType type) const {
    for_each_field(
        type, row_bytes_, [&](Range bytes) { words(bytes); },
        [&](int64_t offset, int64_t size, int64_t stride) {
          size == 1 ? field<1>(offset, stride) : field<2>(offset, stride);
        });
  }

 private:
  static constexpr bool kPacks = std::is_const_v<StoredByte>;

  // One field of kBytes bytes, of which the strip gives each row `stride` bytes.
  template <int64_t kBytes>
  void field(int64_t offset, int64_t stride, int64_t first_row = 0) const {
    for (int64_t row = first_row; row < rows_; ++row) {
      StripByte* in_strip = strip_ + offset * kStripRows + row * stride;
      StoredByte* in_row = stored_ + row * row_bytes_ + offset;
      if constexpr (kPacks) {
        std::memcpy(in_strip, in_row, kBytes);
      } else {
        std::memcpy(in_row, in_strip, kBytes);
      }
    }
  }

  // The processor does not follow 32 rows at once. So the next strip's rows are fetched in order,
  // as many bytes as are packed from `offset`.
  void prefetch_next_rows(int64_t offset) const {
    constexpr int64_t kCacheLine = 64;
    constexpr int kSecondLevel = 2;
    for (int64_t done = 0; done < 16 * kStripRows; done += kCacheLine) {
      __builtin_prefetch(stored_ + (row_bytes_ + offset) * kStripRows + done, 0, kSecondLevel);
    }
  }

  void words(Range bytes) const {
    const int64_t whole_rows = rows_ / 4 * 4;
    int64_t offset = bytes.begin;
    for (; offset + 16 <= bytes.end; offset += 16) {
      if constexpr (kPacks) prefetch_next_rows(offset);
      for (int64_t row = 0; row < whole_rows; row += 4) {
        StripByte* in_strip = strip_ + offset * kStripRows + row * 4;
        StoredByte* in_rows = stored_ + row * row_bytes_ + offset;
        if constexpr (kPacks) {
          transpose_words(in_rows, row_bytes_, in_strip, kWordStride);
        } else {
          transpose_words(in_strip, kWordStride, in_rows, row_bytes_);
        }
      }
      if (whole_rows == rows_) continue;
      for (int64_t word = 0; word < 4; ++word) field<4>(offset + 4 * word, 4, whole_rows);
    }
    for (; offset < bytes.end; offset += 4) field<4>(offset, 4);
  }

  StoredByte* stored_;
  int64_t rows_;
  int64_t row_bytes_;
  StripByte* strip_;
};

}  // namespace

int64_t strip_bytes(WeightType type, int64_t inputs) {
  return stored_bytes(type, round_up(inputs, 2)) * kStripRows;
}

int64_t packed_bytes(WeightType type, int64_t outputs, int64_t inputs) {
  return divide_up(outputs, kStripRows) * strip_bytes(type, inputs);
}

void pack_strip(WeightType type, const std::byte* stored, int64_t rows, int64_t inputs,
                std::byte* strip) {
  if (rows < kStripRows || inputs % 2 != 0) std::memset(strip, 0, strip_bytes(type, inputs));
  Interleaver(stored, rows, stored_bytes(type, inputs), strip).run(type);
}

void unpack_strip(WeightType type, const std::byte* strip, int64_t rows, int64_t inputs,
                  std::byte* stored) {
  Interleaver(stored, rows, stored_bytes(type, inputs), strip).run(type);
}

void unpack_row(WeightType type, const std::byte* strip, int64_t row, int64_t inputs,
                std::byte* stored) {
  for_each_field(
      type, stored_bytes(type, inputs),
      [&](Range bytes) {
        for (int64_t offset = bytes.begin; offset < bytes.end; offset += 4) {
          std::memcpy(stored + offset, strip + offset * kStripRows + row * 4, 4);
        }
      },
      [&](int64_t offset, int64_t size, int64_t stride) {
        std::memcpy(stored + offset, strip + offset * kStripRows + row * stride, size);
      });
}

}  // namespace tacit::cpu
