// The tensor-core products for weight types that have no form of their own.

#include "backend/cuda/kernels/low_bit_forms.cuh"
#include "backend/cuda/kernels/narrow_product.cuh"
#include "backend/cuda/kernels/stored.cuh"
#include "backend/cuda/kernels/wide_product.cuh"

namespace tacit::cuda {

struct AllTiles : LowBitTiles {
  template <class Visit>
  static __device__ __forceinline__ void visit(const Weights& weights, const Visit& visit) {
    if (weights.form == Form::kStored) return visit(std::type_identity<StoredTile>{});
    LowBitTiles::visit(weights, visit);
  }
};

void multiply_narrow_stored(Stream& stream, const NarrowProduct& job) {
  launch_narrow<NarrowProduct::kRows[1] / 8, AllTiles>(stream, job);
}

void multiply_wide_stored(Stream& stream, const WideProduct& job) {
  launch_wide<StoredTile>(stream, job);
}

}  // namespace tacit::cuda
