#include "backend/cuda/fused_products.h"

#include "backend/cuda/product_shapes.h"

namespace tacit::cuda {
namespace {

// Each of `groups` reads one matrix of every target.
std::optional<NarrowProduct> in_one_wave(const Context& context, const Product& product,
                                         int64_t groups) {
  if (context.deterministic || has_form(product, Form::kStored) ||
      has_form(product, Form::kLowBit)) {
    return std::nullopt;
  }
  const int splits = fastest_splits(context.card(), product, groups);
  if (!runs_in_one_wave(context.card(), product, groups, splits)) return std::nullopt;
  return NarrowProduct{.product = product, .splits = splits};
}

}  // namespace

std::optional<StagingProduct> fuse_norm(const Context& context, const op::RmsNorm& norm,
                                        const op::Linear& linear) {
  if (norm.in != norm.out || linear.in != norm.out || norm.weight.size != norm.in.width ||
      !Staged{const_cast<float*>(norm.weight.data)}.has_aligned_fours() ||
      linear.projections.empty() || linear.projections.size() > Product::kMostTargets) {
    return std::nullopt;
  }
  Product product{
      .in = as_staged(norm.in), .target_count = 0, .rows = static_cast<int32_t>(norm.in.count)};
  for (const Projection& projection : linear.projections) {
    product.targets[product.target_count++] = target_of(projection);
  }
  std::optional<StagingProduct> job = fuse_staging(context, product);
  if (job) {
    job->norm_weight = norm.weight.data;
    job->epsilon = norm.epsilon;
  }
  return job;
}

std::optional<StagingProduct> fuse_staging(const Context& context, const Product& product) {
  const int width = product.targets[0].weights.inputs;
  if (product.rows > StagingProduct::kMostRows || width > StagingProduct::kMostWidth ||
      width % 4 != 0 || !product.in.has_aligned_fours()) {
    return std::nullopt;
  }
  const std::optional<NarrowProduct> narrow = in_one_wave(context, product, product.heads);
  return narrow ? std::optional(StagingProduct{.narrow = *narrow}) : std::nullopt;
}

// A block reads all of its head's splits, from the L2 cache. At these bounds that takes one
// multiprocessor, and the cache, about a microsecond.
std::optional<MergingProduct> fuse_merge(const Context& context, const Attention& attention,
                                         const Product& product) {
  constexpr int64_t kMostBlockBytes = 128 << 10;
  constexpr int64_t kMostBytes = 4 << 20;
  if (product.rows > 1 || attention.value_dim % 4 != 0) return std::nullopt;
  const std::optional<NarrowProduct> narrow = in_one_wave(context, product, product.heads);
  if (!narrow || MergingProduct::kWarps % narrow->splits.value() != 0) return std::nullopt;
  const int64_t warps = int64_t{product.targets[0].weights.strips()} * narrow->splits.value();
  const int64_t blocks = product.heads * divide_up(warps, MergingProduct::kWarps);
  const int64_t block_bytes = int64_t{attention.most_splits} * attention.padded_value_dim() * 4;
  if (block_bytes > kMostBlockBytes || blocks * block_bytes > kMostBytes ||
      blocks > context.card().multiprocessors) {
    return std::nullopt;
  }
  return MergingProduct{*narrow, attention};
}

std::optional<RoutingProduct> fuse_route(const Context& context, const Route& route,
                                         const Product& product) {
  constexpr int64_t kMostRows = 4;
  if (route.logits.count > kMostRows || product.experts == nullptr) return std::nullopt;
  const std::optional<NarrowProduct> narrow =
      in_one_wave(context, product, product.group_count + (product.shared_rows > 0 ? 1 : 0));
  return narrow ? std::optional(RoutingProduct{*narrow, route}) : std::nullopt;
}

}  // namespace tacit::cuda
