#include "engine/drawing_backend.h"

#include <gtest/gtest.h>

#include <utility>

#include "engine/sampler.h"

namespace tacit::test {

void DrawingBackend::run_step(const Step& step, Pass pass) {
  step_ = step;
  for (TokenId& token : step_.tokens) {
    if (token < 0) token = std::max(0, unfinished_.at(0).at(drawn_token(token)));
  }
  ReferenceBackend::run_step(step_, pass);
}

void DrawingBackend::gather_logits(Rows logits) {
  RankGroup& group = *parallelism().group;
  std::vector<int64_t> counts(group.size(), logits.count);
  if (group.size() > 1) group.all_gather(std::as_writable_bytes(std::span(counts)));
  EXPECT_EQ(std::ranges::count(counts, logits.count), group.size()) << "the ranks gather alike";
  rows_gathered += logits.count;
}

std::span<const std::byte> DrawingBackend::read(std::span<const std::byte> memory) {
  if (memory.data() == expert_counts_ && !memory.empty()) return memory;
  EXPECT_TRUE(unfinished_.empty()) << "a later step may have written over the logits";
  bytes_read += std::ssize(memory);
  return memory;
}

void DrawingBackend::enqueue(const Op& op) {
  const auto* route = std::get_if<op::Route>(&op);
  if (route != nullptr && expert_counts_ == nullptr) expert_counts_ = route->out.places.counts;
  ReferenceBackend::enqueue(op);
}

void DrawingBackend::start(Rows logits, std::span<const Draw> draws) {
  EXPECT_LT(unfinished_.size(), 2);
  ASSERT_EQ(std::ssize(draws), logits.count);
  finished_.assign(finished_.size(), kNotFinite);
  std::vector<TokenId>& tokens = unfinished_.emplace_back();
  Sampler sampler(logits.width);
  for (const Draw& draw : draws) {
    const SamplingParams params{.temperature = draw.temperature,
                                .top_k = draw.top_k,
                                .top_p = draw.top_p,
                                .min_p = draw.min_p,
                                .seed = draw.key};
    const std::span<const float> row(logits.row(std::ssize(tokens)), logits.width);
    const std::optional<ScoredToken> drawn = sampler.run(row, {.sampling = &params});
    tokens.push_back(drawn ? drawn->token : kNotFinite);
  }
}

std::span<const TokenId> DrawingBackend::finish() {
  finished_ = std::move(unfinished_.at(0));
  unfinished_.pop_front();
  return finished_;
}

}  // namespace tacit::test
