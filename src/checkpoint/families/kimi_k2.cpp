// Kimi-K2, and the text of K2.5: DeepSeek-V3 in other sizes, which is what its GGUFs say.

#include <array>

#include "checkpoint/families/deepseek_v3.h"

namespace tacit::kimi_k2 {
namespace {

constexpr auto kTensorNames = std::to_array<ModuleName>({
    {.role = roles::kVision, .safetensors = {"vision_tower"}},
    {.role = roles::kVision, .safetensors = {"mm_projector"}},
});

ModelConfig read_json(const JsonObject& json) {
  return deepseek_v3::read_model(json, {});
}

}  // namespace

Family family() {
  return {.architecture = "deepseek2",
          .model_types = {"kimi_k2", "kimi_k25"},
          .read_json = read_json,
          .tensor_names = kTensorNames,
          .turn_enders = deepseek_v3::turn_enders()};
}

}  // namespace tacit::kimi_k2
