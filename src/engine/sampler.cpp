#include "engine/sampler.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <utility>

#include "base/random_bits.h"

#include "backend/token_drawer.h"
#include "grammar/token_mask.h"

namespace tacit {
namespace {

constexpr float kGreedyBelow = 1e-5f;

uint64_t key_of(const OutputTask& task) {
  return draw_key(task.sampling->seed.value(), task.position());
}

// In [0, 1).
double uniform(uint64_t key, uint64_t attempt) {
  return static_cast<double>(mix_bits(key + attempt) >> 11) * 0x1p-53;
}

// The index at which the running sum of the weights passes `mass`.
size_t index_at_mass(std::span<const float> weights, double mass) {
  for (size_t index = 0; index < weights.size(); ++index) {
    mass -= weights[index];
    if (mass < 0) return index;
  }
  // Rounding can leave a sliver of the total unassigned.
  return std::ranges::max_element(weights) - weights.begin();
}

// Draws an index of `logits`, using `weights` as scratch.
//
// Top-p needs no sort. A draw lies in the nucleus if the weights that rank above it sum to less
// than top_p of the total. If it does not, the whole nucleus is among those weights, so drawing
// again from them keeps the distribution exact.
size_t draw(std::span<const float> logits, float peak, const OutputTask& task,
            std::span<float> weights) {
  const SamplingParams& params = *task.sampling;
  double mass = exponentiate(logits, peak, 1 / params.temperature, weights);
  if (params.min_p > 0) mass = drop_below(weights, params.min_p);  // the peak's weight is 1
  const double nucleus = params.top_p * mass;
  for (uint64_t attempt = 0;; ++attempt) {
    const double fraction = uniform(key_of(task), attempt);
    const size_t index = index_at_mass(weights, fraction * mass);
    if (params.top_p == 1) return index;
    const float weight = weights[index];
    mass = drop_below(weights.first(index), weight) +
           drop_below(weights.subspan(index), std::nextafter(weight, 2.f));
    if (mass < nucleus) return index;
  }
}

// An extreme bias or penalty must not make a logit infinite.
float saturate(float logit) {
  return std::clamp(logit, std::numeric_limits<float>::lowest(), std::numeric_limits<float>::max());
}

TokenMask without_banned(const OutputTask& task, int64_t vocabulary) {
  const SamplingParams& params = *task.sampling;
  TokenMask mask(vocabulary, !params.allowed_tokens);
  if (params.allowed_tokens) {
    for (const TokenId token : *params.allowed_tokens) mask.allow(token);
  }
  for (const TokenId token : task.withheld) mask.forbid(token);
  if (!params.bad_words) return mask;
  const std::span<const TokenId> reply = task.history.subspan(task.prompt_size);
  for (const std::span<const TokenId> word : *params.bad_words) {
    const std::span<const TokenId> start = word.first(word.size() - 1);
    if (start.size() <= reply.size() && std::ranges::equal(start, reply.last(start.size()))) {
      mask.forbid(word.back());
    }
  }
  return mask;
}

}  // namespace

Draw draw_of(const OutputTask& task, int64_t vocabulary) {
  const SamplingParams& params = *task.sampling;
  if (params.temperature < kGreedyBelow) return {};
  const bool cuts = params.top_k > 0 && params.top_k < vocabulary;
  return {.temperature = params.temperature,
          .min_p = params.min_p,
          .top_p = params.top_p,
          .top_k = cuts ? static_cast<int32_t>(params.top_k) : 0,
          .key = key_of(task)};
}

Sampler::Sampler(int64_t vocabulary) : scratch_(vocabulary), occurrences_(vocabulary) {}

std::optional<ScoredToken> Sampler::run(std::span<const float> logits, const OutputTask& task) {
  const std::optional<float> peak = finite_peak(logits);
  if (!peak) return std::nullopt;
  ScoredToken scored{.token = task.known_token ? *task.known_token : choose(logits, *peak, task)};
  if (task.top_logprobs) add_logprobs(logits, *peak, *task.top_logprobs, scored);
  return scored;
}

TokenId Sampler::choose(std::span<const float> logits, float peak, const OutputTask& task) {
  const SamplingParams& params = *task.sampling;
  if (params.has_penalties() || !params.logit_bias.empty()) {
    logits = apply_bias_and_penalties(logits, task);
    peak = *finite_peak(logits);
  }
  if (const std::span<const uint32_t> allowed = allowed_for(task); !allowed.empty()) {
    peak = keep_allowed(logits, allowed, scratch_);
    check(std::isfinite(peak), "a mask allows some token");
    logits = scratch_;
  }
  if (params.temperature < kGreedyBelow) {
    return static_cast<TokenId>(std::find(logits.begin(), logits.end(), peak) - logits.begin());
  }
  if (params.top_k <= 0 || params.top_k >= std::ssize(logits)) {
    return static_cast<TokenId>(draw(logits, peak, task, scratch_));
  }
  // Min-p and top-k each cut the same ranking, so their order does not matter.
  find_best(logits, params.top_k, best_);
  const std::span<float> kept = std::span(scratch_).first(best_.size());
  std::ranges::transform(best_, kept.begin(), &Candidate::logit);
  return best_[draw(kept, peak, task, kept)].token;
}

std::span<const float> Sampler::apply_bias_and_penalties(std::span<const float> logits,
                                                         const OutputTask& task) {
  const SamplingParams& params = *task.sampling;
  std::ranges::copy(logits, scratch_.begin());
  for (const auto& [token, bias] : params.logit_bias) {
    scratch_[token] = saturate(scratch_[token] + bias);
  }
  if (!params.has_penalties()) return scratch_;

  // A token's count is 1 for being anywhere in the history, plus its occurrences in the reply.
  const std::span<const TokenId> reply = task.history.subspan(task.prompt_size);
  const std::span<const TokenId> penalised = params.repetition_penalty == 1 ? reply : task.history;
  for (const TokenId token : penalised) occurrences_[token] = 1;
  for (const TokenId token : reply) ++occurrences_[token];
  for (const TokenId token : penalised) {
    const int32_t in_reply = std::exchange(occurrences_[token], 0) - 1;
    if (in_reply < 0) continue;
    float logit = scratch_[token];
    logit = logit > 0 ? logit / params.repetition_penalty : logit * params.repetition_penalty;
    logit -= params.frequency_penalty * static_cast<float>(in_reply);
    if (in_reply > 0) logit -= params.presence_penalty;
    scratch_[token] = saturate(logit);
  }
  return scratch_;
}

std::span<const uint32_t> Sampler::allowed_for(const OutputTask& task) {
  if (!task.sampling->bans_tokens() && task.withheld.empty()) return task.allowed;
  const TokenMask mask = without_banned(task, std::ssize(scratch_));
  unbanned_.assign(mask.words().begin(), mask.words().end());
  if (!task.allowed.empty()) {
    unbanned_.resize(task.allowed.size());
    std::ranges::transform(unbanned_, task.allowed, unbanned_.begin(), std::bit_and());
  }
  const bool leaves_some = std::ranges::any_of(unbanned_, [](uint32_t word) { return word != 0; });
  return leaves_some ? unbanned_ : task.allowed;
}

void Sampler::add_logprobs(std::span<const float> logits, float peak, int alternatives,
                           ScoredToken& scored) {
  const auto log_total = static_cast<float>(std::log(exponentiate(logits, peak, 1, scratch_)));
  const auto logprob = [&](TokenId token) { return saturate(logits[token] - peak - log_total); };
  scored.logprob = logprob(scored.token);
  scored.rank = rank_of(logits, scored.token);
  find_best(logits, alternatives, best_);
  scored.top.reserve(best_.size());
  for (const Candidate& candidate : best_) {
    scored.top.push_back({candidate.token, logprob(candidate.token)});
  }
}

}  // namespace tacit
