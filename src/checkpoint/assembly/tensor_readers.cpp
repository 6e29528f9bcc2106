#include "checkpoint/assembly/tensor_readers.h"

#include <fmt/core.h>

#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "checkpoint/assembly/quantised_matrix.h"
#include "checkpoint/assembly/stacks.h"
#include "checkpoint/transform.h"

namespace tacit {
namespace {

// The request for `fused`, if a GGUF has that in place of the module that is asked for.
std::optional<TensorRequest> fused_in_gguf(TensorRequest request, std::string_view fused) {
  if (request.tensors.has(request.module + ".weight")) return std::nullopt;
  request.module = request.layer + std::string(fused);
  if (!request.tensors.has(request.module + ".weight")) return std::nullopt;
  return request;
}

// Each head of kv_b has the rows that make its keys, then those that make its values.
std::optional<Tensor> read_kv_b(const TensorRequest& request) {
  const std::optional<TensorRequest> fused =
      request.format == FileFormat::kGguf ? fused_in_gguf(request, kFusedKvB) : request;
  if (!fused) return std::nullopt;
  const LatentAttentionConfig& attention = *request.config.latent_attention;
  const int64_t rows = request.config.heads * (attention.nope_dim + attention.value_dim);
  return read_as_stored(fused->with_shape({rows, attention.kv_rank}));
}

// ik_llama.cpp's converter writes all the heads as one matrix.
Tensor read_heads(const TensorRequest& request) {
  if (request.tensors.get(request.module + ".weight").shape.size() != 2) {
    return read_as_stored(request);
  }
  const Shape& shape = request.shape;
  return slice_matrices(read_as_stored(request.with_shape({shape[0] * shape[1], shape[2]})),
                        shape[0], 0, shape[1]);
}

Shape doubled(const Shape& half) {
  return {half[0], 2 * half[1], half[2]};
}

Tensor halves_of(const Tensor& stack, int64_t half) {
  const int64_t rows = stack.shape[1] / 2;
  return slice_matrices(stack, stack.shape[0], half * rows, rows);
}

Tensor read_halves(const TensorRequest& request, int64_t half) {
  return halves_of(read_as_stored(request.with_shape(doubled(request.shape))), half);
}

Tensor read_each_expert(const TensorRequest& request, std::string_view projection) {
  const Shape& shape = request.shape;
  std::vector<Tensor> matrices;
  for (int64_t expert = 0; expert < shape[0]; ++expert) {
    const std::string module = fmt::format("{}.{}.{}", request.module, expert, projection);
    matrices.push_back(read_module_matrix(request.tensors, request.quantisation, module,
                                          {shape[1], shape[2]}, shape[0]));
  }
  return stack_matrices(fmt::format("{}.*.{}.weight", request.module, projection),
                        std::move(matrices));
}

// transformers can save experts as it holds them in memory: as gate_up_proj and down_proj.
std::string gate_up_name(const TensorRequest& request) {
  return request.module + ".gate_up_proj";
}

Tensor read_gates_or_ups(const TensorRequest& request, std::string_view projection, int64_t half) {
  if (request.format == FileFormat::kGguf) {
    const std::optional<TensorRequest> fused = fused_in_gguf(request, kFusedGateUp);
    return fused ? read_halves(*fused, half) : read_as_stored(request);
  }
  if (!request.tensors.has(gate_up_name(request))) return read_each_expert(request, projection);
  return halves_of(request.tensors.get(gate_up_name(request), doubled(request.shape)), half);
}

}  // namespace

Tensor read_as_stored(const TensorRequest& request) {
  const Shape& shape = request.shape;
  if (request.format == FileFormat::kSafetensors && shape.size() == 2) {
    return read_module_matrix(request.tensors, request.quantisation, request.module, shape);
  }
  Tensor tensor = request.tensors.get(fmt::format("{}.{}", request.module, request.leaf), shape);
  // GGUF keeps NVFP4's factor for each matrix apart.
  const std::string factors = request.module + ".scale";
  if (request.format == FileFormat::kGguf && shape.size() > 1 && request.tensors.has(factors)) {
    tensor.scales = read_factors(request.tensors, factors, shape.size() == 3 ? shape[0] : 1);
  }
  return tensor;
}

Tensor read_without_leaf(const TensorRequest& request) {
  return request.tensors.get(request.module, request.shape);
}

Tensor read_reshaped(const TensorRequest& request) {
  const auto without_ones = [](Shape shape) {
    std::erase(shape, 1);
    return shape;
  };
  const std::string name = fmt::format("{}.{}", request.module, request.leaf);
  const Shape& stored = request.tensors.get(name).shape;
  const bool fits = !stored.empty() && stored.back() == request.shape.back() &&
                    without_ones(stored) == without_ones(request.shape);
  Tensor tensor = request.tensors.get(name, fits ? stored : request.shape);
  tensor.shape = request.shape;
  return tensor;
}

Tensor read_plus_one(const TensorRequest& request) {
  return transform_values(read_as_stored(request), [](float weight) { return 1 + weight; });
}

Tensor read_decay_rates(const TensorRequest& request) {
  return transform_values(read_without_leaf(request), [](float a_log) { return -std::exp(a_log); });
}

// Absorbed attention multiplies its queries by the transpose of what makes the keys.
Tensor read_key_up(const TensorRequest& request) {
  const std::optional<Tensor> kv_b = read_kv_b(request);
  if (!kv_b) return read_heads(request);
  return transpose_matrices(
      slice_matrices(*kv_b, request.config.heads, 0, request.config.latent_attention->nope_dim));
}

Tensor read_value_up(const TensorRequest& request) {
  const std::optional<Tensor> kv_b = read_kv_b(request);
  if (!kv_b) return read_heads(request);
  const LatentAttentionConfig& attention = *request.config.latent_attention;
  return slice_matrices(*kv_b, request.config.heads, attention.nope_dim, attention.value_dim);
}

Tensor read_gates(const TensorRequest& request) {
  return read_gates_or_ups(request, "gate_proj", 0);
}

Tensor read_ups(const TensorRequest& request) {
  return read_gates_or_ups(request, "up_proj", 1);
}

Tensor read_downs(const TensorRequest& request) {
  if (!request.tensors.has(gate_up_name(request))) return read_each_expert(request, "down_proj");
  return request.tensors.get(request.module + ".down_proj", request.shape);
}

Tensor read_numbered_gates(const TensorRequest& request) {
  return read_gates_or_ups(request, "w1", 0);
}

Tensor read_numbered_ups(const TensorRequest& request) {
  return read_gates_or_ups(request, "w3", 1);
}

Tensor read_numbered_downs(const TensorRequest& request) {
  return request.tensors.has(gate_up_name(request)) ? read_downs(request)
                                                    : read_each_expert(request, "w2");
}

Tensor read_first_halves(const TensorRequest& request) {
  return read_halves(request, 0);
}

Tensor read_second_halves(const TensorRequest& request) {
  return read_halves(request, 1);
}

}  // namespace tacit
