// GLM-5, 5.1 and 5.2: DeepSeek-V3.2 with the indexer's rope in pairs. In 5.2, most layers reuse an
// earlier layer's selection.

#include <algorithm>
#include <array>
#include <string>

#include "base/log.h"
#include "checkpoint/families/deepseek_v32.h"

namespace tacit::glm5 {
namespace {

bool has_indexer_tensors(const TensorTable& tensors, int64_t layer) {
  return std::ranges::any_of(std::array{"attn_q_b", "attn_k", "k_norm", "proj"}, [&](auto part) {
    return tensors.has(fmt::format("blk.{}.indexer.{}.weight", layer, part));
  });
}

// Quantisers leave these tensors as they are, so a copy keeps its bytes. Zeros are no evidence.
bool repeats_earlier_indexer(const TensorTable& tensors, int64_t layer) {
  return std::ranges::all_of(std::array{"k_norm.weight", "proj.weight"}, [&](auto part) {
    const std::string own = fmt::format("blk.{}.indexer.{}", layer, part);
    const std::string earlier = fmt::format("blk.{}.indexer.{}", layer - 1, part);
    if (!tensors.has(own) || !tensors.has(earlier)) return false;
    const std::span bytes = tensors.get(own).data;
    return std::ranges::equal(bytes, tensors.get(earlier).data) &&
           std::ranges::any_of(bytes, [](std::byte byte) { return byte != std::byte{0}; });
  });
}

// For a GGUF that does not list them. Some leave out the tensors of a sharing layer, and others
// fill it with a copy of those that it shares.
std::vector<bool> infer_selecting_layers(const GgufSettings& gguf, const ModelConfig& config) {
  constexpr float kGlm52Theta = 8e6F;  // GLM-5 and 5.1, which share none, have 1e6
  const TensorTable& tensors = gguf.tensors();
  const int64_t layers = std::ssize(config.layers);
  std::vector<bool> selects(layers);
  for (int64_t layer = 0; layer < layers; ++layer) {
    selects[layer] =
        has_indexer_tensors(tensors, layer) && !repeats_earlier_indexer(tensors, layer);
  }
  std::string_view reason = "as the tensors show";
  if (std::ranges::count(selects, false) == 0) {
    if (gguf.get<float>("rope.freq_base") != kGlm52Theta) return selects;
    if (layers != 78 || config.hidden != 6144) gguf.reject_missing(deepseek_v32::kIndexerTypes);
    for (int64_t layer = 0; layer < layers; ++layer) selects[layer] = layer < 3 || layer % 4 == 2;
    reason = "as in GLM-5.2, whose sizes it has";
  }
  log::info("{}: {} is missing; {} of {} layers share an indexer, {}", gguf.path().string(),
            deepseek_v32::kIndexerTypes, std::ranges::count(selects, false), layers, reason);
  return selects;
}

ModelConfig read_json(const JsonObject& json) {
  return deepseek_v32::read_model(json, {.norm_epsilon = 1e-5F, .groups = 1}, RopeStyle::kPairs);
}

ModelConfig read_gguf(const GgufSettings& gguf) {
  ModelConfig config = deepseek_v32::read_model(gguf, RopeStyle::kPairs);
  if (!deepseek_v32::states_selecting_layers(gguf)) {
    config.latent_attention->indexer->layer_selects = infer_selecting_layers(gguf, config);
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
