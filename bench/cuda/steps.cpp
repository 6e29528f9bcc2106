// Whole steps of the GLM-5 slice: four layers at their real sizes, with 64 experts each.

#include <fmt/core.h>

#include <chrono>
#include <cmath>

#include "cuda/random_model.h"
#include "models/runner.h"
#include "timing.h"

namespace tacit::bench {
namespace {

constexpr int64_t kSliceLayers = 4;
constexpr int64_t kExperts = 64;
constexpr int64_t kUsed = 8;
constexpr int64_t kStepContext = 32768 + 2048;
constexpr int64_t kPrefillRows = 2048;

class Slice {
 public:
  Slice(const BackendOptions& options, int64_t most_streams)
      : model_(glm5_config()), runner_(model_, make_backend(options), {kPrefillRows, 128}) {
    const auto start = std::chrono::steady_clock::now();
    auto loaded = start;
    runner_.load(most_streams * kStepContext / kPageSlots,
                 [&](double /*fraction*/) { loaded = std::chrono::steady_clock::now(); });
    const auto seconds = [](auto duration) {
      return std::chrono::duration<double>(duration).count();
    };
    fmt::print("{}: loaded in {:.2f} s, graphs captured in {:.3f} s\n",
               runner_.backend().description(), seconds(loaded - start),
               seconds(std::chrono::steady_clock::now() - loaded));

    // Only the first stream's context is computed. The others get copies.
    std::vector<int32_t> pages(kStepContext / kPageSlots);
    for (size_t page = 0; page < pages.size(); ++page) pages[page] = static_cast<int32_t>(page);
    filled_ = options.residency.experts.empty() ? kStepContext : kPrefillRows;
    for (int64_t first = 0; first < filled_; first += kPrefillRows) {
      std::vector<TokenId> tokens(kPrefillRows);
      for (size_t row = 0; row < tokens.size(); ++row)
        tokens[row] = static_cast<TokenId>((first + row) * 2731 % 8191);
      Step step;
      step.add_sequence(pages, tokens, static_cast<int32_t>(first));
      runner_.run(step);
    }
    for (int64_t first = filled_; first < most_streams * kStepContext; first += filled_) {
      runner_.backend().copy_slots(0, first, filled_);
    }
  }

  // With a token drawn for each stream, and the next step enqueued before that is seen.
  void time(int64_t streams, int64_t depth, int64_t rows_each, const Ceilings& ceilings,
            float temperature = 0) {
    const Step step = step_at_depth(streams, depth, rows_each, kStepContext);
    const std::vector<Draw> draws(streams, {.temperature = temperature, .top_p = 0.95F, .key = 1});
    TokenDrawer& drawer = *runner_.backend().token_drawer();
    drawer.start(runner_.start(step), draws);
    const double seconds =
        median_seconds(runner_.backend(), rows_each == 1 && filled_ == kStepContext ? 40 : 2, [&] {
          drawer.start(runner_.start(step), draws);
          drawer.finish();
        });
    drawer.finish();
    report(fmt::format("step of {} x {} rows at {}{}", streams, rows_each, depth,
                       temperature > 0 ? ", sampled" : ""),
           seconds, bytes_read(step.rows(), streams, depth), 0, ceilings);
  }

 private:
  static ModelConfig glm5_config() { return test::glm5_config(kSliceLayers, kExperts); }

  static std::unique_ptr<Backend> make_backend(BackendOptions options) {
    options.longest_context = kStepContext;
    return std::make_unique<cuda::CudaBackend>(options);
  }

  // The weights, with as many experts as random choices would reach, and the cache.
  double bytes_read(int64_t rows, int64_t streams, int64_t depth) const {
    const double reached = 1 - std::pow(1 - 1.0 * kUsed / kExperts, rows);
    const double experts =
        static_cast<double>(model_.expert_bytes()) * (reached - 1.0 * kUsed / kExperts);
    const int64_t floats = kSliceLayers * (kExperts + 32) * 6144 * 4;
    const int64_t cache =
        kSliceLayers * streams *
        (std::min<int64_t>(depth, 2048) * 1152 + (depth > 2048 ? depth * 256 : 0));
    return static_cast<double>(model_.active_quantised_bytes() + floats + cache) + experts;
  }

  test::RandomModel model_;
  ModelRunner runner_;
  int64_t filled_ = 0;
};

}  // namespace

void time_steps(const Ceilings& ceilings) {
  Slice slice({}, 16);
  for (const int64_t depth : {64, 4096, 32768}) {
    for (const int64_t streams : {1, 4, 16}) slice.time(streams, depth, 1, ceilings);
  }
  slice.time(1, 64, 1, ceilings, 1);
  slice.time(1, 0, 512, ceilings);
  slice.time(1, 0, kPrefillRows, ceilings);
  slice.time(1, 32768, kPrefillRows, ceilings);
}

void time_hybrid_steps(const Ceilings& ceilings) {
  Slice slice({.residency = {.experts = {{.on_card = 0}}}}, 4);
  for (const int64_t streams : {1, 4}) slice.time(streams, 64, 1, ceilings);
  for (const int64_t rows : {128, 512, 2048}) slice.time(1, 0, rows, ceilings);
}

}  // namespace tacit::bench
