#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/step.h"
#include "engine/generation.h"

namespace tacit {

struct Sequence;

// In place of a node: the sequence's newest token, which has no cache entries yet.
inline constexpr int32_t kRoot = -1;

struct DraftNode {
  TokenId token = 0;
  int32_t parent = kRoot;
  float confidence = 0;   // the drafter's own, that the token follows its parent
  float probability = 0;  // that the reply takes the whole path; the drafter leaves it 0
};

// Guesses at how one stream goes on.
struct Draft {
  const Sequence* sequence = nullptr;
  int64_t known_tokens = 0;  // the sequence's, when the draft was begun
  int64_t most_nodes = 0;    // that could be verified
  int64_t most_children = 0;

  std::vector<DraftNode> nodes;  // each after its parent, and siblings best first

  // Only for a drafter that runs a model.
  std::vector<int32_t> expanded;  // the tips of the passes so far, kRoot first
  int32_t tip = kRoot;            // the likeliest node that has no children yet
  bool open = true;               // whether it may get some
};

// A step that has run and been sampled. Its rows' entries are still where it wrote them.
struct VerifiedStep {
  // The row that gave a request its newest token.
  struct End {
    RequestId id = 0;
    int64_t row = 0;
  };

  const Step& step;  // has no rows if it was chained, since the model has followed that itself
  std::vector<TokenId> next_tokens;  // per row; 0 where the sequence does not go on from it
  std::vector<End> ends;
};

// Guesses the next tokens of streams. A wrong guess costs time, and never changes a reply.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // If so, grow() takes a noticeable time, and follow() is called after every step.
  virtual bool runs_model() const = 0;

  // One that runs a model makes a pass, which adds the children of each draft's tip or closes the
  // draft. The drafts have had equally many passes, and it may write its own streams in one place
  // more than that past the end of each page table. Any other drafter adds all its nodes.
  virtual void grow(std::span<Draft* const> drafts) = 0;

  virtual void follow(const VerifiedStep& /*verified*/) {}
  virtual void forget(RequestId /*id*/) {}

  // For chained steps: the row of the request's End in the step that was followed last.
  virtual std::optional<int64_t> end_row(RequestId /*id*/) const { return std::nullopt; }
};

using Drafters = std::vector<std::unique_ptr<Drafter>>;

}  // namespace tacit
