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

Drawer::Drawer(Context& context, LogitExchange& exchange, Event::Wait wait,
               std::function<void()> on_finish)
    : context_(context),
      exchange_(exchange),
      on_finish_(std::move(on_finish)),
      drawn_(kMostRows * sizeof(TokenId)),
      calls_{Call(wait), Call(wait)} {}

void Drawer::reserve(int64_t rows) {
  for (Call& call : calls_) {
    call.draws.reserve<Draw>(rows);
    call.tokens.reserve<TokenId>(rows);
  }
}

void Drawer::start(Rows logits, std::span<const Draw> draws) {
  check(started_ - finished_ < calls_.size(), "at most two draws are unfinished");
  check(std::ssize(draws) == logits.count && exchange_.room_for(logits.count) <= kMostRows,
        "each row has a draw");
  if (logits.width > kMostVocabulary) {
    fail("the GPU back end samples from at most {} tokens", kMostVocabulary);
  }
  Call& call = calls_[started_ % calls_.size()];
  auto* settings = call.draws.reserve<Draw>(logits.count);
  auto* tokens = call.tokens.reserve<TokenId>(logits.count);
  std::ranges::copy(draws, settings);
  const Drawing drawing{logits, settings, drawn_.data<TokenId>(), tokens};
  const bool greedy = std::ranges::all_of(draws, [](Draw draw) { return draw.temperature == 0; });
  if (greedy && exchange_.is_sharded(logits)) {
    exchange_.draw_best(drawing);
  } else {
    exchange_.draw(drawing);
  }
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
