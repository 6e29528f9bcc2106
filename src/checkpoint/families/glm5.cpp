// GLM-5, 5.1 and 5.2: DeepSeek-V3.2 with the indexer's rope in pairs. In 5.2, most layers reuse an
// earlier layer's selection.

#include <algorithm>
#include <array>

#include "checkpoint/families/deepseek_v32.h"

namespace tacit::glm5 {
namespace {

bool has_indexer_tensors(const TensorTable& tensors, int64_t layer) {
  return std::ranges::any_of(std::array{"attn_q_b", "attn_k", "k_norm", "proj"}, [&](auto part) {
    return tensors.has(fmt::format("blk.{}.indexer.{}.weight", layer, part));
  });
}

// For a GGUF that does not list them.
std::vector<bool> infer_selecting_layers(const TensorTable& tensors, const ModelConfig& config) {
  constexpr int64_t kGlm52Context = 1 << 20;
  // Some GLM-5.2 files leave out the tensors that a sharing layer does not use.
  std::vector<bool> selects(config.layers.size());
  for (int64_t layer = 0; layer < std::ssize(selects); ++layer) {
    selects[layer] = has_indexer_tensors(tensors, layer);
  }
  // Others repeat them in every layer, and differ from GLM-5 only in their context length.
  if (config.context_length >= kGlm52Context && std::ranges::count(selects, false) == 0) {
    for (int64_t layer = 0; layer < std::ssize(selects); ++layer) {
      selects[layer] = layer < 3 || layer % 4 == 2;
    }
  }
  return selects;
}

ModelConfig read_json(const JsonObject& json) {
  return deepseek_v32::read_model(json, {.norm_epsilon = 1e-5F, .groups = 1}, RopeStyle::kPairs);
}

ModelConfig read_gguf(const GgufSettings& gguf) {
  ModelConfig config = deepseek_v32::read_model(gguf, RopeStyle::kPairs);
  if (!gguf.find<std::vector<bool>>(deepseek_v32::kIndexerTypes)) {
    config.latent_attention->indexer->layer_selects =
        infer_selecting_layers(gguf.tensors(), config);
  }
  return config;
}

}  // namespace

Family family() {
  return {.architecture = "glm-dsa",
          .model_types = {"glm_moe_dsa"},
          .read_json = read_json,
          .read_gguf = read_gguf,
          .turn_enders = {"<|endoftext|>", "<|user|>", "<|observation|>"}};
}

}  // namespace tacit::glm5
