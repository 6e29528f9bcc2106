#include "checkpoint/assembly/model_tensors.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>
#include <variant>
#include <vector>

#include "checkpoint/assembly/quantised_matrix.h"
#include "checkpoint/assembly/stacks.h"

namespace tacit {
namespace {

// GGUF's name for a module, then transformers'.
constexpr auto kModules = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"token_embd", "model.embed_tokens"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
    {"attn_norm", "input_layernorm"},
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"attn_q_a", "self_attn.q_a_proj"},
    {"attn_q_a_norm", "self_attn.q_a_layernorm"},
    {"attn_q_b", "self_attn.q_b_proj"},
    {"attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa"},
    {"attn_kv_a_norm", "self_attn.kv_a_layernorm"},
    {"attn_k_b", "self_attn.kv_b_proj"},
    {"attn_v_b", "self_attn.kv_b_proj"},
    {"attn_output", "self_attn.o_proj"},
    {"indexer.attn_q_b", "self_attn.indexer.wq_b"},
    {"indexer.attn_k", "self_attn.indexer.wk"},
    {"indexer.k_norm", "self_attn.indexer.k_norm"},
    {"indexer.proj", "self_attn.indexer.weights_proj"},
    {"ffn_norm", "post_attention_layernorm"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
    {"ffn_gate_inp", "mlp.gate"},
    {"ffn_gate_exps", "gate_proj"},  // of each of mlp.experts
    {"ffn_up_exps", "up_proj"},
    {"ffn_down_exps", "down_proj"},
    {"ffn_gate_shexp", "mlp.shared_experts.gate_proj"},
    {"ffn_up_shexp", "mlp.shared_experts.up_proj"},
    {"ffn_down_shexp", "mlp.shared_experts.down_proj"},
    {"nextn.eh_proj", "eh_proj"},
    {"nextn.enorm", "enorm"},
    {"nextn.hnorm", "hnorm"},
    {"nextn.shared_head_norm", "shared_head.norm"},
});

// "blk.3.indexer.k_norm.bias" is the role "bias" of the module "indexer.k_norm" in layer "3".
struct GgufName {
  explicit GgufName(std::string_view name) {
    constexpr std::string_view kLayers = "blk.";
    if (name.starts_with(kLayers)) {
      layer = name.substr(kLayers.size(), name.find('.', kLayers.size()) - kLayers.size());
      name.remove_prefix(std::min(name.size(), kLayers.size() + layer.size() + 1));
    }
    module = name.substr(0, name.rfind('.'));
    role = name.substr(name.rfind('.') + 1);
  }

  bool is_half_of_kv_b() const { return module == "attn_k_b" || module == "attn_v_b"; }
  bool is_gate_or_up_experts() const {
    return module == "ffn_gate_exps" || module == "ffn_up_exps";
  }

  std::string_view layer;
  std::string_view module;
  std::string_view role;
};

std::string_view transformers_module(std::string_view gguf_module) {
  for (const auto& [gguf, transformers] : kModules) {
    if (gguf == gguf_module) return transformers;
  }
  return gguf_module;
}

Shape kv_b_shape(const ModelConfig& config) {
  const auto& attention = std::get<LatentAttentionConfig>(config.attention);
  return {config.heads * (attention.nope_dim + attention.value_dim), attention.kv_rank};
}

// Each head of kv_b has the rows that make its keys, then those that make its values. Absorbed
// attention multiplies its queries by the transpose of the first.
Tensor half_of_kv_b(const Tensor& kv_b, const ModelConfig& config, const GgufName& name) {
  const auto& attention = std::get<LatentAttentionConfig>(config.attention);
  if (name.module == "attn_v_b") {
    return slice_matrices(kv_b, config.heads, attention.nope_dim, attention.value_dim);
  }
  return transpose_matrices(slice_matrices(kv_b, config.heads, 0, attention.nope_dim));
}

Shape gate_up_shape(const Shape& half) {
  return {half[0], 2 * half[1], half[2]};
}

// Each expert has its gate's rows, then its up's.
Tensor half_of_gate_up(const Tensor& gate_up, const GgufName& name) {
  const int64_t rows = gate_up.shape[1] / 2;
  return slice_matrices(gate_up, gate_up.shape[0], name.module == "ffn_gate_exps" ? 0 : rows, rows);
}

// `module` is a name without ".weight". A factor for each matrix may lie beside it, as for NVFP4.
Tensor gguf_matrices(const TensorTable& tensors, const std::string& module, const Shape& shape) {
  Tensor tensor = tensors.get(module + ".weight", shape);
  if (tensors.has(module + ".scale")) {
    tensor.scales = read_factors(tensors, module + ".scale", shape.size() == 3 ? shape[0] : 1);
  }
  return tensor;
}

// `experts` ends in "mlp.experts.".
Tensor safetensors_experts(const TensorTable& tensors, const Quantisation& quantisation,
                           const std::string& experts, const GgufName& name, const Shape& shape) {
  const std::string_view projection = transformers_module(name.module);
  // transformers can also save them as it holds them in memory.
  if (const std::string gate_up = experts + "gate_up_proj"; tensors.has(gate_up)) {
    if (!name.is_gate_or_up_experts()) return tensors.get(experts + "down_proj", shape);
    return half_of_gate_up(tensors.get(gate_up, gate_up_shape(shape)), name);
  }
  std::vector<Tensor> matrices;
  for (int64_t expert = 0; expert < shape[0]; ++expert) {
    const std::string module = fmt::format("{}{}.{}", experts, expert, projection);
    matrices.push_back(
        read_module_matrix(tensors, quantisation, module, {shape[1], shape[2]}, shape[0]));
  }
  return stack_matrices(fmt::format("{}*.{}.weight", experts, projection), std::move(matrices));
}

}  // namespace

Tensor assemble_from_gguf(const TensorTable& tensors, const ModelConfig& config,
                          std::string_view name, const Shape& shape) {
  const GgufName split(name);
  if (split.role != "weight" || shape.size() < 2) return tensors.get(name, shape);
  const std::string layer = split.layer.empty() ? "" : fmt::format("blk.{}.", split.layer);
  const std::string module = layer + std::string(split.module);

  if (!tensors.has(name) && split.is_half_of_kv_b() && tensors.has(layer + "attn_kv_b.weight")) {
    return half_of_kv_b(gguf_matrices(tensors, layer + "attn_kv_b", kv_b_shape(config)), config,
                        split);
  }
  if (!tensors.has(name) && split.is_gate_or_up_experts() &&
      tensors.has(layer + "ffn_gate_up_exps.weight")) {
    return half_of_gate_up(gguf_matrices(tensors, layer + "ffn_gate_up_exps", gate_up_shape(shape)),
                           split);
  }
  // ik_llama.cpp's converter writes all the heads as one matrix.
  if (split.is_half_of_kv_b() && tensors.get(name).shape.size() == 2) {
    return slice_matrices(gguf_matrices(tensors, module, {shape[0] * shape[1], shape[2]}), shape[0],
                          0, shape[1]);
  }
  return gguf_matrices(tensors, module, shape);
}

Tensor assemble_from_safetensors(const TensorTable& tensors, const SafetensorsLayout& layout,
                                 const ModelConfig& config, std::string_view name,
                                 const Shape& shape) {
  const GgufName split(name);
  const std::string layer =
      layout.prefix + (split.layer.empty() ? "" : fmt::format("model.layers.{}.", split.layer));
  if (split.module == "exp_probs_b") {
    return tensors.get(layer + "mlp.gate.e_score_correction_bias", shape);
  }
  if (split.module.ends_with("_exps")) {
    return safetensors_experts(tensors, layout.quantisation, layer + "mlp.experts.", split, shape);
  }
  const std::string module = layer + std::string(transformers_module(split.module));
  if (split.is_half_of_kv_b()) {
    return half_of_kv_b(
        read_module_matrix(tensors, layout.quantisation, module, kv_b_shape(config)), config,
        split);
  }
  if (shape.size() == 2) return read_module_matrix(tensors, layout.quantisation, module, shape);
  return tensors.get(fmt::format("{}.{}", module, split.role), shape);
}

}  // namespace tacit
