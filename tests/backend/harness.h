#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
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

class Bench {
 public:
  explicit Bench(const BackendOptions& options) : backend_(create_backend(options)) {}

  Backend* operator->() const { return backend_.get(); }

  // Random blocks, scaled so that a product keeps the size of its input.
  const Matrix* matrix(WeightType type, const Shape& shape, MatrixUse use = MatrixUse::kProduct);

  // Rows with a gap after each, which holds NaN.
  Rows rows(int64_t count, int64_t width, Values values = Values::kGaussian);
  Vector vector(int64_t size);

  // Puts random rows in the sequences' slots, and NaN in every other slot of the pool.
  void fill_cache(const CacheStream& stream, const Sequences& sequences, Values values);

  // For each row that has more than `top_k` positions, a random choice of that many.
  Selection selection(const Step& step, int64_t top_k);

  // The values of `rows`. Fails the test if the gap after a row has been written to.
  static std::vector<float> results(Rows rows);

 private:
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

inline const BackendOptions kReference{Precision::kFloat32, 1, "reference"};

struct Variant {
  std::string isa;
  Precision precision = Precision::kAuto;

  friend std::ostream& operator<<(std::ostream& out, const Variant& variant) {
    return out << variant.isa << (variant.precision == Precision::kFloat32 ? "_float32" : "");
  }
};

// Runs for every instruction set of this processor, in both precisions.
class OpTest : public ::testing::TestWithParam<Variant> {
 protected:
  static BackendOptions options(int threads = 2) {
    return {.precision = GetParam().precision, .threads = threads, .isa = GetParam().isa};
  }

  // For a chain of products. It may stray from float32 a quarter further than the reference ops do
  // when they round their inputs.
  static void expect_rounds_like_reference(const Scenario& scenario);

  // `rounding` is the typical error that narrow activations may add; float32 is allowed none.
  static void expect_matches_reference(const Scenario& scenario, double rounding);
};

}  // namespace tacit::test
