#include "engine/speculation/model_drafter.h"

#include <algorithm>
#include <utility>

#include "engine/sequence.h"
#include "models/draft_model.h"

namespace tacit {

ModelDrafter::ModelDrafter(std::unique_ptr<DraftModel> model, Ops& ops, int64_t vocabulary)
    : model_(std::move(model)), ops_(ops), vocabulary_(vocabulary), weights_(vocabulary) {}

ModelDrafter::~ModelDrafter() = default;

void ModelDrafter::follow(const VerifiedStep& verified) {
  sources_.clear();
  model_->follow(verified.step, verified.next_tokens);
  for (const auto& [id, row] : verified.ends) sources_[id] = row;
}

void ModelDrafter::grow(std::span<Draft* const> drafts) {
  step_ = {};
  std::vector<Draft*> rows;
  std::vector<int64_t> sources;
  for (Draft* draft : drafts) {
    // A stream that has just resumed was not in the last step.
    const auto source = sources_.find(draft->sequence->id);
    draft->open = source != sources_.end();
    if (!draft->open) continue;
    sources.push_back(std::exchange(source->second, std::ssize(rows)));
    rows.push_back(draft);
    add_row(*draft);
  }
  if (rows.empty()) return;

  const Rows out = model_->guess(step_, sources, /*chained=*/rows.front()->depth > 0);
  std::span<const float> logits = ops_.read_array(out.data, out.count * out.width);
  for (Draft* draft : rows) {
    add_children(logits.first(std::min(out.width, vocabulary_)), *draft);
    logits = logits.subspan(out.width);
  }
}

void ModelDrafter::add_row(const Draft& draft) {
  const PageTable& table = draft.sequence->table;
  const TokenId token =
      draft.tip == kRoot ? draft.sequence->tokens.back() : draft.nodes[draft.tip].token;
  const auto position = static_cast<int32_t>(table.size) + draft.depth - model_->lag();
  pages_.clear();
  for (const CachePage* page : std::span(table.pages).first(pages_for(position + 1))) {
    pages_.push_back(page->place);
  }
  step_.output_rows.push_back(static_cast<int32_t>(step_.rows()));
  step_.add_sequence(pages_, {&token, 1}, position);
  // A row inside the table has its entries, perhaps in a shared page, so it writes to a free slot.
  if (position < table.size) step_.slots.back() = static_cast<int32_t>(table.slot(table.size));
}

void ModelDrafter::add_children(std::span<const float> logits, Draft& draft) {
  const std::optional<float> peak = finite_peak(logits);
  draft.open = peak.has_value();
  if (!peak) return;
  const double total = exponentiate(logits, *peak, 1, std::span(weights_).first(logits.size()));
  find_best(logits, draft.most_children, best_);
  const int32_t parent = std::exchange(draft.tip, static_cast<int32_t>(draft.nodes.size()));
  ++draft.depth;
  for (const Candidate& child : best_) {
    draft.nodes.push_back({child.token, parent, static_cast<float>(weights_[child.token] / total)});
  }
}

}  // namespace tacit
