#pragma once

#include <cstdint>

namespace tacit::cuda {

// Kernels read activations in runs of this many values.
inline constexpr int kRunValues = 8;

// Activations as a kernel wants them: [rows][heads][values], in BF16 or float32. In BF16 every head
// starts on 16 bytes and is padded with zeros to a whole run.
struct Staged {
  void* data = nullptr;
  int64_t stride = 0;  // in values, from one row to the next
  int32_t head_stride = 0;
  bool is_float = false;

  constexpr Staged from_value(int64_t index) const {
    return {static_cast<char*>(data) + index * (is_float ? 4 : 2), stride, head_stride, is_float};
  }
  constexpr Staged from_row(int64_t row) const { return from_value(row * stride); }
};

}  // namespace tacit::cuda
