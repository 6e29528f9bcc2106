#pragma once

#include <cstdint>
#include <map>
#include <random>
#include <span>

#include "engine/speculation/drafter.h"

namespace tacit::test {

// Grows random trees a level at a time. The fake model's token is among a node's children with the
// probability `accuracy`, though not always first. It is equally sure of everything.
class FakeDrafter final : public Drafter {
 public:
  FakeDrafter(double accuracy, bool as_model) : accuracy_(accuracy), as_model_(as_model) {}

  bool runs_model() const override { return as_model_; }
  void grow(std::span<Draft* const> drafts) override;
  void follow(const VerifiedStep& verified) override;
  void forget(RequestId id) override { end_rows_.erase(id); }
  std::optional<int64_t> end_row(RequestId id) const override;

 private:
  // Returns the one that is right, if one is.
  int32_t add_children(Draft& draft, int32_t parent);

  double accuracy_;
  bool as_model_;
  std::mt19937 random_;
  std::map<RequestId, int64_t> end_rows_;
};

Drafters fake_drafters(double accuracy, bool as_model = false);

}  // namespace tacit::test
