#include "backend/host_collectives.h"

#include <algorithm>

#include "backend/exact_sum.h"
#include "backend/row_split.h"
#include "base/error.h"

namespace tacit {
namespace {

std::span<float> values_of(Rows rows) {
  check(rows.stride == rows.width, "rows that are summed over ranks are adjacent");
  return {rows.data, static_cast<size_t>(rows.count * rows.width)};
}

}  // namespace

void HostCollectives::begin_sum(Rows sum) const {
  if (!group_.starts_sums()) std::ranges::fill(values_of(sum), 0.0F);
}

std::span<double> HostCollectives::exact_terms(Rows sum) {
  exact_terms_.assign(sum.count * sum.width, 0);
  return exact_terms_;
}

void HostCollectives::all_reduce(Rows sum) {
  if (group_.size() == 1) return;
  const std::span<float> values = values_of(sum);
  if (exact_terms_.empty()) return group_.all_reduce(values);
  for (size_t i = 0; i < values.size(); ++i) exact_terms_[i] += exact_term(values[i]);
  group_.all_reduce(std::span(exact_terms_));
  std::ranges::transform(exact_terms_, values.begin(),
                         [](double total) { return static_cast<float>(total); });
  exact_terms_.clear();
}

// A few rows at a time, since a prompt that is scored has hundreds of megabytes of logits.
void HostCollectives::all_gather(Rows rows, std::span<const int64_t> bounds) {
  constexpr int64_t kRowsAtATime = 16;
  if (group_.size() == 1) return;
  const auto width_of = [&](int rank) { return bounds[rank + 1] - bounds[rank]; };
  int64_t widest = 0;
  for (int rank = 0; rank < group_.size(); ++rank) widest = std::max(widest, width_of(rank));

  for (int64_t first = 0; first < rows.count; first += kRowsAtATime) {
    const Rows some = rows.slice(first, std::min(kRowsAtATime, rows.count - first));
    const int64_t values = group_.size() * some.count * widest;
    auto* pieces = pieces_.reserve<float>(values);
    const auto piece = [&](int rank, int64_t row) {
      return pieces + (rank * some.count + row) * widest;
    };
    const int own = group_.rank();
    for (int64_t row = 0; row < some.count; ++row) {
      std::copy_n(some.row(row) + bounds[own], width_of(own), piece(own, row));
    }
    group_.all_gather(std::as_writable_bytes(std::span(pieces, values)));
    for (int rank = 0; rank < group_.size(); ++rank) {
      if (rank == own) continue;
      for (int64_t row = 0; row < some.count; ++row) {
        std::copy_n(piece(rank, row), width_of(rank), some.row(row) + bounds[rank]);
      }
    }
  }
}

Rows HostCollectives::reserve_pieces(Rows all) {
  const int64_t count = group_.size() * RowSplit{all.count, group_.size()}.most();
  return {pieces_.reserve<float>(count * all.width), count, all.width, all.width};
}

// A simulated rank takes its own rows for the others', so that they are routed like real ones.
void HostCollectives::all_gather_rows(Rows own, Rows all) {
  const RowSplit split{all.count, group_.size()};
  const Rows pieces = reserve_pieces(all);
  const int64_t first = group_.rank() * split.most();
  for (int64_t index = 0; index < own.count; ++index) {
    std::copy_n(own.row(index), own.width, pieces.row(first + index));
  }
  if (!group_.is_simulated()) group_.all_gather(std::as_writable_bytes(values_of(pieces)));
  for (int64_t place = 0; place < pieces.count; ++place) {
    const int64_t index = place % split.most();
    const int64_t row = split.row_of(place / split.most(), index);
    if (row == RowSplit::kNoRow) continue;
    const int64_t source = group_.is_simulated() ? first + index % own.count : place;
    std::copy_n(pieces.row(source), all.width, all.row(row));
  }
}

void HostCollectives::reduce_scatter(const op::ReduceScatter& op) {
  const auto& [batch, parts, own, accumulate] = op;
  const RowSplit split{parts.count, group_.size()};
  const Rows pieces = reserve_pieces(parts);
  for (int64_t place = 0; place < pieces.count; ++place) {
    const int64_t row = split.row_of(place / split.most(), place % split.most());
    std::fill_n(pieces.row(place), parts.width, 0.0F);
    if (row == RowSplit::kNoRow) continue;
    std::swap_ranges(parts.row(row), parts.row(row) + parts.width, pieces.row(place));
  }
  group_.reduce_scatter(values_of(pieces));
  for (int64_t index = 0; index < own.count; ++index) {
    const float* sum = pieces.row(group_.rank() * split.most() + index);
    float* out = own.row(index);
    for (int64_t i = 0; i < own.width; ++i) out[i] = (accumulate ? out[i] : 0) + sum[i];
  }
}

}  // namespace tacit
