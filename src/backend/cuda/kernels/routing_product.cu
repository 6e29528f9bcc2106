#include "backend/cuda/kernels/fused_product.cuh"
#include "backend/cuda/kernels/route_row.cuh"

namespace tacit::cuda {
namespace {

// The next kernel reads the routing without waiting. It starts only once every block has let it,
// and the block that records a row does so after a fence.
__device__ __forceinline__ BlockRows::Found route_own_choice(const RoutingProduct& job) {
  const Product& product = job.narrow.product;
  const int choice = BlockRows::own_choice(product);
  const int row = choice / product.choices_per_input;
  const int in_row = choice - row * product.choices_per_input.value();
  const RowRouting routing(job.route, row, prologue_memory<float>(job.narrow));
  if (blockIdx.x == 0 && in_row == 0) {
    routing.record();
    __threadfence();
    __syncthreads();
  }
  allow_next_kernel();
  const int32_t matrix = routing.matrix_of(in_row);
  return {{matrix, 0, matrix == Routing::kNoExpert ? 0 : 1}, uint64_t{1} << choice};
}

__global__ void __launch_bounds__(NarrowProduct::kMostWarps* kLanes, 1)
    routing_product(const __grid_constant__ RoutingProduct job) {
  const Product& product = job.narrow.product;
  const BlockRows block(product, BlockRows::is_shared(product) ? BlockRows::shared_group(product)
                                                               : route_own_choice(job));
  if (block.count() == 0) return;
  multiply_and_store<1, void>(job.narrow, share_of_warp(job.narrow), block, block);
}

}  // namespace

void route_and_multiply(Stream& stream, const RoutingProduct& job) {
  Grid grid = narrow_grid<1>(job.narrow, job.narrow.warps());
  grid.shared_bytes += route_shared_bytes(job.route);
  stream.launch(routing_product, grid, job);
}

}  // namespace tacit::cuda
