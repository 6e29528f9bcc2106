#pragma once

#include <optional>

#include "backend/cuda/kernels/fused_product.h"
#include "backend/cuda/products.h"

// Which products take in the small kernel before them. Every block repeats that kernel's work,
// which beats a launch only while the rows are few and all the blocks run at once. Their sums are
// not in the order of a larger batch, so a deterministic back end has none.
namespace tacit::cuda {

// The product of the normed rows. It reads them as they are before the norm, which works in place.
std::optional<StagingProduct> fuse_norm(const Context& context, const op::RmsNorm& norm,
                                        const op::Linear& linear);

// For a product of float32 inputs.
std::optional<StagingProduct> fuse_staging(const Context& context, const Product& product);

// `product` is by head, of what `attention` stages.
std::optional<MergingProduct> fuse_merge(const Context& context, const Attention& attention,
                                         const Product& product);

// `product` is the gated one of all of the route's choices.
std::optional<RoutingProduct> fuse_route(const Context& context, const Route& route,
                                         const Product& product);

}  // namespace tacit::cuda
