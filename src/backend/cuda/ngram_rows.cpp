#include "backend/cuda/ngram_rows.h"

#include <algorithm>
#include <vector>

#include "backend/cuda/kernels/ngrams.h"
#include "backend/ngrams.h"

namespace tacit::cuda {

void NgramRows::embed(const op::EmbedNgrams& op, const StatePool& pool, const TokenId* drawn) {
  if (!team_) team_.emplace(threads_);
  const int64_t longest = std::ssize(op.hash.multipliers);
  const auto [entry, is_new] = jobs_.try_emplace({op.table, op.out.count});
  Job& job = entry->second;
  if (is_new) {
    const int64_t values = op.out.count * op.out.width;
    auto* memory = reinterpret_cast<float*>(
        exchange_.reserve<std::byte>(pinned_ngram_bytes(op.out.count, op.out.width, longest)));
    job = {.owner = this,
           .table = op.table,
           .hash = op.hash,
           .tokens = reinterpret_cast<TokenId*>(memory + values),
           .rows = {memory, op.out.count, op.out.width, op.out.width}};
  }
  Stream& stream = context_.stream();
  list_ngram_tokens(stream, {.step = context_.step.rows(),
                             .drawn = drawn,
                             .pool = pool,
                             .window = op.window,
                             .own = op.tokens,
                             .longest = static_cast<int32_t>(longest),
                             .boundary = op.hash.boundary,
                             .listed = job.tokens});
  stream.call(run, &job);
  row_ops_.copy(job.rows, op.out);
}

// The rows that pad a step come last, and get zeros.
void NgramRows::run(void* job) noexcept {
  const auto& [owner, table, hash, tokens, rows] = *static_cast<const Job*>(job);
  try {
    const int64_t heads = std::ssize(hash.sizes);
    const int64_t longest = std::ssize(hash.multipliers);
    std::vector<int64_t> table_rows(rows.count * heads);
    int64_t row = 0;
    for (; row < rows.count && tokens[row * longest] != NgramTokens::kPadding; ++row) {
      hash_ngrams(hash, tokens + row * longest, &table_rows[row * heads]);
    }
    std::fill(rows.row(row), rows.row(rows.count), 0.0F);
    read_table_rows(*owner->team_, *table, std::span(table_rows).first(row * heads),
                    rows.first(row));
  } catch (...) {
    owner->failure_.keep_current();
  }
}

}  // namespace tacit::cuda
