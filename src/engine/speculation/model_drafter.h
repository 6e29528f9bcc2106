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
class Ops;

// Drafts with a model. A pass gives each tip its likeliest children, and the best is the next tip,
// so a draft is one chain with alternatives beside each link.
class ModelDrafter final : public Drafter {
 public:
  // `ops` is the model's back end, and `vocabulary` is the target's.
  ModelDrafter(std::unique_ptr<DraftModel> model, Ops& ops, int64_t vocabulary);
  ~ModelDrafter() override;

  bool runs_model() const override { return true; }
  void grow(std::span<Draft* const> drafts) override;
  void follow(const VerifiedStep& verified) override;
  void forget(RequestId id) override { sources_.erase(id); }

 private:
  void add_row(const Draft& draft);
  void add_children(std::span<const float> logits, Draft& draft);

  std::unique_ptr<DraftModel> model_;
  Ops& ops_;
  int64_t vocabulary_;
  std::unordered_map<RequestId, int64_t> sources_;  // the row that each goes on from
  Step step_;
  std::vector<int32_t> pages_;
  std::vector<float> weights_;
  std::vector<Candidate> best_;
};

}  // namespace tacit
