#include "backend/cuda/kernels/narrow_product.cuh"

namespace tacit::cuda {

void multiply_narrow(Stream& stream, const NarrowProduct& job) {
  if (job.block_rows == 32) return launch_narrow<4>(stream, job);
  if (job.block_rows == 16) return launch_narrow<2>(stream, job);
  launch_narrow<1>(stream, job);
}

}  // namespace tacit::cuda
