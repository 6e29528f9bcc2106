#pragma once

#include <array>
#include <functional>

#include "backend/cuda/logit_exchange.h"
#include "backend/token_drawer.h"

namespace tacit::cuda {

// The kernel reads its settings from pinned memory and writes its tokens there, so on one card a
// draw is one launch and no copy.
class Drawer final : public TokenDrawer {
 public:
  // `on_finish` is called once a draw has been waited for, and may throw.
  Drawer(Context& context, LogitExchange& exchange, Event::Wait wait,
         std::function<void()> on_finish);

  // So that no start() of up to `rows` allocates.
  void reserve(int64_t rows);

  void start(Rows logits, std::span<const Draw> draws) override;
  std::span<const TokenId> finish() override;

  // The latest tokens on the card.
  const TokenId* drawn() const { return drawn_.data<TokenId>(); }

 private:
  struct Call {
    explicit Call(Event::Wait wait) : done(wait) {}

    Scratch draws{Place::kPinned};
    Scratch tokens{Place::kPinned};
    std::span<const TokenId> results;
    Event done;
  };

  Context& context_;
  LogitExchange& exchange_;
  std::function<void()> on_finish_;
  Memory drawn_;
  std::array<Call, 2> calls_;
  size_t started_ = 0;
  size_t finished_ = 0;
};

}  // namespace tacit::cuda
