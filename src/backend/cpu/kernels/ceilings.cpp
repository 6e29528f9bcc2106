// Loops that do nothing but read, or nothing but multiply, to measure what the machine can do.

#include "backend/cpu/kernels/entry_points.h"
#include "backend/cpu/kernels/isa.h"

namespace tacit::cpu::TACIT_ISA {
namespace {

// Enough independent sums to keep every multiplier busy, and few enough for sixteen registers.
constexpr int kSums = 12;

// Hides a value from the optimiser, which would otherwise compute a product only once.
template <class Vector>
TACIT_INLINE void hide(Vector& value) {
#if defined(__x86_64__)
  asm volatile("" : "+v"(value));
#elif defined(__aarch64__)
  asm volatile("" : "+w"(value));
#else
  asm volatile("" : "+m"(value));
#endif
}

template <class Step>
TACIT_INLINE void repeat_on_floats(int64_t rounds, const Step& step) {
  F32 sums[kSums] = {};
  F32 factor{};
  for (int64_t round = 0; round < rounds; ++round) {
    TACIT_UNROLL
    for (F32& sum : sums) {
      hide(factor);
      sum = step(factor, sum);
    }
  }
  TACIT_UNROLL
  for (F32& sum : sums) hide(sum);
}

// Returns the steps that each lane took.
int64_t repeat_on_bytes(int64_t rounds) {
  constexpr int64_t kSteps = 8;
  U32 codes{};
  const auto weights = ByteDot<4>::prepare(codes + 0x01020304);
  for (int64_t round = 0; round < rounds / kSteps; ++round) {
    ByteDot<4> dots[kSums];
    TACIT_UNROLL
    for (int64_t step = 0; step < kSteps; ++step) {
      TACIT_UNROLL
      for (auto& dot : dots) {
        if (step == 0) dot.start(I32{}, I32{});
        hide(codes);
        dot.add(weights, codes, step);
      }
    }
    TACIT_UNROLL
    for (auto& dot : dots) {
      I32 total = dot.total();
      hide(total);
    }
  }
  return rounds / kSteps * kSteps * kSums;
}

}  // namespace

int64_t repeat_multiply_adds(InputForm form, int64_t rounds) {
  const int64_t lane_steps = rounds * kSums * kLanes;
  if (form == InputForm::kInt8) return 4 * kLanes * repeat_on_bytes(rounds);
#if defined(TACIT_BF16_DOT)
  if (form == InputForm::kBf16) {
    repeat_on_floats(rounds, [](F32 x, F32 sum) { return bf16_dot_add((U32)x, (U32)x, sum); });
    return 2 * lane_steps;
  }
#endif
  repeat_on_floats(rounds, [](F32 x, F32 sum) { return multiply_add(x, x, sum); });
  return lane_steps;
}

void read_memory(const std::byte* memory, int64_t bytes) {
  constexpr int64_t kAhead = 4096;
  constexpr int64_t kLine = 64;
  U32 sum{};
  for (int64_t line = 0; line + kLine <= bytes; line += kLine) {
    __builtin_prefetch(memory + line + kAhead);
    sum += load<U32>(memory + line);
  }
  hide(sum);
}

}  // namespace tacit::cpu::TACIT_ISA
