// Qwen3: Llama with an RMSNorm over each query and key head.

#include "checkpoint/families/qwen2.h"

namespace tacit::qwen3 {
namespace {

ModelConfig read_json(const JsonObject& json) {
  ModelConfig config = qwen2::read_dense(json, /*default_head_dim=*/128);
  config.grouped_attention->qk_norm = true;
  return config;
}

ModelConfig read_gguf(const GgufSettings& gguf) {
  ModelConfig config = qwen2::read_dense(gguf);
  config.grouped_attention->qk_norm = true;
  return config;
}

}  // namespace

Family family() {
  return {.architecture = "qwen3",
          .model_types = {"qwen3"},
          .read_json = read_json,
          .read_gguf = read_gguf,
          .turn_enders = qwen2::turn_enders()};
}

}  // namespace tacit::qwen3
