#include "engine/speculation/model_drafter.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "backend/backend.h"
#include "engine/sequence.h"
#include "models/draft_model.h"
#include "models/runner.h"

namespace tacit {

ModelDrafter::ModelDrafter(std::unique_ptr<DraftModel> model, const ModelRunner& target,
                           int64_t vocabulary)
    : model_(std::move(model)),
      ops_(target.backend()),
      vocabulary_(vocabulary),
      most_rows_(target.limits().rows),
      weights_(vocabulary) {}

ModelDrafter::~ModelDrafter() = default;

void ModelDrafter::follow(const VerifiedStep& verified) {
  trails_.clear();
  if (verified.step.rows() > 0) model_->follow(verified.step, verified.next_tokens);
  for (const auto& [id, row] : verified.ends) trails_[id].target_row = row;
}

std::optional<int64_t> ModelDrafter::end_row(RequestId id) const {
  const auto trail = trails_.find(id);
  return trail != trails_.end() ? std::optional(trail->second.target_row) : std::nullopt;
}

void ModelDrafter::grow(std::span<Draft* const> drafts) {
  const bool chained = !drafts.front()->expanded.empty();
  if (!chained) guessed_rows_ = 0;
  step_ = {};
  sources_.clear();
  std::vector<Draft*> rows;
  for (Draft* draft : drafts) {
    // A stream that has just resumed was not in the last step.
    const auto trail = trails_.find(draft->sequence->id);
    draft->open = trail != trails_.end() && guessed_rows_ < most_rows_;
    if (!draft->open) continue;
    rows.push_back(draft);
    add_row(*draft, trail->second);
  }
  if (rows.empty()) return;

  const Rows out = model_->guess(step_, sources_, chained);
  std::span<const float> logits = ops_.read_array(out.data, out.count * out.width);
  for (Draft* draft : rows) {
    add_children(logits.first(std::min(out.width, vocabulary_)), *draft);
    logits = logits.subspan(out.width);
  }
}

void ModelDrafter::add_row(const Draft& draft, Trail& trail) {
  const int64_t pass = std::ssize(draft.expanded);
  TokenId token = draft.sequence->tokens.back();
  Guess parent{.row = trail.target_row};
  if (draft.tip != kRoot) {
    const DraftNode& tip = draft.nodes[draft.tip];
    token = tip.token;
    parent = trail.guesses[std::ranges::find(draft.expanded, tip.parent) - draft.expanded.begin()];
  }
  const uint64_t ancestors = parent.ancestors | uint64_t{1} << pass;
  trail.guesses.resize(pass);
  trail.guesses.push_back({guessed_rows_++, ancestors});
  sources_.push_back(parent.row);

  const PageTable& table = draft.sequence->table;
  const auto root = static_cast<int32_t>(table.size) - model_->lag();
  const auto place = static_cast<int32_t>(root + pass);
  pages_.clear();
  for (const CachePage* page : std::span(table.pages).first(pages_for(place + 1))) {
    pages_.push_back(page->place);
  }
  step_.output_rows.push_back(static_cast<int32_t>(step_.rows()));
  step_.add_sequence(pages_, {&token, 1}, place);
  step_.positions.back() = root + std::popcount(parent.ancestors);
  step_.ancestors.resize(step_.rows());
  step_.ancestors.back() = ancestors;
  // A row inside the table has its entries, perhaps in a shared page, so it writes to a free slot.
  if (place < table.size) step_.slots.back() = static_cast<int32_t>(table.slot(table.size));
}

void ModelDrafter::add_children(std::span<const float> logits, Draft& draft) {
  const std::optional<float> peak = finite_peak(logits);
  draft.open = peak.has_value();
  if (!peak) return;
  const double total = exponentiate(logits, *peak, 1, std::span(weights_).first(logits.size()));
  find_best(logits, draft.most_children, best_);
  for (const Candidate& child : best_) {
    draft.nodes.push_back(
        {child.token, draft.tip, static_cast<float>(weights_[child.token] / total)});
  }
}

}  // namespace tacit
