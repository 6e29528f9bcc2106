#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/logits.h"
#include "engine/speculation/drafter.h"

namespace tacit {

class DraftModel;
class ModelRunner;
class Ops;

// Drafts with a model. A pass has one row for each draft, which gives its tip the likeliest
// children. The rows of a draft's passes take adjacent places of the page table, and form a tree
// there.
class ModelDrafter final : public Drafter {
 public:
  // `target` has the model's back end, and `vocabulary` is its own.
  ModelDrafter(std::unique_ptr<DraftModel> model, const ModelRunner& target, int64_t vocabulary);
  ~ModelDrafter() override;

  bool runs_model() const override { return true; }
  void grow(std::span<Draft* const> drafts) override;
  void follow(const VerifiedStep& verified) override;
  void forget(RequestId id) override { trails_.erase(id); }
  std::optional<int64_t> end_row(RequestId id) const override;

 private:
  // What a later pass needs to go on from a row.
  struct Guess {
    int64_t row = 0;         // among all that were guessed since the target's step
    uint64_t ancestors = 0;  // as in Step
  };

  // The rows that one stream's draft has come from.
  struct Trail {
    int64_t target_row = 0;
    std::vector<Guess> guesses;  // one for each of Draft::expanded
  };

  void add_row(const Draft& draft, Trail& trail);
  void add_children(std::span<const float> logits, Draft& draft);

  std::unique_ptr<DraftModel> model_;
  Ops& ops_;
  int64_t vocabulary_;
  int64_t most_rows_;
  std::unordered_map<RequestId, Trail> trails_;
  int64_t guessed_rows_ = 0;
  Step step_;
  std::vector<int64_t> sources_;  // for each row of step_
  std::vector<int32_t> pages_;
  std::vector<float> weights_;
  std::vector<Candidate> best_;
};

}  // namespace tacit
