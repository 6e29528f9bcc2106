#include "backend/cpu/ceilings.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>

#include "base/system_memory.h"

namespace tacit::cpu {
namespace {

// The best of a few tries. work(range) returns how much it did.
double best_rate(ThreadTeam& team, int64_t units, FunctionRef<int64_t(Range)> work) {
  double best = 0;
  for (int attempt = 0; attempt < 5; ++attempt) {
    std::atomic<int64_t> done = 0;
    const auto start = std::chrono::steady_clock::now();
    team.for_ranges(units, [&](Range range, int /*thread*/) { done += work(range); });
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::max(best, static_cast<double>(done) / taken.count());
  }
  return best;
}

double read_rate(const Context& context) {
  constexpr int64_t kPiece = 2 << 20;
  const int64_t count = std::clamp<int64_t>(available_memory_bytes() / 4 / kPiece, 1, 512);
  const Buffer memory(count * kPiece);
  // Each node touches its own pieces first, which places them there.
  context.team.for_ranges(count, [&](Range pieces, int /*thread*/) {
    std::memset(memory.data() + pieces.begin * kPiece, 1, pieces.size() * kPiece);
  });
  return best_rate(context.team, count, [&](Range pieces) {
    context.kernels.read_memory(memory.data() + pieces.begin * kPiece, pieces.size() * kPiece);
    return pieces.size() * kPiece;
  });
}

double multiply_rate(const Context& context, InputForm form) {
  constexpr int64_t kUnitRounds = 100'000;
  return best_rate(context.team, int64_t{64} * context.team.size(), [&](Range units) {
    return context.kernels.repeat_multiply_adds(form, units.size() * kUnitRounds);
  });
}

}  // namespace

Ceilings measure_ceilings(const Context& context) {
  const auto rate = [&](InputForm form) {
    return multiply_rate(context, context.float32 ? InputForm::kFloat : form);
  };
  return {
      .bytes = read_rate(context),
      .multiply_adds = {rate(InputForm::kInt8), rate(InputForm::kBf16), rate(InputForm::kFloat)}};
}

}  // namespace tacit::cpu
