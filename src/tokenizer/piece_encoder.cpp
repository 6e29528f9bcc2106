#include "tokenizer/piece_encoder.h"

#include <algorithm>

#include "base/cancellation.h"
#include "base/error.h"
#include "tokenizer/spelling.h"
#include "tokenizer/unicode.h"

namespace tacit {
namespace {

constexpr int64_t kBytesPerSymbol = 32;  // with its spelling and its merges in the queue
constexpr uint32_t kMergesPerCheck = 1 << 14;

}  // namespace

void PieceEncoder::encode(std::string_view piece, std::vector<TokenId>& tokens) {
  if (piece.size() >= kNone) fail("the text has a word of {} bytes", piece.size());
  if (piece.size() > symbols_.capacity()) {
    symbols_ = std::vector<Symbol>();
    memory_.resize(std::ssize(piece) * kBytesPerSymbol);
    symbols_.reserve(piece.size());
  }
  if (vocabulary_.ignore_merges) {
    if (const std::optional<TokenId> whole = find_token(piece)) {
      tokens.push_back(*whole);
      return;
    }
  }
  symbols_.clear();
  while (!piece.empty()) {
    const bool by_byte = vocabulary_.kind == TokenizerKind::kByteLevel;
    const size_t size = by_byte ? 1 : first_character(piece).size;
    add_character(piece.substr(0, size));
    piece.remove_prefix(size);
  }
  merge_all();
  for (uint32_t position = 0; position < symbols_.size(); position = symbols_[position].next) {
    tokens.push_back(symbols_[position].token);
  }
}

std::optional<TokenId> PieceEncoder::find_token(std::string_view bytes) {
  spelling_.clear();
  append_spelling(vocabulary_.kind, bytes, spelling_);
  return table_.find_token(spelling_);
}

void PieceEncoder::add_symbol(TokenId token) {
  const auto position = static_cast<uint32_t>(symbols_.size());
  symbols_.push_back({token, position == 0 ? kNone : position - 1, position + 1, {kNone, 0}});
}

// As its own token, else as byte tokens, else as the unknown token.
void PieceEncoder::add_character(std::string_view bytes) {
  if (vocabulary_.kind == TokenizerKind::kSentencePiece) {
    if (const std::optional<TokenId> token = find_token(bytes)) {
      add_symbol(*token);
      return;
    }
  }
  if (std::ranges::all_of(bytes,
                          [&](uint8_t byte) { return table_.find_byte(byte).has_value(); })) {
    for (const uint8_t byte : bytes) add_symbol(*table_.find_byte(byte));
  } else if (const std::optional<TokenId> unknown = vocabulary_.unknown) {
    const bool repeats = !symbols_.empty() && symbols_.back().token == *unknown;
    if (!repeats || !vocabulary_.fuse_unknown) add_symbol(*unknown);
  }
}

void PieceEncoder::queue_merge(uint32_t position) {
  Symbol& symbol = symbols_[position];
  const Merge* merge = symbol.next < symbols_.size()
                           ? table_.find_merge(symbol.token, symbols_[symbol.next].token)
                           : nullptr;
  symbol.merge = merge != nullptr ? *merge : Merge{kNone, 0};
  if (merge != nullptr) queue_.push({merge->rank, position});
}

void PieceEncoder::merge_all() {
  queue_.expect(symbols_.size());
  for (uint32_t position = 0; position < symbols_.size(); ++position) queue_merge(position);
  for (uint32_t merges = 1; !queue_.empty(); ++merges) {
    if (merges % kMergesPerCheck == 0) throw_if_cancelled();
    const auto [rank, position] = queue_.pop();
    Symbol& left = symbols_[position];
    if (left.merge.rank != rank) continue;  // the pair has changed since it was queued

    Symbol& right = symbols_[left.next];
    right.merge.rank = kNone;
    left.token = left.merge.result;
    left.next = right.next;
    if (left.next < symbols_.size()) symbols_[left.next].previous = position;
    if (left.previous != kNone) queue_merge(left.previous);
    queue_merge(position);
  }
}

}  // namespace tacit
