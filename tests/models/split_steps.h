#pragma once

#include <memory>
#include <vector>

#include "backend/create.h"
#include "checkpoint/model_source.h"

namespace tacit::test {

// Has the ranks share out the rows of every step that has enough of them.
inline Parallelism splitting_rows(Parallelism parallelism) {
  parallelism.least_split_rows = 1;
  return parallelism;
}

// The logits of a server's day in small: a prompt's chunk that gives none, decode rows and a tree
// of drafts beside the next chunk, and then a step of fewer rows than ranks.
std::vector<float> run_mixed_steps(const ModelSource& model, std::unique_ptr<Backend> backend);

}  // namespace tacit::test
