#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/token.h"

// Passes over one row of logits. Each is linear in the row's length, and sums in a fixed order.
namespace tacit {

struct Candidate {
  TokenId token = 0;
  float logit = 0;
};

// The largest logit, or nothing if any is infinite or NaN.
std::optional<float> finite_peak(std::span<const float> logits);

// Copies the logits whose bits are set in `allowed`, sets the others to minus infinity, and returns
// the largest. The two spans of floats may be the same.
float keep_allowed(std::span<const float> logits, std::span<const uint32_t> allowed,
                   std::span<float> kept);

// Sets weights[i] = exp((logits[i] - peak) * scale) and returns their sum. No logit may be above
// `peak`. The two spans may be the same.
double exponentiate(std::span<const float> logits, float peak, float scale,
                    std::span<float> weights);

// Zeroes the weights that are below `floor`, and returns the sum of the rest.
double drop_below(std::span<float> weights, float floor);

// From 1, in the order of find_best().
int32_t rank_of(std::span<const float> logits, TokenId token);

// Sets `best` to the `count` largest logits: largest first, and the lowest token first on a tie.
void find_best(std::span<const float> logits, int64_t count, std::vector<Candidate>& best);

}  // namespace tacit
