#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <ostream>
#include <random>
#include <string>
#include <vector>

#include "backend/create.h"

// A scenario makes seeded data on a back end, runs some ops, and returns their results. Tests run
// one scenario on two back ends and compare.
namespace tacit::test {

// How random activations are drawn.
enum class Values {
  kGaussian,
  kExact,  // int8 and BF16 both hold them exactly, so only the order of float sums can differ
  kWhole,  // small whole numbers, which FP8 holds too, and whose sums are exact
};

// Where a sequence stands: `cached` tokens are in the cache, and the step adds `added` more.
struct SequenceShape {
  int32_t cached = 0;
  int32_t added = 0;
};

// Sequences on shuffled pages of one pool, with unused pages among them.
class Sequences {
 public:
  explicit Sequences(const std::vector<SequenceShape>& shapes);

  int64_t pool_slots() const { return pool_slots_; }
  const Step& whole() const { return whole_; }  // every token, cached or added
  const Step& added() const { return added_; }

  // Row `row` of added(), as a step of its own.
  Step alone(int64_t row) const;

 private:
  int64_t pool_slots_ = 0;
  Step whole_;
  Step added_;
};

// Each test program defines these two. In its options, `isa` may also name a device of its own.
std::unique_ptr<Backend> create_tested_backend(const BackendOptions& options);
std::optional<std::string> why_untestable();

class Bench {
 public:
  explicit Bench(const BackendOptions& options) : backend_(create_tested_backend(options)) {}

  Backend* operator->() const { return backend_.get(); }
  Backend& operator*() const { return *backend_; }

  // A copy of `values` in the back end's memory.
  template <class T>
  T* array(const std::vector<T>& values) {
    T* memory = backend_->allocate_array<T>(std::ssize(values));
    backend_->write(std::as_bytes(std::span(values)), reinterpret_cast<std::byte*>(memory));
    return memory;
  }

  template <class T>
  std::vector<T> read(const T* memory, int64_t count) {
    const std::span values = backend_->read_array(memory, count);
    return {values.begin(), values.end()};
  }

  // Random blocks, scaled so that a product keeps the size of its input, times Tensor::scales.
  const Matrix* matrix(WeightType type, const Shape& shape, MatrixUse use = MatrixUse::kProduct,
                       const std::vector<float>& scales = {});

  // Rows with a gap after each, which holds NaN.
  Rows rows(int64_t count, int64_t width, Values values = Values::kGaussian);
  Rows rows_of(const std::vector<float>& values, int64_t width);
  Vector vector(int64_t size);

  // Puts random rows in the sequences' slots, and NaN in every other slot of the pool.
  void fill_cache(const CacheStream& stream, const Sequences& sequences, Values values);

  // For each row that has more than `top_k` positions, a random choice of that many.
  Selection selection(const Step& step, int64_t top_k);

  // The values of `rows`. Fails the test if the gap after a row has been written to.
  std::vector<float> results(Rows rows);

 private:
  std::vector<float> draw(int64_t count, int64_t width, Values values);

  std::mt19937 random_{1};
  std::deque<std::vector<std::byte>> tensors_;
  std::unique_ptr<Backend> backend_;
};

using Scenario = std::function<std::vector<float>(Bench&)>;

std::vector<float> run(const BackendOptions& options, const Scenario& scenario);

// The root-mean-square and the largest difference, over the root mean square of `expected`. A NaN
// makes both NaN.
struct Errors {
  double typical = 0;
  double largest = 0;
};
Errors relative_errors(const std::vector<float>& got, const std::vector<float>& expected);

// What rounding one input of a product does to its result. A run of 32 Gaussian values peaks near
// 2.4 sigma, so int8 steps are 0.019 sigma, and the error is that over the root of 12. BF16 is
// finer.
inline constexpr double kInt8Error = 0.006;
inline constexpr double kBf16Error = 0.002;
inline constexpr double kFloatError = 1e-6;

// A GPU also rounds each weight to BF16, up to three times: its step, its offset and the result.
// BF16 values are at most 2^-7 of their size apart, so one rounding errs by at most that over the
// root of 12, as a root mean square, and three independent ones by 2^-8.
inline constexpr double kBf16WeightError = 0x1p-8;

inline const BackendOptions kReference{Precision::kFloat32, 1, "reference"};

struct Variant {
  std::string device;  // an instruction set, or a GPU
  Precision precision = Precision::kAuto;
  double weight_rounding = 0;  // the typical error that its products add to exact inputs

  friend std::ostream& operator<<(std::ostream& out, const Variant& variant) {
    return out << variant.device << (variant.precision == Precision::kFloat32 ? "_float32" : "");
  }
};

std::string variant_name(const ::testing::TestParamInfo<Variant>& info);

// Runs for every device of the test program, in both precisions.
class OpTest : public ::testing::TestWithParam<Variant> {
 protected:
  void SetUp() override {
    if (const std::optional<std::string> reason = why_untestable()) GTEST_SKIP() << *reason;
  }

  static BackendOptions options(int threads = 2) {
    return {.precision = GetParam().precision, .threads = threads, .isa = GetParam().device};
  }

  static BackendOptions deterministic(int threads = 2) {
    BackendOptions chosen = options(threads);
    chosen.deterministic = true;
    return chosen;
  }

  // For a chain of products. It may stray from float32 a quarter further than the reference ops do
  // when they round their inputs.
  static void expect_rounds_like_reference(const Scenario& scenario);

  // `rounding` is the typical error that narrow activations may add; float32 is allowed none.
  static void expect_matches_reference(const Scenario& scenario, double rounding);
};

// The same, for what only the CPU does.
class CpuOpTest : public OpTest {};

}  // namespace tacit::test
