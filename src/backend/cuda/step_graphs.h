#pragma once

#include <map>
#include <memory>
#include <type_traits>

#include "backend/cuda/context.h"
#include "backend/gpu_batches.h"
#include "base/function_ref.h"

namespace tacit::cuda {

struct DestroyGraph {
  void operator()(cudaGraphExec_t graph) const { cudaGraphExecDestroy(graph); }
};
using Graph = std::unique_ptr<std::remove_pointer_t<cudaGraphExec_t>, DestroyGraph>;

// Calls `enqueue` without running anything, so that all it needs exists before it is run.
void rehearse(Context& context, FunctionRef<void()> enqueue);

// Calls `enqueue` twice: to rehearse it, and to record it.
Graph record_graph(Context& context, FunctionRef<void()> enqueue);

// Recordings of the steps in which every row is an output: decoding, and verifying trees. There is
// one for each of a few batch sizes, and it serves any context and any pages.
class StepGraphs {
 public:
  explicit StepGraphs(Context& context) : context_(context) {}

  // Records `pass` for batches of up to `most_rows` rows that see up to `longest` positions.
  void capture(int64_t most_rows, int64_t longest, FunctionRef<void(StepShape)> pass);

  // Enqueues `step` and returns true, if a recording serves it.
  bool replay(const Step& step);

 private:
  Context& context_;
  int64_t longest_ = 0;
  std::map<int64_t, Graph> graphs_;  // by rows
};

}  // namespace tacit::cuda
