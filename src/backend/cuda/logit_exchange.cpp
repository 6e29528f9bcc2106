#include "backend/cuda/logit_exchange.h"

#include <algorithm>

#include "backend/cuda/kernels/exchange.h"
#include "backend/gpu_batches.h"

namespace tacit::cuda {
namespace {

// One thread block is slow to read a whole vocabulary, so few ranks cut theirs into several parts.
int32_t nominated_parts(int ranks) {
  constexpr int kLeastParts = 8;
  return static_cast<int32_t>(divide_up(kLeastParts, ranks));
}

}  // namespace

LogitExchange::Shards::Shards(std::span<const int64_t> rank_bounds)
    : bounds(rank_bounds.begin(), rank_bounds.end()) {
  const int64_t ranks = std::ssize(bounds) - 1;
  for (int64_t rank = 0; rank < ranks; ++rank) {
    widest = std::max(widest, bounds[rank + 1] - bounds[rank]);
  }
  most_rows = most_received_rows(ranks * widest);
}

Rows LogitExchange::Shards::columns(int rank, Rows logits) const {
  return logits.columns(bounds[rank], bounds[rank + 1] - bounds[rank]);
}

Rows LogitExchange::Shards::piece(int rank, float* pieces, int64_t rows) const {
  return {pieces + rank * rows * widest, rows, bounds[rank + 1] - bounds[rank], widest};
}

void LogitExchange::all_gather(const op::AllGather& op) {
  if (group_.size() == 1) return;
  if (!leaves_sharded_) return gather_now(op.rows, Shards(op.bounds));
  shards_ = Shards(op.bounds);
  whole_rows_ = 0;
  reserve(op.rows.count);
}

void LogitExchange::leave_sharded(FunctionRef<void()> pass) {
  whole_rows_ = kAllRows;
  leaves_sharded_ = true;
  pass();
  leaves_sharded_ = false;
}

void LogitExchange::reserve(int64_t rows) {
  const int ranks = group_.size();
  sent_.reserve<float>(std::min(rows, ranks * shards_.most_rows) * shards_.widest);
  received_.reserve<float>(ranks * std::min(rows, shards_.most_rows) * shards_.widest);
  candidates_.reserve<Candidate>(rows * ranks * nominated_parts(ranks));
  if (group_.is_simulated()) supposed_tokens_.reserve<TokenId>(rows);
}

void LogitExchange::gather(Rows some) {
  if (whole_rows_ == kAllRows) return;
  gather_now(some, shards_);
  whole_rows_ = std::max(whole_rows_, some.count);
}

void LogitExchange::gather_now(Rows rows, const Shards& shards) {
  const int rank = group_.rank();
  for (int64_t first = 0; first < rows.count; first += shards.most_rows) {
    const Rows some = rows.slice(first, std::min(shards.most_rows, rows.count - first));
    const int64_t values = group_.size() * some.count * shards.widest;
    auto* pieces = received_.reserve<float>(values);
    const WideCopy packing{shards.columns(rank, some), shards.piece(rank, pieces, some.count)};
    copy_wide_rows(context_.stream(), {&packing, 1});
    communicator_->all_gather(context_.stream(), std::span(pieces, values));
    unpack(pieces, some, shards);
  }
}

void LogitExchange::unpack(float* pieces, Rows logits, const Shards& shards) {
  std::vector<WideCopy> copies;
  for (int rank = 0; rank < group_.size(); ++rank) {
    if (rank == group_.rank()) continue;
    copies.push_back({shards.piece(rank, pieces, logits.count), shards.columns(rank, logits)});
  }
  copy_wide_rows(context_.stream(), copies);
}

void LogitExchange::draw(const Drawing& drawing) {
  const Rows logits = drawing.logits;
  if (is_sharded(logits) && logits.count < kLeastSharedDraws) gather(logits);
  if (!is_sharded(logits)) return draw_tokens(context_.stream(), drawing);

  const int64_t most_rows = group_.size() * shards_.most_rows;
  for (int64_t first = 0; first < logits.count; first += most_rows) {
    draw_own_rows(logits.slice(first, std::min(most_rows, logits.count - first)),
                  drawing.draws + first, drawing.tokens + first);
  }
  show_tokens(drawing);
}

// Each rank gets the whole of a few adjacent rows, and draws from them as one card would.
void LogitExchange::draw_own_rows(Rows logits, const Draw* draws, TokenId* tokens) {
  Stream& stream = context_.stream();
  const int64_t each = divide_up(logits.count, group_.size());
  const int64_t first = std::min(group_.rank() * each, logits.count);
  const Rows own = logits.slice(first, std::min(each, logits.count - first));

  const int64_t stride = shards_.widest;
  const Rows columns = shards_.columns(group_.rank(), logits);
  auto* sent = sent_.reserve<float>(logits.count * stride);
  auto* received = received_.reserve<float>(group_.size() * own.count * stride);
  const WideCopy packing{columns, {sent, logits.count, columns.width, stride}};
  copy_wide_rows(stream, {&packing, 1});
  communicator_->all_to_all(stream, {std::span(sent, logits.count * stride), each * stride},
                            received);
  unpack(received, own, shards_);

  if (group_.is_simulated()) suppose_tokens(tokens, logits.count);
  draw_tokens(stream, {own, draws + first, tokens + first, tokens + first});
  if (group_.is_simulated()) return;
  communicator_->all_gather(stream,
                            std::span(reinterpret_cast<float*>(tokens), group_.size() * each));
}

// For the ranks that are not there. The tokens are this rank's, which alone can embed any, and they
// differ, or all rows would choose the same experts.
void LogitExchange::suppose_tokens(TokenId* tokens, int64_t rows) {
  const Range own{shards_.bounds[group_.rank()], shards_.bounds[group_.rank() + 1]};
  auto* supposed = supposed_tokens_.reserve<TokenId>(rows);
  for (int64_t row = 0; row < rows; ++row) {
    supposed[row] = static_cast<TokenId>(own.begin + mix_bits(row) % own.size());
  }
  context_.stream().copy(tokens, supposed, rows * int64_t{sizeof(TokenId)});
}

void LogitExchange::draw_best(const Drawing& drawing) {
  const Rows logits = drawing.logits;
  const bool sharded = is_sharded(logits);
  const int ranks = sharded ? group_.size() : 1;
  const int rank = sharded ? group_.rank() : 0;
  const int32_t parts = nominated_parts(ranks);
  const int64_t each = parts * logits.count;
  auto* candidates = candidates_.reserve<Candidate>(ranks * each);
  const Rows own = sharded ? shards_.columns(rank, logits) : logits;
  Stream& stream = context_.stream();
  nominate_tokens(
      stream, {own, static_cast<int32_t>(own.data - logits.data), parts, candidates + rank * each});
  if (sharded) {
    communicator_->all_gather(stream,
                              std::span(reinterpret_cast<float*>(candidates), 2 * each * ranks));
  }
  elect_tokens(stream,
               {candidates, ranks * parts, static_cast<int32_t>(logits.count), drawing.tokens});
  show_tokens(drawing);
}

void LogitExchange::show_tokens(const Drawing& drawing) {
  if (drawing.host_tokens == drawing.tokens) return;
  context_.stream().copy(drawing.host_tokens, drawing.tokens,
                         drawing.logits.count * int64_t{sizeof(TokenId)});
}

}  // namespace tacit::cuda
