#pragma once

#include <memory>
#include <vector>

#include "backend/create.h"
#include "checkpoint/model_source.h"

namespace tacit::test {

// Has the ranks share out the rows of every step that has enough of them, and overlap two
// micro-batches unless the caller has set a threshold for that.
inline Parallelism splitting_rows(Parallelism parallelism) {
  parallelism.least_split_rows = 1;
  if (!parallelism.least_overlapped_rows) parallelism.least_overlapped_rows = 1;
  return parallelism;
}

// For splitting_rows(): no step is cut in two.
inline Parallelism without_overlap(Parallelism parallelism) {
  parallelism.least_overlapped_rows = INT64_MAX;
  return parallelism;
}

// The logits of a server's day in small: a prompt's chunk that gives none, decode rows and a tree
// of drafts beside the next chunk, and then a step of fewer rows than ranks.
std::vector<float> run_mixed_steps(const ModelSource& model, std::unique_ptr<Backend> backend);

}  // namespace tacit::test
