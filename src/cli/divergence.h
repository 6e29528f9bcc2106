#pragma once

#include <cstdint>
#include <span>

#include "base/token.h"

namespace tacit {

// How one model's predictions differ from a baseline's, over many tokens. In nats.
class Divergence {
 public:
  // One row of logits from each, and the token that came next. Throws an Error if a logit is not
  // finite.
  void add(std::span<const float> baseline, std::span<const float> tested, TokenId next);

  int64_t tokens() const { return tokens_; }
  double baseline_perplexity() const;
  double tested_perplexity() const;
  double mean_kl() const;  // KL(baseline || tested)
  double largest_kl() const { return largest_kl_; }
  double top1_agreement() const;

 private:
  double mean(double sum) const { return sum / static_cast<double>(tokens_); }

  int64_t tokens_ = 0;
  double baseline_surprise_ = 0;
  double tested_surprise_ = 0;
  double kl_ = 0;
  double largest_kl_ = 0;
  double agreements_ = 0;
};

}  // namespace tacit
