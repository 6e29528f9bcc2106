#include "grammar/grammar.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "grammar/distinct_items.h"
#include "grammar/state_table.h"
#include "tokenizer/tokenizer.h"

namespace tacit {
namespace {

using grammar::DistinctItems;
using grammar::StateId;
using grammar::StateTable;

// A counted or deeply nested text keeps reaching new states. Once a memo has this much, matchers
// move to a fresh one, and the last to leave frees it.
constexpr size_t kMemoBytes = 16 << 20;
constexpr size_t kCrowdedMemoBytes = 1 << 20;
constexpr size_t kCrowdedBytes = 192 << 20;  // of all grammars together

// Masks are made between the engine's steps, while every stream waits. So a matcher earns steps
// with each token, and can save only so many for a hard place.
constexpr int64_t kStepsPerToken = 100'000;
constexpr int64_t kMostSteps = 2'000'000;

}  // namespace

struct Matcher::Memo {
  Memo(const grammar::Network& network, std::shared_ptr<grammar::HeldBytes> held)
      : table(network), holding(std::move(held)) {}

  size_t bytes() const { return table.bytes() + mask_bytes; }
  void report_bytes() { holding.set(bytes() + table.network().nodes.size() * sizeof(int32_t)); }

  StateTable table;
  StateId start = StateTable::kDead;
  std::unordered_map<StateId, std::shared_ptr<const TokenMask>> masks;
  size_t mask_bytes = 0;
  size_t first_bytes = 0;  // which a fresh memo would need too
  grammar::Holding holding;
};

Grammar::Grammar(grammar::Network network, std::shared_ptr<const grammar::TokenIndex> tokens,
                 std::shared_ptr<grammar::HeldBytes> held)
    : network_(std::move(network)),
      tokens_(std::move(tokens)),
      holding_(std::move(held)),
      latest_(make_memo()) {
  std::optional<TokenMask> mask = tokens_->allowed(latest_->table, latest_->start, kMostSteps);
  if (!mask || latest_->table.has_dropped_readings()) {
    fail("the grammar is too ambiguous: it takes too long to find which tokens may come first");
  }
  first_mask_ = std::make_shared<TokenMask>(std::move(*mask));
  holding_.set(network_.bytes() + first_mask_->words().size_bytes());
  latest_->report_bytes();
}

size_t Grammar::bytes() const {
  const std::scoped_lock lock(mutex_);
  return network_.bytes() + latest_->bytes();
}

std::shared_ptr<Matcher::Memo> Grammar::make_memo() const {
  auto memo = std::make_shared<Matcher::Memo>(network_, holding_.total());
  memo->start = memo->table.count_token(memo->table.start());
  memo->first_bytes = memo->bytes();
  memo->report_bytes();
  return memo;
}

bool Grammar::is_full(const Matcher::Memo& memo) const {
  const size_t room = *holding_.total() > kCrowdedBytes ? kCrowdedMemoBytes : kMemoBytes;
  return memo.bytes() > room + 2 * memo.first_bytes;
}

std::shared_ptr<Matcher::Memo> Grammar::open_memo() const {
  if (is_full(*latest_)) latest_ = make_memo();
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
  return find_allowed();
}

std::shared_ptr<const TokenMask> Matcher::grammatical() {
  if (state_ == memo_->start) return grammar_->first_mask_;
  if (const auto known = memo_->masks.find(state_); known != memo_->masks.end()) {
    return known->second;
  }
  const grammar::TokenIndex& tokens = *grammar_->tokens_;
  StateTable& table = memo_->table;
  const int64_t steps_before = table.steps();
  std::optional<TokenMask> all = tokens.allowed(table, state_, steps_left_);
  steps_left_ = std::max<int64_t>(steps_left_ - (table.steps() - steps_before), 0);
  if (!all) return std::make_shared<TokenMask>(tokens.some_allowed(table, state_, kStepsPerToken));
  memo_->mask_bytes += all->words().size_bytes();
  return memo_->masks[state_] = std::make_shared<TokenMask>(std::move(*all));
}

// An item is repeated only if nothing else is left, as when small objects have all been used.
std::shared_ptr<const TokenMask> Matcher::find_allowed() {
  std::shared_ptr<const TokenMask> mask = grammatical();
  if (distinct_) {
    TokenMask narrowed = *mask;
    distinct_->narrow(narrowed, *grammar_->tokens_, memo_->table, state_);
    if (!narrowed.none()) mask = std::make_shared<TokenMask>(std::move(narrowed));
  }
  memo_->report_bytes();
  return mask;
}

bool Matcher::advance(TokenId token) {
  const grammar::TokenIndex& tokens = *grammar_->tokens_;
  const std::string_view piece = tokens.tokenizer().piece(token);
  if (piece.empty()) return false;

  const std::scoped_lock lock(grammar_->mutex_);
  StateTable& table = memo_->table;
  StateId state = state_;
  DistinctItems distinct;
  if (tokens.is_special(token)) {
    state = table.after_special(state, token);
  } else {
    if (distinct_) distinct = *distinct_;
    for (const char byte : piece) {
      state = table.after_byte(state, byte);
      distinct.read(byte, table.opens_set(state));
    }
    const bool repeats =
        distinct_ && state != StateTable::kDead && !distinct_->allows(piece, table, state_);
    if (repeats && !find_allowed()->allows(token)) return false;
  }
  if (state == StateTable::kDead) return false;
  distinct.settle();
  distinct_ = distinct.active() ? std::make_shared<DistinctItems>(std::move(distinct)) : nullptr;
  state_ = table.count_token(state);
  steps_left_ = std::min(steps_left_ + kStepsPerToken, kMostSteps);
  complete_ = table.accepts(state_);
  memo_->report_bytes();
  if (grammar_->is_full(*memo_)) leave_full_memo();
  return true;
}

// A state that is large by itself gets a memo of its own, which must then grow slowly.
void Matcher::leave_full_memo() {
  std::shared_ptr<Memo> fresh = grammar_->make_memo();
  const StateId state = fresh->table.import(memo_->table, state_);
  if (fresh->bytes() - fresh->first_bytes > kMemoBytes / 4) {
    fresh->table.economise();
  } else if (grammar_->is_full(*grammar_->latest_)) {
    grammar_->latest_ = fresh;
  }
  fresh->first_bytes = fresh->bytes();
  fresh->report_bytes();
  memo_ = std::move(fresh);
  state_ = state;
}

int64_t Matcher::vocabulary() const {
  return grammar_->tokens_->tokenizer().size();
}

}  // namespace tacit
