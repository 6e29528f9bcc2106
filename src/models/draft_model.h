#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backend/ops.h"

namespace tacit {

class ModelRunner;
class ModelSource;

// Guesses tokens for a runner's model, the target. It lives on the same back end, so its cache
// streams are in the target's slots, and are shared, moved and dropped with them.
class DraftModel {
 public:
  virtual ~DraftModel() = default;

  // How many positions before a token's own its row lies.
  virtual int32_t lag() const = 0;

  // Enqueues the cache entries for the rows of the target's last step. `next_tokens` has the token
  // that follows each row.
  virtual void follow(const Step& step, std::span<const TokenId> next_tokens) = 0;

  // Enqueues a step whose rows are all output rows, and returns where their logits will be. Row i
  // goes on from row sources[i] of the target's last step or, if `chained`, of the guesses from the
  // last unchained one on. Together, those have at most as many rows as a step.
  virtual Rows guess(const Step& step, std::span<const int64_t> sources, bool chained) = 0;
};

// These two declare their weights, so they come before ModelRunner::load(). The runner must outlive
// the result.

// The multi-token-prediction layer that follows the target's own layers in `source`. It gives the
// target chained steps with each of `chain_lengths` drafts, and then must last until that has
// loaded. A model with recurrent state gets none, since the host takes its state over the accepted
// rows.
std::unique_ptr<DraftModel> make_mtp_layer(const ModelSource& source, ModelRunner& target,
                                           std::vector<int32_t> chain_lengths = {});

// A whole model, with the target's token ids.
std::unique_ptr<DraftModel> make_small_model(const ModelSource& source, ModelRunner& target);

// The reason for which make_mtp_layer() would fail, if it would.
std::optional<std::string> why_no_mtp_layer(const ModelSource& source);

}  // namespace tacit
