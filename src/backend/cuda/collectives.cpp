#include "backend/cuda/collectives.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "backend/cuda/kernels/exchange.h"
#include "backend/cuda/link_check.h"
#include "backend/cuda/sum_race.h"
#include "backend/device_lost.h"
#include "base/log.h"
#include "base/progress.h"

namespace tacit::cuda {
namespace {

constexpr std::array<int64_t, 5> kRacedRows = {1, 4, 16, 48, 128};

// Cards are numbered along the bus, so on two sockets each has one half of them.
int group_size_of(AllReduceKind kind, int ranks) {
  if (kind == AllReduceKind::kOneShot) return 1;
  return kind == AllReduceKind::kBySocket && ranks % 2 == 0 ? ranks / 2 : ranks;
}

std::vector<AllReduceKind> contenders(AllReduceKind asked, int ranks) {
  using enum AllReduceKind;
  if (asked != kAuto) return {asked};
  if (ranks > 2 && ranks % 2 == 0) return {kNccl, kOneShot, kTwoShot, kBySocket};
  return {kNccl, kOneShot, kTwoShot};
}

void log_link_times(const LinkTimes& times, int64_t most_bytes) {
  std::vector<std::string> parts;
  for (size_t size = 0; size < times.seconds.size() && times.seconds[size] > 0; ++size) {
    const int64_t bytes = std::min(LinkTimes::kBytes[size], most_bytes);
    parts.push_back(fmt::format("{} in {:.0f} µs ({:.1f} GB/s)", format_bytes(bytes),
                                1e6 * times.seconds[size],
                                1e-9 * static_cast<double>(bytes) / times.seconds[size]));
  }
  log::info("{} sums correctly: {}", require_nccl(), fmt::join(parts, ", "));
}

}  // namespace

int64_t Collectives::working_bytes(int64_t values) const {
  constexpr int64_t kNcclBytes = 512 << 20;  // for its kernels and buffers
  constexpr int64_t kInboxBytes = kRacedRows.back() * 4 * PeerSum::kMostRanks * PeerSum::kMostWidth;
  if (group_.size() == 1) return 0;
  const int64_t send_bytes = kSendChannelBytes * kSendChannels * (group_.size() - 1);
  return kNcclBytes + send_bytes + 2 * kMostReceivedLogits * 4 +
         (context_.deterministic ? values * 8 : 0) +
         (sums_parts() ? kInboxBytes + values * PartSums::kBytesPerValue : 0) +
         (parallelism_.least_split_rows ? values * RowExchange::kBytesPerValue : 0);
}

void Collectives::connect(int64_t width, int64_t most_bytes) {
  if (group_.size() == 1) return;
  communicator_ = connect_cards(parallelism_);
  logits_.use(*communicator_);
  bool limited = false;
  if (!group_.is_simulated()) {
    most_bytes = static_cast<int64_t>(largest_on_any_rank(group_, static_cast<double>(most_bytes)));
    log_link_times(check_links(context_, *communicator_, group_, most_bytes), most_bytes);
    check_draws(context_, *communicator_, group_);
    if (parallelism_.least_split_rows)
      check_row_exchange(context_, row_ops_, *communicator_, group_);
    limited = largest_on_any_rank(group_, peer_setting() == PeerSetting::kLimited ? 1 : 0) > 0;
  }
  const AllReduceKind asked = parallelism_.all_reduce;
  if (!sums_parts() || width == 0 || asked == AllReduceKind::kNccl) return;
  if (limited && asked == AllReduceKind::kAuto) return;
  try {
    choose_sums(width, std::max<int64_t>(most_bytes / (4 * width), 1));
  } catch (const DeviceLost& error) {
    throw DeviceLost(
        fmt::format("{}; if the peer all-reduce is the cause, --all-reduce nccl does without it",
                    error.what()));
  } catch (const Error& error) {
    if (asked != AllReduceKind::kAuto) fail("--all-reduce {}: {}", name_of(asked), error.what());
    if (group_.rank() == 0) log::warning("doing without the peer all-reduce: {}", error.what());
    kinds_.clear();
  }
}

void Collectives::wait_for_ranks() {
  if (group_.size() > 1 && !group_.is_simulated()) largest_on_any_rank(group_, 0);
}

// A row's block waits for the same row's on other cards, so all must be able to run at once.
void Collectives::choose_sums(int64_t width, int64_t most_rows) {
  const double fewest_blocks = group_.is_simulated()
                                   ? context_.card().multiprocessors
                                   : -largest_on_any_rank(group_, -context_.card().multiprocessors);
  most_rows = std::min({most_rows, kRacedRows.back(), static_cast<int64_t>(fewest_blocks)});
  peers_.emplace(context_.stream(), group_, most_rows, width);
  if (group_.is_simulated()) {
    kinds_[most_rows] = AllReduceKind::kOneShot;
    return;
  }
  for (const int64_t raced : kRacedRows) {
    const int64_t rows = std::min(raced, most_rows);
    if (kinds_.contains(rows)) break;
    const AllReduceKind winner =
        race(contenders(parallelism_.all_reduce, group_.size()), rows, width);
    kinds_[rows] = winner;
  }
}

AllReduceKind Collectives::race(std::span<const AllReduceKind> kinds, int64_t rows, int64_t width) {
  const std::chrono::milliseconds patience = std::min<std::chrono::milliseconds>(
      parallelism_.collective_timeout, std::chrono::seconds(10));
  std::map<double, AllReduceKind> by_time;
  std::vector<std::string> results;
  for (const AllReduceKind kind : kinds) {
    const std::optional<double> seconds =
        race_sum(context_, row_ops_, group_, part_sums_, rows, width,
                 [&](Rows sum) { finish_sum(sum, kind, patience); });
    if (!seconds && kind == AllReduceKind::kNccl) throw DeviceLost("NCCL gets a sum wrong");
    if (!seconds) fail("its {} sums are wrong or never arrive. {}", name_of(kind), kLinkCures);
    by_time.emplace(*seconds, kind);
    results.push_back(fmt::format("{} {:.1f} µs", name_of(kind), 1e6 * *seconds));
  }
  const auto [least_seconds, winner] = *by_time.begin();
  if (rows == 1) context_.weights_ahead.set_wait(context_.card(), least_seconds);
  log::info("all-reduce of {} token{}: {} ({})", rows, rows == 1 ? "" : "s", name_of(winner),
            fmt::join(results, ", "));
  return winner;
}

void Collectives::finish_sum(Rows sum, AllReduceKind kind, std::chrono::milliseconds patience) {
  if (kind == AllReduceKind::kNccl || !peers_->takes(sum.width)) {
    return part_sums_.finish(sum, *communicator_);
  }
  part_sums_.finish(sum, peers_->job(group_size_of(kind, group_.size()), patience));
}

void Collectives::report_failure() const {
  const std::optional<int> missed = kinds_.empty() ? std::nullopt : peers_->missed_rank();
  if (!missed) return;
  throw DeviceLost(
      fmt::format("rank {}'s part of a sum did not come within --collective-timeout", *missed));
}

void Collectives::begin_sum(Rows sum) {
  if (group_.size() == 1) return;
  if (sums_parts()) return part_sums_.begin(sum);
  if (!group_.starts_sums()) row_ops_.clear(sum);
}

double* Collectives::exact_terms(Rows sum) {
  has_terms_ = true;
  return terms_.reserve<double>(sum.count * sum.width);
}

void Collectives::all_reduce(Rows sum) {
  if (group_.size() == 1) return;
  row_exchange_.check_all_joined();
  check(sum.stride == sum.width, "rows that are summed over ranks are adjacent");
  if (part_sums_.has_begun()) {
    const auto raced = kinds_.lower_bound(sum.count);
    return finish_sum(sum, raced != kinds_.end() ? raced->second : AllReduceKind::kNccl,
                      parallelism_.collective_timeout);
  }
  const int64_t count = sum.count * sum.width;
  Stream& stream = context_.stream();
  if (!context_.deterministic) return communicator_->all_reduce(stream, std::span(sum.data, count));

  const ExactTerms job{sum.data, terms_.reserve<double>(count), count,
                       std::exchange(has_terms_, false)};
  make_exact_terms(stream, job);
  communicator_->all_reduce(stream, std::span(job.terms, count));
  round_exact_terms(stream, job);
}

}  // namespace tacit::cuda
