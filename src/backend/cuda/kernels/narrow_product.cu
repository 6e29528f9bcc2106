#include "backend/cuda/kernels/narrow_product.cuh"

namespace tacit::cuda {

void multiply_narrow(Stream& stream, const Product& product, int block_rows, int splits) {
  if (block_rows == 8) return launch_narrow<1, void>(stream, product, splits);
  if (block_rows == 16) return launch_narrow<2, void>(stream, product, splits);
  launch_narrow<4, void>(stream, product, splits);
}

}  // namespace tacit::cuda
