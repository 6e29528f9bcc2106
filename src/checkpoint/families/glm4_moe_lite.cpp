// GLM-4.7-Flash: DeepSeek-V3 in other sizes, which is what its GGUFs say.

#include "checkpoint/families/deepseek_v3.h"

namespace tacit::glm4_moe_lite {
namespace {

ModelConfig read_json(const JsonObject& json) {
  return deepseek_v3::read_model(json, {.norm_epsilon = 1e-5F, .groups = 1});
}

}  // namespace

Family family() {
  return {.architecture = "deepseek2",
          .model_types = {"glm4_moe_lite"},
          .read_json = read_json,
          .turn_enders = deepseek_v3::turn_enders()};
}

}  // namespace tacit::glm4_moe_lite
