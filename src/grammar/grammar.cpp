#include "grammar/grammar.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "grammar/state_table.h"
#include "tokenizer/tokenizer.h"

namespace tacit {
namespace {

using grammar::Budget;
using grammar::StateId;
using grammar::StateTable;

// A counted or deeply nested text keeps reaching new states. Once a memo has this much, matchers
// move to a fresh one, and the last to leave frees it.
constexpr size_t kMemoBytes = 16 << 20;

constexpr std::string_view kTooAmbiguous =
    "the grammar is too ambiguous: it takes too long to find which tokens may come next";

// Masks are made between the engine's steps, while every stream waits. So a matcher earns steps
// with each token, and can save only so many for a hard place.
constexpr int64_t kStepsPerToken = 50'000;
constexpr int64_t kMostSteps = 2'000'000;

}  // namespace

struct Matcher::Memo {
  explicit Memo(const grammar::Network& network) : table(network) {}

  size_t bytes() const { return table.bytes() + mask_bytes; }

  StateTable table;
  StateId start = StateTable::kDead;
  std::unordered_map<StateId, std::shared_ptr<const TokenMask>> masks;
  size_t mask_bytes = 0;
};

Grammar::Grammar(grammar::Network network, std::shared_ptr<const grammar::TokenIndex> tokens)
    : network_(std::move(network)), tokens_(std::move(tokens)), latest_(make_memo()) {
  if (latest_->bytes() > kMemoBytes / 4) fail("{}", kTooAmbiguous);  // every memo starts so
  Budget budget(kMostSteps, kTooAmbiguous);
  first_mask_ =
      std::make_shared<TokenMask>(tokens_->allowed(latest_->table, latest_->start, budget));
}

size_t Grammar::bytes() const {
  const std::scoped_lock lock(mutex_);
  return network_.bytes() + latest_->bytes();
}

std::shared_ptr<Matcher::Memo> Grammar::make_memo() const {
  auto memo = std::make_shared<Matcher::Memo>(network_);
  Budget budget(kMostSteps, kTooAmbiguous);
  memo->start = memo->table.count_token(memo->table.start(budget));
  return memo;
}

std::shared_ptr<Matcher::Memo> Grammar::open_memo() const {
  if (latest_->bytes() > kMemoBytes) latest_ = make_memo();
  return latest_;
}

Matcher::Matcher(std::shared_ptr<const Grammar> grammar)
    : grammar_(std::move(grammar)), steps_left_(kMostSteps) {
  const std::scoped_lock lock(grammar_->mutex_);
  memo_ = grammar_->open_memo();
  state_ = memo_->start;
  complete_ = memo_->table.accepts(state_);
}

std::shared_ptr<const TokenMask> Matcher::allowed() {
  const std::scoped_lock lock(grammar_->mutex_);
  if (state_ == memo_->start) return grammar_->first_mask_;
  std::shared_ptr<const TokenMask>& mask = memo_->masks[state_];
  if (!mask) {
    Budget budget(steps_left_, kTooAmbiguous);
    mask = std::make_shared<TokenMask>(grammar_->tokens_->allowed(memo_->table, state_, budget));
    memo_->mask_bytes += mask->words().size_bytes();
    steps_left_ = budget.left();
  }
  return mask;
}

bool Matcher::advance(TokenId token) {
  const grammar::TokenIndex& tokens = *grammar_->tokens_;
  const std::string_view piece = tokens.tokenizer().piece(token);
  if (piece.empty()) return false;

  const std::scoped_lock lock(grammar_->mutex_);
  if (std::shared_ptr<Memo> open = grammar_->open_memo(); open != memo_) {
    const size_t bytes_before = open->bytes();
    const StateId imported = open->table.import(memo_->table, state_);
    if (open->bytes() - bytes_before > kMemoBytes / 2) fail("{}", kTooAmbiguous);
    state_ = imported;
    memo_ = std::move(open);
  }
  StateTable& table = memo_->table;
  Budget budget(steps_left_, kTooAmbiguous);
  StateId state = state_;
  if (tokens.is_special(token)) {
    state = table.after_special(state, token, budget);
  } else {
    for (const char byte : piece) state = table.after_byte(state, byte, budget);
  }
  if (state == StateTable::kDead) return false;
  state_ = table.count_token(state);
  steps_left_ = std::min(budget.left() + kStepsPerToken, kMostSteps);
  complete_ = table.accepts(state_);
  return true;
}

int64_t Matcher::vocabulary() const {
  return grammar_->tokens_->tokenizer().size();
}

}  // namespace tacit
