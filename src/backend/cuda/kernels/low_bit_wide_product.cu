#include "backend/cuda/kernels/low_bit_forms.cuh"
#include "backend/cuda/kernels/wgmma_product.cuh"

namespace tacit::cuda {

void multiply_wide_low_bit(Stream& stream, const WideProduct& job) {
  visit_low_bit_tile(
      job.product.targets[0].weights.type,
      [&]<class Tile>(std::type_identity<Tile>) { launch_wide_tiles<Tile>(stream, job); });
}

}  // namespace tacit::cuda
