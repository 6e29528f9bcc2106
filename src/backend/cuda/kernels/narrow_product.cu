#include "backend/cuda/kernels/narrow_product.cuh"

namespace tacit::cuda {

void multiply_narrow(Stream& stream, const Product& product, int block_rows, int splits) {
  const NarrowProduct job{product, splits};
  if (block_rows == 32) return launch_narrow<4, 1, 1>(stream, job);
  if (block_rows == 16) return launch_narrow<2, 1, 2>(stream, job);
  // More warps hide the memory's latency better than more tiles for each, if there are enough.
  const dim3 grid = narrow_blocks(job, block_rows);
  if (int64_t{grid.x} * grid.y * grid.z > int64_t{2} * stream.card().multiprocessors) {
    return launch_narrow<1, 1, 3>(stream, job);
  }
  launch_narrow<1, 2, 2>(stream, job);
}

}  // namespace tacit::cuda
