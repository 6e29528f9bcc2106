#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/memory_budget.h"
#include "base/token.h"
#include "tokenizer/merge_queue.h"
#include "tokenizer/merge_table.h"
#include "tokenizer/vocabulary.h"

namespace tacit {

// Byte-pair encoding in O(n log n): keeps joining the adjacent pair of lowest rank, the leftmost on
// a tie. An encoder reuses its buffers from piece to piece, so it serves one thread.
class PieceEncoder {
 public:
  PieceEncoder(const Vocabulary& vocabulary, const MergeTable& table)
      : vocabulary_(vocabulary), table_(table) {}

  // Appends to `tokens`. `piece` need not be valid UTF-8.
  void encode(std::string_view piece, std::vector<TokenId>& tokens);

 private:
  static constexpr uint32_t kNone = UINT32_MAX;

  // A node of a linked list in symbols_.
  struct Symbol {
    TokenId token;
    uint32_t previous;
    uint32_t next;
    Merge merge;  // with the next symbol; its rank is kNone if there is none
  };

  std::optional<TokenId> find_token(std::string_view bytes);
  void add_symbol(TokenId token);
  void add_character(std::string_view bytes);
  void queue_merge(uint32_t position);
  void merge_all();

  const Vocabulary& vocabulary_;
  const MergeTable& table_;
  std::string spelling_;
  std::vector<Symbol> symbols_;
  MergeQueue queue_;
  Charge memory_;  // of those three
};

}  // namespace tacit
