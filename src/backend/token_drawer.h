#pragma once

#include <cstdint>
#include <span>

#include "backend/op_arguments.h"
#include "base/random_bits.h"

namespace tacit {

// How to draw a token from a row of logits: temperature, then min-p, top-k and top-p. Of two equal
// logits, that of the lower token ranks higher.
struct Draw {
  float temperature = 0;  // 0 takes the best token
  float min_p = 0;
  float top_p = 1;
  int32_t top_k = 0;  // 0 keeps every token
  uint64_t key = 0;   // the only source of randomness
};

// The key for the token at `position` of a sequence.
constexpr uint64_t draw_key(uint64_t seed, int64_t position) {
  return mix_bits(mix_bits(seed) + position);
}

// Draws tokens where the logits lie, so that they need not cross to the host.
class TokenDrawer {
 public:
  // The result for a row with a logit that is not finite.
  static constexpr TokenId kNotFinite = -1;

  virtual ~TokenDrawer() = default;

  // Enqueues a draw for each row. At most two calls may be unfinished. The next step can name the
  // results by drawn_token(); a row that names kNotFinite gets token 0.
  virtual void start(Rows logits, std::span<const Draw> draws) = 0;

  // Waits for the oldest unfinished call only. Its tokens are valid until the next start().
  virtual std::span<const TokenId> finish() = 0;
};

}  // namespace tacit
