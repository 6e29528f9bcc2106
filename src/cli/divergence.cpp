#include "cli/divergence.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace tacit {
namespace {

// In double precision, since the divergences of interest are as small as float32's rounding.
struct Distribution {
  explicit Distribution(std::span<const float> row)
      : logits(row), best(std::ranges::max_element(row) - row.begin()) {
    double total = 0;
    for (const float logit : logits) total += std::exp(double{logit} - logits[best]);
    log_total = logits[best] + std::log(total);
  }

  double logprob(size_t token) const { return logits[token] - log_total; }

  std::span<const float> logits;
  ptrdiff_t best;
  double log_total = 0;
};

}  // namespace

void Divergence::add(std::span<const float> baseline, std::span<const float> tested, TokenId next) {
  const Distribution p(baseline);
  const Distribution q(tested);
  double kl = 0;
  for (size_t token = 0; token < baseline.size(); ++token) {
    kl += std::exp(p.logprob(token)) * (p.logprob(token) - q.logprob(token));
  }
  if (!std::isfinite(kl)) fail("the logits for scored token {} are not finite", tokens_);
  ++tokens_;
  baseline_surprise_ -= p.logprob(next);
  tested_surprise_ -= q.logprob(next);
  kl_ += kl;
  largest_kl_ = std::max(largest_kl_, kl);
  agreements_ += p.best == q.best ? 1 : 0;
}

double Divergence::baseline_perplexity() const {
  return std::exp(mean(baseline_surprise_));
}

double Divergence::tested_perplexity() const {
  return std::exp(mean(tested_surprise_));
}

double Divergence::mean_kl() const {
  return mean(kl_);
}

double Divergence::top1_agreement() const {
  return mean(agreements_);
}

}  // namespace tacit
