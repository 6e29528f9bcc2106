#pragma once

#include <cstdint>
#include <span>

#include "backend/op_arguments.h"
#include "base/thread_team.h"
#include "checkpoint/tensor.h"

// The host's part of op::EmbedNgrams, on any device.
namespace tacit {

// `tokens` has one for each multiplier: the row's own, then those before it. Writes a table's row
// for each head.
void hash_ngrams(const NgramHash& hash, const TokenId* tokens, int64_t* table_rows);

// Decodes those rows, as many side by side as `out` is wide. The disk is asked for all of them
// before any is waited for.
void read_table_rows(ThreadTeam& team, const Tensor& table, std::span<const int64_t> table_rows,
                     Rows out);

// The RAM through which a card sends a step's n-grams, and gets `width` values back for each row.
constexpr int64_t pinned_ngram_bytes(int64_t rows, int64_t width, int64_t longest) {
  return rows * (width * int64_t{sizeof(float)} + longest * int64_t{sizeof(TokenId)});
}

}  // namespace tacit
