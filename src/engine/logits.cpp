#include "engine/logits.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace tacit {
namespace {

// Four lanes are what every x86-64 and AArch64 processor has, so all of them give the same bits.
constexpr size_t kLanes = 4;
using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));
using Bits = uint32_t __attribute__((vector_size(kLanes * sizeof(float))));

constexpr float kInfinity = std::numeric_limits<float>::infinity();

Floats splat(float value) {
  return Floats{} + value;
}

// Lanes past the end of `values` hold `padding`.
[[gnu::always_inline]] inline Floats load(std::span<const float> values, size_t index,
                                          float padding) {
  Floats lanes;
  if (index + kLanes <= values.size()) [[likely]] {
    std::memcpy(&lanes, &values[index], sizeof(lanes));
    return lanes;
  }
  const auto at = [&](size_t i) { return i < values.size() ? values[i] : padding; };
  return Floats{at(index), at(index + 1), at(index + 2), at(index + 3)};
}

[[gnu::always_inline]] inline void store(Floats lanes, std::span<float> values, size_t index) {
  if (index + kLanes <= values.size()) [[likely]] {
    std::memcpy(&values[index], &lanes, sizeof(lanes));
    return;
  }
  for (size_t lane = 0; index + lane < values.size(); ++lane) values[index + lane] = lanes[lane];
}

// For x <= 0, as 2^n * e^r with |r| <= ln(2) / 2. The relative error is below 4e-7. Results that
// would come near the subnormal range, where arithmetic is slow, are zero.
Floats exp_nonpositive(Floats x) {
  constexpr float kLowest = -80;
  constexpr float kLog2E = 1.44269504f;
  constexpr float kLn2High = 0.693359375f;  // short enough that its product with n is exact
  constexpr float kLn2Low = -2.12194440e-4f;
  constexpr float kRound = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits

  const auto in_range = x > kLowest;
  x = in_range ? x : Floats{};
  const Floats rounded = x * kLog2E + kRound;
  const Floats n = rounded - kRound;
  const Floats r = x - n * kLn2High - n * kLn2Low;
  const Floats r2 = r * r;
  const Floats taylor = (1 + r) + r2 * ((1.f / 2 + r * (1.f / 6)) +
                                        r2 * (1.f / 24 + r * (1.f / 120) + r2 * (1.f / 720)));
  const Bits scaled = std::bit_cast<Bits>(taylor) + (std::bit_cast<Bits>(rounded) << 23);
  return in_range ? std::bit_cast<Floats>(scaled) : Floats{};
}

// Sets out = function(in) and returns its sum. `function` must take minus infinity to zero.
template <class Function>
double transform_and_sum(std::span<const float> in, std::span<float> out, Function function) {
  // One float sum over a whole vocabulary would lose the small weights.
  constexpr size_t kBlock = 128;
  double total = 0;
  for (size_t block = 0; block < in.size(); block += kBlock) {
    Floats sum{};
    for (size_t i = block; i < std::min(block + kBlock, in.size()); i += kLanes) {
      const Floats lanes = function(load(in, i, -kInfinity));
      store(lanes, out, i);
      sum += lanes;
    }
    total += (sum[0] + sum[1]) + (sum[2] + sum[3]);
  }
  return total;
}

constexpr size_t kSkipped = 4 * kLanes;

// Passes over whole stretches of logits that are no more than `threshold`, but never over the last.
size_t skip_up_to(float threshold, std::span<const float> logits, size_t first) {
  for (; first + kSkipped < logits.size(); first += kSkipped) {
    Bits above{};
#pragma GCC unroll 4
    for (size_t i = 0; i < kSkipped; i += kLanes) {
      above |= std::bit_cast<Bits>(load(logits.subspan(first, kSkipped), i, 0) > threshold);
    }
    const auto [low, high] = std::bit_cast<std::array<uint64_t, 2>>(above);
    if ((low | high) != 0) break;
  }
  return first;
}

int32_t count_above(std::span<const float> logits, float floor) {
  Bits counts{};
  for (size_t i = 0; i < logits.size(); i += kLanes) {
    counts -= std::bit_cast<Bits>(load(logits, i, -kInfinity) > floor);
  }
  return static_cast<int32_t>(counts[0] + counts[1] + counts[2] + counts[3]);
}

}  // namespace

std::optional<float> finite_peak(std::span<const float> logits) {
  Floats peak = splat(-kInfinity);
  Floats zeros{};  // a value that is not finite turns its lane to NaN
  for (size_t i = 0; i < logits.size(); i += kLanes) {
    const Floats lanes = load(logits, i, logits[0]);
    peak = peak > lanes ? peak : lanes;
    zeros += lanes * 0;
  }
  if (zeros[0] + zeros[1] + zeros[2] + zeros[3] != 0) return std::nullopt;
  return std::max({peak[0], peak[1], peak[2], peak[3]});
}

float keep_allowed(std::span<const float> logits, std::span<const uint32_t> allowed,
                   std::span<float> kept) {
  constexpr size_t kWordBits = 32;
  const Floats none = splat(-kInfinity);
  Floats peak = none;
  for (size_t first = 0; first < logits.size(); first += kWordBits) {
    const uint32_t word = first / kWordBits < allowed.size() ? allowed[first / kWordBits] : 0;
    const size_t end = std::min(first + kWordBits, logits.size());
    if (word == 0) {
      for (size_t i = first; i < end; i += kLanes) store(none, kept, i);
      continue;
    }
    Bits bits{1, 2, 4, 8};
    Floats word_peak = none;
    for (size_t i = first; i < end; i += kLanes, bits <<= kLanes) {
      const Floats lanes = (bits & word) != 0 ? load(logits, i, -kInfinity) : none;
      store(lanes, kept, i);
      word_peak = word_peak > lanes ? word_peak : lanes;
    }
    peak = peak > word_peak ? peak : word_peak;
  }
  return std::max({peak[0], peak[1], peak[2], peak[3]});
}

double exponentiate(std::span<const float> logits, float peak, float scale,
                    std::span<float> weights) {
  return transform_and_sum(logits, weights,
                           [=](Floats lanes) { return exp_nonpositive((lanes - peak) * scale); });
}

double drop_below(std::span<float> weights, float floor) {
  return transform_and_sum(weights, weights,
                           [=](Floats lanes) { return lanes >= floor ? lanes : Floats{}; });
}

int32_t rank_of(std::span<const float> logits, TokenId token) {
  const float own = logits[token];
  return 1 + count_above(logits.first(token), std::nextafter(own, -kInfinity)) +
         count_above(logits.subspan(token), own);
}

// Gathers logits that beat the worst of the best so far, and prunes whenever there are twice
// enough.
void find_best(std::span<const float> logits, int64_t count, std::vector<Candidate>& best) {
  const auto ranks_above = [](const Candidate& a, const Candidate& b) {
    return a.logit != b.logit ? a.logit > b.logit : a.token < b.token;
  };
  best.clear();
  if (count == 0) return;
  float threshold = -kInfinity;
  for (size_t token = 0; token < logits.size(); ++token) {
    if (token % kSkipped == 0) token = skip_up_to(threshold, logits, token);
    if (logits[token] <= threshold) continue;
    best.push_back({static_cast<TokenId>(token), logits[token]});
    if (std::ssize(best) < 2 * count) continue;
    std::ranges::nth_element(best, best.begin() + count - 1, ranks_above);
    best.resize(count);
    threshold = best.back().logit;
  }
  std::ranges::sort(best, ranks_above);
  best.resize(std::min(count, std::ssize(best)));
}

}  // namespace tacit
