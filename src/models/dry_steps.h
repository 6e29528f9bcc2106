#pragma once

#include <memory>
#include <vector>

#include "backend/step_tally.h"
#include "models/draft_model.h"
#include "models/runner.h"

namespace tacit {

// What each kind of step asks of a device, sampling included, for sequences of `depth` tokens.
class DrySteps {
 public:
  // `source` must outlive this. A GPU needs the options' longest context.
  DrySteps(const ModelSource& source, const BackendOptions& options, bool is_gpu,
           StepLimits limits);

  std::vector<TalliedOp> prefill(int64_t tokens, int64_t depth);
  std::vector<TalliedOp> decode(int64_t sequences, int64_t depth);

  // A GPU's chained step, with the MTP layer. From then on, the other steps keep their final states
  // for that layer.
  std::vector<TalliedOp> chains(int64_t sequences, int64_t depth, int32_t drafts);
  int64_t most_chained_rows() const;

 private:
  // Adds a GPU's draw, with a temperature, from the logits of the step that ends `ops`.
  void add_draw(std::vector<TalliedOp>& ops, int64_t rows) const;

  const ModelSource& source_;
  bool is_gpu_;
  int64_t graph_context_;
  StepTally tally_;
  ModelRunner runner_;
  std::unique_ptr<DraftModel> mtp_layer_;
};

}  // namespace tacit
