#pragma once

#include <cstdint>
#include <vector>

#include "backend/cpu/kernels.h"
#include "backend/host_backend.h"

namespace tacit::cpu {

// What every CPU op works with.
struct Context {
  const Kernels& kernels;
  ThreadTeam& team;
  bool float32;  // activations are never rounded

  // The form in which activations multiply a matrix.
  InputForm input_form(const Matrix& matrix) const {
    if (float32 || on_host(matrix).use == MatrixUse::kFloatProduct) return InputForm::kFloat;
    const WeightType type = matrix.type;
    if (type == WeightType::kF32 || type == WeightType::kF16) return InputForm::kFloat;
    if (type != WeightType::kBF16 && type != WeightType::kFP8) return InputForm::kInt8;
    return kernels.has_bf16_dot ? InputForm::kBf16 : InputForm::kFloat;
  }

  // The form in which attention reads the cache.
  InputForm cache_form() const { return float32 ? InputForm::kFloat : InputForm::kBf16; }
};

// The bytes of `values` activations in a form, padded to whole runs.
inline int64_t input_bytes(InputForm form, int64_t values) {
  return divide_up(values, kRunValues) * kRunBytes[static_cast<int>(form)];
}

// One T for each thread of a team, each on cache lines of its own.
template <class T>
class PerThread {
 public:
  explicit PerThread(const ThreadTeam& team) : slots_(team.size()) {}

  T& operator[](int thread) { return slots_[thread].value; }

 private:
  struct alignas(64) Slot {
    T value;
  };
  std::vector<Slot> slots_;
};

}  // namespace tacit::cpu
