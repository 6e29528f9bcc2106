#include "backend/cuda/drawer.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/kernels/draw.h"
#include "base/error.h"

namespace tacit::cuda {
namespace {

// Recorded steps read the drawn tokens, so their memory must never move.
constexpr int64_t kMostRows = 1 << 20;

}  // namespace

Drawer::Drawer(Context& context, Event::Wait wait, std::function<void()> on_finish)
    : context_(context),
      on_finish_(std::move(on_finish)),
      drawn_(kMostRows * sizeof(TokenId)),
      calls_{Call(wait), Call(wait)} {}

void Drawer::start(Rows logits, std::span<const Draw> draws) {
  check(started_ - finished_ < calls_.size(), "at most two draws are unfinished");
  check(std::ssize(draws) == logits.count && logits.count <= kMostRows, "each row has a draw");
  if (logits.width > kMostVocabulary) {
    fail("the GPU back end samples from at most {} tokens", kMostVocabulary);
  }
  Call& call = calls_[started_ % calls_.size()];
  auto* settings = call.draws.reserve<Draw>(logits.count);
  auto* tokens = call.tokens.reserve<TokenId>(logits.count);
  std::ranges::copy(draws, settings);
  draw_tokens(context_.stream(), {logits, settings, drawn_.data<TokenId>(), tokens});
  context_.stream().record(call.done);
  call.results = {tokens, draws.size()};
  ++started_;
}

std::span<const TokenId> Drawer::finish() {
  check(finished_ < started_, "a draw is unfinished");
  const Call& call = calls_[finished_++ % calls_.size()];
  call.done.wait();
  on_finish_();
  return call.results;
}

}  // namespace tacit::cuda
