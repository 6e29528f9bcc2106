#include "models/dry_steps.h"

#include <algorithm>
#include <iterator>
#include <numeric>

#include "backend/gpu_batches.h"
#include "base/arithmetic.h"
#include "checkpoint/model_source.h"

namespace tacit {
namespace {

// Each sequence gets `tokens` more, of which the last `outputs` give logits.
Step even_step(int64_t sequences, int64_t depth, int64_t tokens, int64_t outputs) {
  const std::vector<int32_t> pages(divide_up(depth + tokens, kPageSlots));
  const std::vector<TokenId> added(tokens);
  Step step;
  for (int64_t sequence = 0; sequence < sequences; ++sequence) {
    step.add_sequence(pages, added, static_cast<int32_t>(depth));
    for (int64_t row = step.rows() - outputs; row < step.rows(); ++row) {
      step.output_rows.push_back(static_cast<int32_t>(row));
    }
  }
  return step;
}

// A guess needs only its best token. In place of gathering the logits, one launch finds each rank's
// best, and after an exchange of those, another chooses.
void keep_only_candidates(std::vector<TalliedOp>& guess) {
  TalliedOp& gather = guess.back();
  gather = {.kind = gather.kind, .launches = 2};
}

}  // namespace

DrySteps::DrySteps(const ModelSource& source, const BackendOptions& options, bool is_gpu,
                   StepLimits limits)
    : source_(source),
      is_gpu_(is_gpu),
      graph_context_(is_gpu ? options.longest_context.value() : 0),
      tally_(options, is_gpu),
      runner_(source, tally_.backend(), limits) {}

std::vector<TalliedOp> DrySteps::prefill(int64_t tokens, int64_t depth) {
  tally_.assume_context(0);
  runner_.run(even_step(1, depth, tokens, 1), runner_.backend());
  return tally_.take();
}

std::vector<TalliedOp> DrySteps::decode(int64_t sequences, int64_t depth) {
  tally_.assume_context(graph_context_);
  runner_.run(even_step(sequences, depth, 1, 1), runner_.backend());
  std::vector<TalliedOp> ops = tally_.take();
  if (is_gpu_) add_draw(ops, sequences);
  return ops;
}

std::vector<TalliedOp> DrySteps::chains(int64_t sequences, int64_t depth, int32_t drafts) {
  if (!mtp_layer_) mtp_layer_ = make_mtp_layer(source_, runner_);
  tally_.assume_context(graph_context_);
  std::vector<int64_t> sources(sequences);
  std::iota(sources.begin(), sources.end(), 0);
  std::vector<TalliedOp> ops;
  for (int32_t draft = 0; draft < drafts; ++draft) {
    mtp_layer_->guess(even_step(sequences, depth + draft, 1, 1), sources, /*chained=*/false);
    std::ranges::copy(tally_.take(), std::back_inserter(ops));
    keep_only_candidates(ops);
  }
  const Step verified = even_step(sequences, depth, 1 + drafts, 1 + drafts);
  runner_.run(verified, runner_.backend());
  std::ranges::copy(tally_.take(), std::back_inserter(ops));
  add_draw(ops, verified.rows());
  mtp_layer_->follow(verified, verified.tokens);
  std::ranges::copy(tally_.take(), std::back_inserter(ops));
  ops.push_back({.launches = drafts + 2});  // each pass is laid out
  return ops;
}

// Where the ranks share out the draws, each receives only its own rows in place of the gather, and
// then they gather the tokens.
void DrySteps::add_draw(std::vector<TalliedOp>& ops, int64_t rows) const {
  const int ranks = runner_.backend().parallelism().ranks();
  if (ranks == 1 || rows < kLeastSharedDraws) return ops.push_back({.launches = 1});
  ops.pop_back();
  const int64_t vocabulary = source_.config().vocabulary;
  const auto exchange = [&](int64_t values, int64_t launches) {
    ops.push_back({{.bytes = 4.0 * static_cast<double>(values)}, OpKind::kAllGather, launches});
  };
  const int64_t most_rows = ranks * most_received_rows(vocabulary);
  for (int64_t first = 0; first < rows; first += most_rows) {
    const int64_t each = divide_up(std::min(most_rows, rows - first), ranks);
    exchange(each * vocabulary, 1 + divide_up(ranks - 1, kCopiesInLaunch));
    exchange(each * ranks, 1);
  }
}

int64_t DrySteps::most_chained_rows() const {
  return std::min({runner_.limits().rows, runner_.limits().output_rows, kGraphRows.back()});
}

}  // namespace tacit
