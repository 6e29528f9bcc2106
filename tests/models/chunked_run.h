#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "backend/backend.h"
#include "checkpoint/model_source.h"

namespace tacit::test {

using Tokens = std::vector<TokenId>;
using Logits = std::vector<std::vector<float>>;  // a row for each token

enum class Launching {
  kWholeSteps,  // which a back end may pad and replay
  kOpByOp,
};

// Runs all sequences together on interleaved pages, `chunk` tokens of each in a step.
std::vector<Logits> run_in_chunks(const ModelSource& model, std::unique_ptr<Backend> backend,
                                  const std::vector<Tokens>& sequences, int32_t chunk,
                                  Launching launching = Launching::kWholeSteps);

}  // namespace tacit::test
