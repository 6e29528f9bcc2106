#include "backend/cuda/kernels/wgmma_product.cuh"

namespace tacit::cuda {
namespace {

// What a warp of add_partials() takes at once.
constexpr int partial_rows(const Product& product) {
  return product.gated ? 8 : 4;
}

__global__ void __launch_bounds__(WideProduct::kWarps* kLanes)
    add_partials(const __grid_constant__ WideProduct job) {
  allow_next_kernel();
  const BlockRows block(job.product, partial_rows(job.product));
  const StripPair pair(job, static_cast<int>(blockIdx.x) * WideProduct::kWarps + warp_index());
  const Results results = pair.results(block);
  const int row = pair.own_row();
  const float* first = pair.partials(block, 0) + row * pair.partial_stride() + pair.own_column();
  const int64_t split_stride = job.partials_per_split();
  wait_for_earlier_kernels();
  if (results.is_empty() || row >= block.count()) return;
  results.store(block.output_row(row), [&](int side) {
    constexpr int kBatch = 12;
    const float* own = first + side * kStripRows;
    float4 total{};
    for (int done = 0; done < job.splits; done += kBatch) {
      std::array<float4, kBatch> parts{};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (done + i < job.splits) {
          parts[i] = *reinterpret_cast<const float4*>(own + (done + i) * split_stride);
        }
      }
#pragma unroll
      for (const float4 part : parts) total = add_fours(total, part);
    }
    return total;
  });
}

}  // namespace

void add_partial_sums(Stream& stream, const WideProduct& job) {
  if (job.splits == 1) return;
  const int64_t across = divide_up(job.pairs(), WideProduct::kWarps);
  stream.launch(add_partials,
                {product_blocks(job.product, across, partial_rows(job.product)),
                 WideProduct::kWarps * kLanes},
                job);
}

void multiply_wide(Stream& stream, const WideProduct& job) {
  const Form form = job.product.targets[0].weights.form;
  if (form == Form::kStored) multiply_wide_stored(stream, job);
  if (form == Form::kLowBit) multiply_wide_low_bit(stream, job);
  visit_tile(form,
             [&]<class Tile>(std::type_identity<Tile>) { launch_wide_tiles<Tile>(stream, job); });
  add_partial_sums(stream, job);
}

}  // namespace tacit::cuda
