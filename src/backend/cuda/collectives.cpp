#include "backend/cuda/collectives.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/kernels/exchange.h"
#include "base/error.h"

namespace tacit::cuda {
namespace {

// Gathered at a time, unless one row is longer.
constexpr int64_t kMostGatheredValues = 8 << 20;

}  // namespace

int64_t Collectives::working_bytes(int64_t values) const {
  constexpr int64_t kNcclBytes = 512 << 20;  // for its kernels and buffers
  if (group_.size() == 1) return 0;
  return kNcclBytes + 2 * kMostGatheredValues * 4 + (context_.deterministic ? values * 8 : 0);
}

void Collectives::connect() {
  if (group_.size() > 1) communicator_ = connect_cards(group_, context_.stream());
}

void Collectives::begin_sum(Rows sum) {
  if (group_.rank() > 0) row_ops_.clear(sum);
}

double* Collectives::exact_terms(Rows sum) {
  has_terms_ = true;
  return terms_.reserve<double>(sum.count * sum.width);
}

void Collectives::all_reduce(Rows sum) {
  if (group_.size() == 1) return;
  check(sum.stride == sum.width, "rows that are summed over ranks are adjacent");
  const int64_t count = sum.count * sum.width;
  Stream& stream = context_.stream();
  if (!context_.deterministic) return communicator_->all_reduce(stream, std::span(sum.data, count));

  const ExactTerms job{sum.data, terms_.reserve<double>(count), count,
                       std::exchange(has_terms_, false)};
  make_exact_terms(stream, job);
  communicator_->all_reduce(stream, std::span(job.terms, count));
  round_exact_terms(stream, job);
}

void Collectives::all_gather(Rows rows, std::span<const int64_t> bounds) {
  const int ranks = group_.size();
  if (ranks == 1) return;
  const auto width_of = [&](int rank) { return bounds[rank + 1] - bounds[rank]; };
  int64_t widest = 0;
  for (int rank = 0; rank < ranks; ++rank) widest = std::max(widest, width_of(rank));
  const int64_t most_rows = std::max<int64_t>(kMostGatheredValues / (ranks * widest), 1);

  Stream& stream = context_.stream();
  for (int64_t first = 0; first < rows.count; first += most_rows) {
    const Rows some = rows.slice(first, std::min(most_rows, rows.count - first));
    const int64_t values = ranks * some.count * widest;
    auto* pieces = pieces_.reserve<float>(values);
    const auto piece = [&](int rank) {
      return Rows{pieces + rank * some.count * widest, some.count, width_of(rank), widest};
    };
    const auto part = [&](int rank) { return some.columns(bounds[rank], width_of(rank)); };
    copy_wide_rows(stream, {part(group_.rank()), piece(group_.rank())});
    communicator_->all_gather(stream, std::span(pieces, values));
    for (int rank = 0; rank < ranks; ++rank) {
      if (rank != group_.rank()) copy_wide_rows(stream, {piece(rank), part(rank)});
    }
  }
}

}  // namespace tacit::cuda
