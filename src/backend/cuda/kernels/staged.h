#pragma once

#include <cstdint>

namespace tacit::cuda {

// Kernels read activations in runs of this many values.
inline constexpr int kRunValues = 8;

// A BF16 input of a product is padded with zeros to a multiple of this, the widest tile.
inline constexpr int kInputMultiple = 256;

// Activations as a kernel wants them: [rows][heads][values], in BF16 or float32.
struct Staged {
  void* data = nullptr;
  int64_t stride = 0;  // in values, from one row to the next
  int32_t head_stride = 0;
  bool is_float = false;

  constexpr Staged from_value(int64_t index) const {
    return {static_cast<char*>(data) + index * (is_float ? 4 : 2), stride, head_stride, is_float};
  }
  constexpr Staged from_row(int64_t row) const { return from_value(row * stride); }

  // Whether every head starts where four values can be read at once.
  bool has_aligned_fours() const {
    return reinterpret_cast<uintptr_t>(data) % 16 == 0 && stride % 4 == 0 && head_stride % 4 == 0;
  }
};

}  // namespace tacit::cuda
