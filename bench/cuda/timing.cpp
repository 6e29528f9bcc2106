#include "timing.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <numeric>
#include <random>

namespace tacit::bench {

double median_seconds(Backend& backend, int calls, FunctionRef<void()> enqueue) {
  std::array<double, 5> batches{};
  enqueue();
  for (double& seconds : batches) {
    backend.read({});
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) enqueue();
    backend.read({});
    seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
  }
  std::ranges::sort(batches);
  return batches[batches.size() / 2];
}

double replayed_seconds(cuda::CudaBackend& backend, FunctionRef<void()> enqueue) {
  const cuda::Graph graph = cuda::record_graph(backend.context(), enqueue);
  return median_seconds(backend, 10, [&] { backend.context().stream().replay(graph.get()); });
}

void report(std::string_view name, double seconds, double bytes, double multiply_adds,
            const Ceilings& ceilings) {
  const double tile_rate = ceilings.multiply_adds[static_cast<int>(Operands::kBf16)];
  fmt::print("{:<52}{:>10.1f} us{:>7.0f} GB/s{:>5.0f}%{:>6.0f} TFLOP/s{:>4.0f}%\n", name,
             seconds * 1e6, bytes / seconds / 1e9, 100 * bytes / seconds / ceilings.bytes,
             2 * multiply_adds / seconds / 1e12, 100 * multiply_adds / seconds / tile_rate);
  std::fflush(stdout);
}

Rows random_rows(Backend& backend, int64_t count, int64_t width) {
  static const std::vector<float> kPool = [] {
    std::mt19937 random;
    std::normal_distribution<float> gaussian;
    std::vector<float> pool(1'000'003);
    for (float& value : pool) value = gaussian(random);
    return pool;
  }();
  const Rows rows = backend.allocate_rows(count, width);
  for (int64_t done = 0; done < count * width; done += std::ssize(kPool)) {
    const std::span part =
        std::span(kPool).first(std::min(count * width - done, std::ssize(kPool)));
    backend.write(std::as_bytes(part), reinterpret_cast<std::byte*>(rows.data + done));
  }
  return rows;
}

Step step_at_depth(int64_t sequences, int64_t depth, int64_t added, int64_t slots_each) {
  const int64_t pages_each = slots_each / kPageSlots;
  std::vector<int32_t> pool(sequences * pages_each);
  std::iota(pool.begin(), pool.end(), 0);
  std::mt19937 random;
  std::ranges::shuffle(pool, random);
  Step step;
  for (int64_t sequence = 0; sequence < sequences; ++sequence) {
    std::vector<TokenId> tokens(added);
    for (TokenId& token : tokens) token = static_cast<TokenId>(random() % 8192);
    step.add_sequence(
        std::span(pool).subspan(sequence * pages_each, divide_up(depth + added, kPageSlots)),
        tokens, static_cast<int32_t>(depth));
    step.output_rows.push_back(static_cast<int32_t>(step.rows() - 1));
  }
  return step;
}

void fill_cache(Backend& backend, const CacheStream& stream, int64_t slots) {
  constexpr int64_t kRows = 4096;
  const Rows values = random_rows(backend, kRows, stream.width);
  std::vector<int32_t> pages(slots / kPageSlots);
  std::iota(pages.begin(), pages.end(), 0);
  for (int64_t first = 0; first < slots; first += kRows) {
    Step step;
    step.add_sequence(pages, std::vector<TokenId>(std::min(kRows, slots - first)),
                      static_cast<int32_t>(first));
    backend.begin_step(step);
    backend.enqueue(op::CacheWrite{values.first(step.rows()), &stream});
  }
  backend.read({});
}

}  // namespace tacit::bench
