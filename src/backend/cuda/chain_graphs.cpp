#include "backend/cuda/chain_graphs.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/error.h"

namespace tacit::cuda {
namespace {

template <class T>
int64_t bytes_of(int64_t count) {
  return count * int64_t{sizeof(T)};
}

}  // namespace

ChainGraphs::ChainGraphs(Context& context, RowOps& row_ops, LogitExchange& exchange,
                         int64_t longest, Event::Wait wait, std::function<void()> on_finish)
    : context_(context),
      row_ops_(row_ops),
      exchange_(exchange),
      longest_(longest),
      on_finish_(std::move(on_finish)),
      calls_{Call(wait), Call(wait)} {}

void ChainGraphs::record(std::span<const int32_t> lengths, int64_t most_rows,
                         const ChainPasses& passes) {
  most_rows_ = std::min(most_rows, kGraphRows.back());
  allocate();
  for (const int32_t drafts : lengths) {
    for (const int64_t rows : std::views::reverse(kGraphRows)) {
      const auto sequences = static_cast<int32_t>(std::min(rows, most_rows_) / (1 + drafts));
      if (sequences == 0 || graphs_[drafts].contains(sequences)) continue;
      graphs_[drafts][sequences] =
          record_graph(context_, [&] { enqueue_step(sequences, drafts, passes); });
    }
  }
  row_ops_.forget();
  context_.stream().synchronize();
}

void ChainGraphs::allocate() {
  const int64_t root_bytes = bytes_of<ChainRoot>(most_rows_) +
                             bytes_of<int32_t>(most_rows_ * divide_up(longest_, kPageSlots));
  step_ = Memory(bytes_of<StepRow>(most_rows_) + root_bytes);
  tokens_ = Memory(bytes_of<TokenId>(most_rows_ + exchange_.room_for(most_rows_)));
  draws_ = Memory(bytes_of<Draw>(most_rows_));
  tips_ = Memory(bytes_of<ChainTip>(most_rows_));
  context_.stream().fill(tokens_.data(), std::byte{0}, tokens_.size());
  for (Call& call : calls_) {
    call.roots = Memory(root_bytes, Place::kPinned);
    call.tokens = Memory(tokens_.size(), Place::kPinned);
  }
}

ChainRoot* ChainGraphs::roots_on_card() const {
  return reinterpret_cast<ChainRoot*>(step_.data<StepRow>() + most_rows_);
}

void ChainGraphs::enqueue_step(int32_t sequences, int32_t drafts, const ChainPasses& passes) {
  TokenId* sampled = tokens_.data<TokenId>() + most_rows_;
  ChainLayout layout{.sequences = sequences,
                     .drafts = drafts,
                     .roots = roots_on_card(),
                     .tips = tips_.data<ChainTip>(),
                     .sampled = sampled,
                     .verified = tokens_.data<TokenId>(),
                     .rows = step_.data<StepRow>(),
                     .draws = draws_.data<Draw>()};
  const auto begin_pass = [&](int64_t rows) {
    lay_out_chains(context_.stream(), layout);
    ++layout.pass;
    context_.step.assume({.count = rows, .longest = longest_}, layout.rows);
    row_ops_.forget();
  };

  Drawing drawing{.draws = layout.draws, .tokens = sampled, .host_tokens = sampled};
  for (int32_t draft = 0; draft < drafts; ++draft) {
    begin_pass(sequences);
    exchange_.leave_sharded([&] { drawing.logits = passes.guess(sequences, draft == 0); });
    exchange_.draw_best(drawing);
  }
  const int64_t rows = int64_t{sequences} * (1 + drafts);
  begin_pass(rows);
  exchange_.leave_sharded([&] { drawing.logits = passes.verify(rows); });
  exchange_.draw(drawing);
  begin_pass(rows);
  passes.follow(rows);
}

std::vector<ChainShape> ChainGraphs::shapes() const {
  std::vector<ChainShape> shapes;
  shapes.reserve(graphs_.size());
  for (const auto& [drafts, graphs] : graphs_) shapes.push_back({drafts, graphs.rbegin()->first});
  return shapes;
}

void ChainGraphs::start(const Step& roots, const Chains& chains) {
  check(started_ - finished_ < calls_.size(), "at most two chained steps are unfinished");
  const std::map<int64_t, Graph>& graphs = graphs_.at(chains.drafts);
  const auto found = graphs.lower_bound(roots.rows());
  check(found != graphs.end() && std::ssize(chains.sequences) == roots.rows(),
        "a chained step has a shape that was recorded");
  const auto& [sequences, graph] = *found;
  Call& call = calls_[started_ % calls_.size()];
  const int64_t bytes = bytes_of<ChainRoot>(sequences) + bytes_of<int32_t>(std::ssize(roots.pages));
  check(bytes <= call.roots.size() &&
            std::ranges::max(chains.sequences, {}, &Chain::end).end <= longest_,
        "a chained step stays within the longest context");

  auto* staged = call.roots.data<ChainRoot>();
  const int64_t first_page =
      (bytes_of<StepRow>(most_rows_) + bytes_of<ChainRoot>(sequences)) / bytes_of<int32_t>(1);
  std::fill_n(staged, sequences, ChainRoot{});
  for (int64_t i = 0; i < roots.rows(); ++i) {
    staged[i] = {chains.sequences[i], roots.tokens[i], roots.positions[i],
                 static_cast<int32_t>(first_page + roots.page_offsets[i])};
  }
  std::ranges::copy(roots.pages, reinterpret_cast<int32_t*>(staged + sequences));

  Stream& stream = context_.stream();
  row_ops_.forget();
  stream.copy(roots_on_card(), staged, bytes);
  stream.replay(graph.get());
  stream.copy(call.tokens.data(), tokens_.data(), tokens_.size());
  stream.record(call.done);
  call.rows = roots.rows() * (1 + chains.drafts);
  ++started_;
}

ChainResults ChainGraphs::finish() {
  check(finished_ < started_, "a chained step is unfinished");
  const Call& call = calls_[finished_++ % calls_.size()];
  call.done.wait();
  on_finish_();
  const std::span tokens(call.tokens.data<const TokenId>(), 2 * most_rows_);
  return {tokens.first(call.rows), tokens.subspan(most_rows_, call.rows)};
}

}  // namespace tacit::cuda
