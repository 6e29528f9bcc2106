#include "backend/cuda/step_graphs.h"

#include <algorithm>
#include <ranges>

namespace tacit::cuda {

void rehearse(Context& context, FunctionRef<void()> enqueue) {
  context.stream().set_dry(true);
  enqueue();
  context.stream().set_dry(false);
}

Graph record_graph(Context& context, FunctionRef<void()> enqueue) {
  rehearse(context, enqueue);
  context.stream().begin_capture();
  enqueue();
  cudaGraph_t recording = context.stream().end_capture();

  cudaGraphExec_t instance = nullptr;
  const cudaError_t result = cudaGraphInstantiate(&instance, recording, 0);
  cudaGraphDestroy(recording);
  require(result, "preparing a recorded step");
  Graph graph(instance);
  require(cudaGraphUpload(instance, context.stream().handle()), "uploading a recorded step");
  return graph;
}

void StepGraphs::capture(int64_t most_rows, int64_t longest, FunctionRef<void(StepShape)> pass) {
  most_rows = std::min(most_rows, kGraphRows.back());
  longest_ = longest;
  context_.step.reserve_fixed(most_rows, longest);
  // The largest first, so that the scratch grows least.
  for (const int64_t bucket : std::views::reverse(kGraphRows)) {
    const int64_t rows = std::min(bucket, most_rows);
    if (rows == 0 || graphs_.contains(rows)) continue;
    context_.step.assume({.count = rows, .longest = longest});
    graphs_[rows] = record_graph(context_, [&] { pass({rows, rows}); });
  }
}

bool StepGraphs::replay(const Step& step) {
  const auto found = graphs_.lower_bound(step.rows());
  if (found == graphs_.end() || std::ssize(step.output_rows) != step.rows() ||
      std::ranges::max(step.positions) >= longest_ ||
      !context_.step.fits_fixed(step, found->first)) {
    return false;
  }
  Stream& stream = context_.stream();
  context_.step.upload(step, found->first);
  stream.replay(found->second.get());
  return true;
}

}  // namespace tacit::cuda
