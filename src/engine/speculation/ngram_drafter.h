#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/speculation/drafter.h"

namespace tacit {

// Guesses that a sequence goes on as it did after the earlier places that end as it does now. Where
// those places disagree, the draft branches.
class NgramDrafter final : public Drafter {
 public:
  bool runs_model() const override { return false; }
  void grow(std::span<Draft* const> drafts) override;
  void forget(RequestId id) override { indexes_.erase(id); }

 private:
  // The tokens before `end` are the sequence's last `length` too.
  struct Match {
    int32_t end = 0;
    int32_t length = 0;
  };

  // Hash chains over a growing sequence's runs of a few tokens, each named by where it ends.
  class Index {
   public:
    void extend(std::span<const TokenId> tokens, int64_t run);

    // Adds the most recent earlier places that end with the sequence's last run.
    void find(std::span<const TokenId> tokens, int64_t run, std::vector<Match>& matches) const;

   private:
    std::vector<int32_t> latest_;   // by hash; 0 if there is none
    std::vector<int32_t> earlier_;  // by end: the one before it in its chain
  };

  // A short run finds a match soon after an edit. A long one finds a distant match among many.
  static constexpr std::array<int64_t, 3> kRuns{2, 5, 12};

  std::vector<Match> find_matches(const Sequence& sequence);
  static void build_tree(std::vector<Match> matches, Draft& draft);

  std::unordered_map<RequestId, std::array<Index, kRuns.size()>> indexes_;
};

}  // namespace tacit
