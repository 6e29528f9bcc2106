#include "backend/cuda/link_check.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <optional>

#include "backend/cuda/logit_exchange.h"
#include "backend/cuda/row_exchange.h"
#include "base/error.h"
#include "base/float16.h"
#include "base/progress.h"
#include "base/random_bits.h"

namespace tacit::cuda {
namespace {

constexpr size_t kKnownPeriod = 4099;

// Fills `out` with `period` over and over, from its value `first` on.
template <class T>
void repeat_known(const std::vector<float>& period, size_t first, std::span<T> out) {
  for (size_t i = 0; i < std::min(out.size(), kKnownPeriod); ++i) {
    const float value = period[(first + i) % kKnownPeriod];
    out[i] = std::is_same_v<T, float> ? static_cast<T>(value) : float_to_bf16(value);
  }
  for (size_t done = kKnownPeriod; done < out.size(); done += kKnownPeriod) {
    std::copy_n(out.begin(), std::min(out.size() - done, kKnownPeriod), out.begin() + done);
  }
}

class LinkChecker {
 public:
  LinkChecker(Context& context, Communicator& communicator, RankGroup& group, int64_t bytes)
      : context_(context), communicator_(communicator), group_(group), memory_(bytes) {}

  template <class T>
  void check_sum() {
    expect<T>(
        "sum", [&] { communicator_.all_reduce(context_.stream(), on_card<T>()); },
        [&](std::span<T> expected) { repeat_known(known_sums(group_.size()), shift_, expected); });
  }

  template <class T>
  void check_scatter() {
    const int64_t count = std::ssize(on_card<T>());
    expect<T>(
        "reduce-scatter", [&] { communicator_.reduce_scatter(context_.stream(), on_card<T>()); },
        [&](std::span<T> expected) { repeat_known(known_sums(group_.size()), shift_, expected); },
        even_part(count, group_.rank(), group_.size()));
  }

  void check_gather() {
    expect<float>(
        "gather", [&] { communicator_.all_gather(context_.stream(), on_card<float>()); },
        [&](std::span<float> expected) { write_pieces(expected, std::nullopt); });
  }

  void check_all_to_all() {
    const Memory sent(memory_.size());
    const std::span values(sent.data<const float>(), on_card<float>().size());
    expect<float>(
        "scatter from each rank",
        [&] {
          context_.stream().copy(sent.data(), memory_.data(), memory_.size());
          communicator_.all_to_all(context_.stream(), {values, std::ssize(values) / group_.size()},
                                   memory_.data<float>());
        },
        [&](std::span<float> expected) { write_pieces(expected, group_.rank()); });
  }

  double time_sum() {
    constexpr int kSums = 4;
    const Graph graph = record_graph(context_, [&] {
      for (int i = 0; i < kSums; ++i)
        communicator_.all_reduce(context_.stream(), on_card<uint16_t>());
    });
    return time_replay(context_, group_, graph) / kSums;
  }

 private:
  template <class T>
  std::span<T> on_card() const {
    return {memory_.data<T>(), memory_.size() / sizeof(T)};
  }

  // A piece of each rank's values: the one numbered `which`, or else the rank's own.
  void write_pieces(std::span<float> expected, std::optional<int> which) const {
    const size_t each = expected.size() / group_.size();
    for (int rank = 0; rank < group_.size(); ++rank) {
      repeat_known(known_values(rank, group_.size()), shift_ + which.value_or(rank) * each,
                   expected.subspan(rank * each, each));
    }
  }

  // The values shift each time, so that stale ones do not pass. `part` is where they count.
  template <class T>
  void expect(const char* what, FunctionRef<void()> collective,
              FunctionRef<void(std::span<T>)> write_expected, std::optional<Range> part = {}) {
    Stream& stream = context_.stream();
    std::vector<T> values(on_card<T>().size());
    std::vector<T> expected(values.size());
    const auto [first, end] = part.value_or(Range{0, std::ssize(values)});
    for (const bool in_graph : {false, true}) {
      repeat_known(known_values(group_.rank(), group_.size()), ++shift_, std::span(values));
      write_expected(expected);
      const Graph graph = in_graph ? record_graph(context_, collective) : nullptr;
      stream.copy(memory_.data(), values.data(), memory_.size());
      in_graph ? stream.replay(graph.get()) : collective();
      stream.copy(values.data(), memory_.data(), memory_.size());
      stream.synchronize();
      const bool right =
          std::equal(values.begin() + first, values.begin() + end, expected.begin() + first);
      if (largest_on_any_rank(group_, right ? 0 : 1) == 0) continue;
      fail("the GPUs get a {} of {} wrong{}. {}", what, format_bytes(memory_.size()),
           in_graph ? " in a CUDA graph" : "", kLinkCures);
    }
  }

  Context& context_;
  Communicator& communicator_;
  RankGroup& group_;
  Memory memory_;
  size_t shift_ = 0;
};

}  // namespace

std::vector<float> known_values(int rank, int ranks) {
  constexpr int kMostExact = 256;
  std::vector<float> values(kKnownPeriod);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<float>(mix_bits(rank * kKnownPeriod + i) % (kMostExact / ranks + 1));
  }
  return values;
}

std::vector<float> known_sums(int ranks) {
  std::vector<float> sums(kKnownPeriod);
  for (int rank = 0; rank < ranks; ++rank) {
    std::ranges::transform(sums, known_values(rank, ranks), sums.begin(), std::plus());
  }
  return sums;
}

double largest_on_any_rank(RankGroup& group, double own) {
  std::vector<double> all(group.size(), own);
  group.all_gather(std::as_writable_bytes(std::span(all)));
  return std::ranges::max(all);
}

// The first replay leaves the ranks in step.
double time_replay(Context& context, RankGroup& group, const Graph& graph) {
  std::chrono::duration<double> taken{};
  for (int replay = 0; replay < 2; ++replay) {
    const auto start = std::chrono::steady_clock::now();
    context.stream().replay(graph.get());
    context.stream().synchronize();
    taken = std::chrono::steady_clock::now() - start;
  }
  return largest_on_any_rank(group, taken.count());
}

LinkTimes check_links(Context& context, Communicator& communicator, RankGroup& group,
                      int64_t most_bytes) {
  LinkTimes times;
  for (size_t size = 0; size < times.seconds.size(); ++size) {
    if (size > 0 && LinkTimes::kBytes[size - 1] >= most_bytes) break;
    const int64_t bytes = std::min(LinkTimes::kBytes[size], most_bytes);
    LinkChecker checker(context, communicator, group, round_up(bytes, int64_t{4} * group.size()));
    checker.check_sum<float>();
    checker.check_sum<uint16_t>();
    checker.check_scatter<float>();
    checker.check_scatter<uint16_t>();
    checker.check_gather();
    checker.check_all_to_all();
    times.seconds[size] = checker.time_sum();
  }
  return times;
}

// The second sum adds nothing unless the first has left some of the parts.
void check_row_exchange(Context& context, RowOps& row_ops, Communicator& communicator,
                        RankGroup& group) {
  constexpr int64_t kWidth = 1030;
  const RowSplit split{5 * int64_t{group.size()} + 1, group.size()};
  std::vector<float> values(split.rows * kWidth);
  std::vector<float> expected(values.size());
  repeat_known(known_sums(group.size()), 0, std::span(expected));
  const auto bytes = static_cast<int64_t>(std::span(values).size_bytes());
  const Memory all_memory(bytes);
  const Memory own_memory(bytes);
  const Rows all{all_memory.data<float>(), split.rows, kWidth, kWidth};
  const Rows own{own_memory.data<float>(), split.count_of(group.rank()), kWidth, kWidth};

  RowExchange exchange(context, row_ops, group);
  for (const bool exact : {false, true}) {
    repeat_known(known_values(group.rank(), group.size()), 0, std::span(values));
    context.stream().copy(all.data, values.data(), bytes);
    const auto run = [&](const auto& op) {
      exchange.start(op, communicator);
      exchange.join(op.batch);
    };
    run(op::ReduceScatter{{}, all, own});
    run(op::ReduceScatter{{}, all, own, /*accumulate=*/true});
    run(op::AllGatherRows{{}, own, all, exact});
    context.stream().copy(values.data(), all.data, bytes);
    context.stream().synchronize();
    if (largest_on_any_rank(group, values == expected ? 0 : 1) == 0) continue;
    fail("the GPUs exchange a prompt's rows wrongly; --prefill-context-parallel off does without");
  }
}

// Each row has its best token on another rank. A rank's own logits put a better one in every column
// of the others, so one that is not replaced shows.
void check_draws(Context& context, Communicator& communicator, RankGroup& group) {
  constexpr int64_t kColumnsEach = 1030;
  const int ranks = group.size();
  const int64_t rows = ranks + 2;
  const int64_t width = ranks * kColumnsEach - 1;
  std::vector<int64_t> bounds;
  for (int rank = 0; rank <= ranks; ++rank) bounds.push_back(even_part(width, rank, ranks).begin);
  std::vector<float> values(rows * width, 2);
  std::vector<TokenId> expected;
  for (int64_t row = 0; row < rows; ++row) {
    float* logits = &values[row * width];
    std::fill(logits + bounds[group.rank()], logits + bounds[group.rank() + 1], 0);
    expected.push_back(static_cast<TokenId>(bounds[row % ranks + 1] - 1 - row));
    logits[expected.back()] = 1;
  }
  LogitExchange exchange(context, group);
  exchange.use(communicator);
  const Memory on_card(std::ssize(values) * int64_t{sizeof(float)});
  const Memory tokens(exchange.room_for(rows) * int64_t{sizeof(TokenId)});
  const Memory shown(tokens.size(), Place::kPinned);
  const Memory draws(rows * int64_t{sizeof(Draw)}, Place::kPinned);
  std::fill_n(draws.data<Draw>(), rows, Draw{});

  for (const auto& [count, draw] :
       {std::pair(rows, &LogitExchange::draw), std::pair(int64_t{1}, &LogitExchange::draw),
        std::pair(rows, &LogitExchange::draw_best)}) {
    const Rows logits{on_card.data<float>(), count, width, width};
    context.stream().copy(logits.data, values.data(), on_card.size());
    context.stream().fill(tokens.data(), std::byte{0}, tokens.size());
    exchange.leave_sharded([&] { exchange.all_gather({logits, bounds}); });
    (exchange.*draw)({logits, draws.data<Draw>(), tokens.data<TokenId>(), shown.data<TokenId>()});
    context.stream().synchronize();
    const bool right =
        std::equal(expected.begin(), expected.begin() + count, shown.data<TokenId>());
    if (largest_on_any_rank(group, right ? 0 : 1) == 0) continue;
    fail("the GPUs sample the wrong tokens from known logits. {}", kLinkCures);
  }
}

LinkTimes try_links(const Parallelism& parallelism, int64_t most_bytes) {
  Context context({}, {});
  return check_links(context, *connect_cards(parallelism), *parallelism.group, most_bytes);
}

}  // namespace tacit::cuda
