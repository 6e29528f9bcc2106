#pragma once

#include <memory>
#include <mutex>

#include "grammar/holding.h"
#include "grammar/matcher.h"
#include "grammar/network.h"
#include "grammar/token_index.h"

namespace tacit {

// A compiled specification, with what its matchers have worked out so far. Only the compiler and
// Matcher look inside.
class Grammar {
 public:
  // Throws an Error if even the first mask is too much work.
  Grammar(grammar::Network network, std::shared_ptr<const grammar::TokenIndex> tokens,
          std::shared_ptr<grammar::HeldBytes> held);

  // That it holds at present.
  size_t bytes() const;

 private:
  friend class Matcher;

  std::shared_ptr<Matcher::Memo> make_memo() const;

  bool is_full(const Matcher::Memo& memo) const;

  // The memo that has room, which is a new one if the latest is full.
  std::shared_ptr<Matcher::Memo> open_memo() const;

  grammar::Network network_;
  std::shared_ptr<const grammar::TokenIndex> tokens_;
  grammar::Holding holding_;
  std::shared_ptr<const TokenMask> first_mask_;
  mutable std::mutex mutex_;  // guards latest_ and the contents of every memo
  mutable std::shared_ptr<Matcher::Memo> latest_;
};

}  // namespace tacit
