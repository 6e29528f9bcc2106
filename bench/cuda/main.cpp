// Usage: cuda_bench [products] [int8] [types] [attention] [delta] [steps] [hybrid]
// Times the CUDA back end on weights of its own making, against the card's measured ceilings.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <exception>

#include "backend/cuda/create.h"
#include "base/error.h"
#include "timing.h"

namespace tacit::bench {
namespace {

struct Section {
  std::string_view name;
  void (*run)(const Ceilings&);
};

constexpr std::array kSections = {
    Section{"products", time_products},  Section{"int8", time_int8_products},
    Section{"types", time_other_types},  Section{"attention", time_attention},
    Section{"delta", time_delta_rule},   Section{"steps", time_steps},
    Section{"hybrid", time_hybrid_steps}};

void run(std::span<char*> names) {
  for (const std::string_view name : names) {
    if (std::ranges::find(kSections, name, &Section::name) == kSections.end())
      fail("there is no section {}", name);
  }
  const std::unique_ptr<Backend> backend = cuda::create_backend({});
  const Ceilings ceilings = backend->measure_ceilings();
  fmt::print("{}: reads {:.0f} GB/s, and multiplies BF16 tiles at {:.0f} TFLOP/s\n",
             backend->description(), ceilings.bytes / 1e9,
             2 * ceilings.multiply_adds[static_cast<int>(Operands::kBf16)] / 1e12);
  for (const Section& section : kSections) {
    if (names.empty() || std::ranges::find(names, section.name) != names.end())
      section.run(ceilings);
  }
}

}  // namespace
}  // namespace tacit::bench

int main(int argc, char** argv) {
  try {
    tacit::bench::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
