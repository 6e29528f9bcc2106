// Products at GLM-5's shapes. Each takes turns among enough matrices to defeat the L2 cache.

#include <fmt/core.h>

#include <random>

#include "backend/cuda/kernels/int8_product.h"
#include "checkpoint/random_weights.h"
#include "timing.h"

namespace tacit::bench {
namespace {

// A few rows of random blocks, over and over.
class RepeatedRows final : public RowSource {
 public:
  explicit RepeatedRows(const Tensor& tensor)
      : row_bytes_(tensor.row_bytes()), rows_(kRows * row_bytes_) {
    std::mt19937 random;
    fill_random_weights(tensor.type, 0.01F, random, rows_);
  }

  void read(int64_t first, int64_t count, std::byte* out) const override {
    for (int64_t row = first; row < first + count; ++row, out += row_bytes_) {
      std::memcpy(out, &rows_[row % kRows * row_bytes_], row_bytes_);
    }
  }

  void advise(int64_t /*first*/, int64_t /*count*/, PageAdvice /*advice*/) const override {}

 private:
  static constexpr int64_t kRows = 37;

  int64_t row_bytes_;
  std::vector<std::byte> rows_;
};

const Matrix* declare(Backend& backend, WeightType type, const Shape& shape, MatrixUse use) {
  Tensor tensor{.name = "random", .type = type, .shape = shape};
  tensor.source = std::make_shared<RepeatedRows>(tensor);
  return backend.declare_matrix(tensor, use);
}

std::string label(WeightType type, Int8Prefill int8) {
  return fmt::format("{}{}", block_layout(type).name, int8 == Int8Prefill::kOn ? " in int8" : "");
}

void time_dense(WeightType type, std::initializer_list<int64_t> row_counts,
                const Ceilings& ceilings, Int8Prefill int8 = Int8Prefill::kOff) {
  constexpr int64_t kOutputs = 6144;
  constexpr int64_t kInputs = 16384;
  constexpr int kMatrices = 8;
  cuda::CudaBackend backend({.int8_prefill = int8});
  std::vector<const Matrix*> matrices(kMatrices);
  for (const Matrix*& matrix : matrices)
    matrix = declare(backend, type, {kOutputs, kInputs}, MatrixUse::kProduct);
  backend.load(0, {});
  for (const int64_t rows : row_counts) {
    const Rows in = random_rows(backend, rows, kInputs);
    const Rows out = backend.allocate_rows(rows, kOutputs);
    backend.project(in, {matrices[0], out});  // leaves the input in BF16, as a norm would
    const double seconds = replayed_seconds(backend, [&] {
      for (const Matrix* matrix : matrices) backend.project(in, {matrix, out});
    });
    report(fmt::format("{} 6144 x 16384, {} rows", label(type, int8), rows), seconds / kMatrices,
           static_cast<double>(stored_bytes(type, kOutputs * kInputs)),
           static_cast<double>(rows * kOutputs * kInputs), ceilings);
  }
}

// Grouping, gate and up, down, and the weighted sum. Row r chooses 8 experts from 8r on.
void time_experts(WeightType type, std::initializer_list<int64_t> row_counts,
                  const Ceilings& ceilings, Int8Prefill int8 = Int8Prefill::kOff) {
  constexpr int64_t kHidden = 6144;
  constexpr int64_t kWidth = 2048;
  constexpr int64_t kExperts = 64;
  constexpr int64_t kUsed = 8;
  constexpr int kTurns = kExperts / kUsed;
  cuda::CudaBackend backend({.int8_prefill = int8});
  const GatedMlp experts{declare(backend, type, {kExperts, kWidth, kHidden}, MatrixUse::kExperts),
                         declare(backend, type, {kExperts, kWidth, kHidden}, MatrixUse::kExperts),
                         declare(backend, type, {kExperts, kHidden, kWidth}, MatrixUse::kExperts)};
  backend.load(0, {});
  for (const int64_t rows : row_counts) {
    std::vector<int32_t> chosen((rows + kTurns) * kUsed);
    for (size_t choice = 0; choice < chosen.size(); ++choice) chosen[choice] = choice % kExperts;
    auto* choices = backend.allocate_array<int32_t>(std::ssize(chosen));
    backend.write(std::as_bytes(std::span(chosen)), reinterpret_cast<std::byte*>(choices));
    float* weights = random_rows(backend, rows, kUsed).data;
    const Rows in = random_rows(backend, rows, kHidden);
    const Rows sum = random_rows(backend, rows, kHidden);
    const auto run_turn = [&](int turn) {
      const op::StartExperts started{in, experts, {choices + turn * kUsed, weights, kUsed}};
      backend.enqueue(started);
      backend.enqueue(op::JoinExperts{started, sum});
    };
    run_turn(0);
    const double seconds = replayed_seconds(backend, [&] {
      for (int turn = 0; turn < kTurns; ++turn) run_turn(turn);
    });
    constexpr int64_t kValues = 3 * kHidden * kWidth;
    report(fmt::format("{} experts, {} rows", label(type, int8), rows), seconds / kTurns,
           static_cast<double>(std::min(rows * kUsed, kExperts) * stored_bytes(type, kValues)),
           static_cast<double>(rows * kUsed * kValues), ceilings);
  }
}

}  // namespace

void time_products(const Ceilings& ceilings) {
  for (const WeightType type :
       {WeightType::kQ4_K, WeightType::kQ5_K, WeightType::kQ6_K, WeightType::kQ8_0,
        WeightType::kFP8, WeightType::kNVFP4, WeightType::kBF16}) {
    time_dense(type, {1, 8, 16, 32, 128, 2048}, ceilings);
    time_experts(type, {1, 16, 128, 512}, ceilings);
  }
}

// The times in int8 include the rounding of the inputs.
void time_int8_products(const Ceilings& ceilings) {
  for (const WeightType type : cuda::kInt8WeightTypes) {
    for (const Int8Prefill int8 : {Int8Prefill::kOff, Int8Prefill::kOn}) {
      time_dense(type, {512, 2048}, ceilings, int8);
      time_experts(type, {512, 2048}, ceilings, int8);
    }
  }
}

void time_other_types(const Ceilings& ceilings) {
  for (const WeightType type :
       {WeightType::kQ2_K, WeightType::kQ3_K, WeightType::kIQ1_S, WeightType::kIQ2_XXS,
        WeightType::kIQ2_XS, WeightType::kIQ3_XXS, WeightType::kIQ4_XS, WeightType::kQ4_0,
        WeightType::kINT4, WeightType::kUINT4_128, WeightType::kMXFP4, WeightType::kQ5_0}) {
    time_experts(type, {1, 512}, ceilings);
  }
}

}  // namespace tacit::bench
