// What the back end's scratch will take, on the card and beside it, for the plan.

#include <algorithm>

#include "backend/cuda/cuda_backend.h"
#include "base/topology.h"

namespace tacit::cuda {

// The activations are allocated already, so this is the scratch alone.
int64_t CudaBackend::working_bytes(int64_t rows) const {
  constexpr int64_t kDriverBytes = 256 << 20;  // for graphs, and kernels that are yet to load
  constexpr int64_t kMostExpertsUsed = 10;
  int64_t most_staged = 0;  // values, for one matrix
  int64_t most_rounded = 0;
  int64_t expert_bytes = 0;
  int64_t expert_stacks = 0;
  for (const GpuMatrix& matrix : weights_.matrices()) {
    int64_t rounded_rows = 0;  // none for a product by head
    if (matrix.use == MatrixUse::kExperts) {
      // A rank has room for all of a row's choices, even if it holds fewer experts.
      const int64_t used = std::min(matrix.count * parallelism().ranks(), kMostExpertsUsed);
      expert_bytes = std::max(expert_bytes, used * (matrix.inputs + matrix.outputs) * 4);
      rounded_rows = ++expert_stacks % kStacksInExpertLayer == 0 ? rows * used : rows;
    } else {
      const int64_t width = std::max(matrix.inputs, matrix.count > 1 ? matrix.outputs : 0);
      most_staged = std::max(most_staged, rows_through(matrix, rows) * matrix.count * width);
      if (matrix.count == 1) rounded_rows = rows_through(matrix, rows);
    }
    if (int8_.may_use(matrix.weights)) {
      most_rounded = std::max(most_rounded, rounded_rows * context_.padded_input(matrix.inputs));
    }
  }
  // Staged inputs, two kinds of queries, attended values and gated values, and what those outgrew.
  const int64_t staged_bytes = 5 * most_staged * (context_.float32 ? 4 : 2);
  // Inputs in int8 and what those outgrew, and gated values in float32 in place of BF16.
  const int64_t int8_bytes = 2 * rounded_row_bytes(most_rounded) + 2 * most_rounded;
  return staged_bytes + int8_bytes + rows * expert_bytes +
         2 * (AttentionOps::kPartialBytes + AttentionOps::kScoreBytes + Products::kPartialBytes) +
         Uploader::kPieces * Uploader::kPieceBytes + Experts::kStreamedBytes +
         CacheStore::kBatchBytes + collectives_.working_bytes(rows * weights_.embedding_width()) +
         kDriverBytes;
}

// The uploader's two pinned pieces, a recurrent state on its way out, and for expert offload, the
// CPU's scratch and the pinned rows: inputs as floats, and sums as doubles at most.
int64_t CudaBackend::host_working_bytes(int64_t rows) const {
  int64_t widest = 0;
  for (const GpuMatrix& matrix : weights_.matrices()) {
    if (matrix.use == MatrixUse::kExperts) widest = std::max(widest, matrix.inputs);
  }
  const int threads =
      options_.threads > 0 ? options_.threads : Topology::system()->default_threads();
  return Uploader::kPieces * Uploader::kPieceBytes + state_bytes() +
         HostBackend::scratch_bytes(threads) +
         rows * widest * int64_t{sizeof(float) + sizeof(double)};
}

}  // namespace tacit::cuda
