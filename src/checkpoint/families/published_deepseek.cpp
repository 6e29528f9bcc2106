// What early converters left out of the GGUFs of DeepSeek-V3's architecture, from the config.json
// of each published model.

#include <algorithm>
#include <array>

#include "checkpoint/families/deepseek_v3.h"

namespace tacit::deepseek_v3 {
namespace {

struct PublishedModel {
  std::string_view name;
  int64_t hidden, heads, experts;  // together, these tell the models apart
  bool sigmoid;
  int64_t groups, groups_used;
  float routed_scale;
  float yarn_slope;  // 0 without YaRN
};

constexpr auto kPublishedModels = std::to_array<PublishedModel>({
    {"DeepSeek-V3", 7168, 128, 256, true, 8, 4, 2.5F, 0.1F},
    {"Kimi-K2", 7168, 64, 384, true, 1, 1, 2.827F, 0.1F},
    {"GLM-4.7-Flash", 2048, 20, 64, true, 1, 1, 1.8F, 0},
    {"Moonlight", 2048, 16, 64, true, 1, 1, 2.446F, 0},
    {"DeepSeek-V2", 5120, 128, 160, false, 8, 3, 16, 0.0707F},
    {"DeepSeek-V2-Lite", 2048, 16, 64, false, 1, 1, 1, 0.0707F},
});

constexpr std::string_view kBetaFast = "rope.scaling.yarn_beta_fast";
constexpr std::string_view kBetaSlow = "rope.scaling.yarn_beta_slow";
constexpr std::string_view kYarnSlope = "rope.scaling.yarn_log_multiplier";

void settle_yarn(const PublishedModel& model, GgufSettings& gguf) {
  const std::string reason = fmt::format("as in {}, whose sizes it has", model.name);
  gguf.settle(kYarnSlope, model.yarn_slope, reason);
  gguf.settle(kBetaSlow, 1, reason);
  // Kimi's models with a factor of 64 are alike in every size, and K2.5 has 32 where K2 has 1.
  if (model.name != "Kimi-K2") {
    gguf.settle(kBetaFast, 32, reason);
  } else if (gguf.find<float>("rope.scaling.factor") == 32) {
    gguf.settle(kBetaFast, 1, reason);
  }
}

}  // namespace

GgufSettings with_published_settings(GgufSettings gguf, ExpertsConfig::Gating gating) {
  const bool yarn = gguf.find<std::string>("rope.scaling.type") == "yarn";
  const auto* model = std::ranges::find_if(kPublishedModels, [&](const PublishedModel& published) {
    return gguf.find<int64_t>("embedding_length") == published.hidden &&
           gguf.find<int64_t>("attention.head_count") == published.heads &&
           gguf.find<int64_t>("expert_count") == published.experts &&
           published.sigmoid == (gating == ExpertsConfig::Gating::kSigmoid);
  });
  if (model != kPublishedModels.end()) {
    const std::string reason = fmt::format("as in {}, whose sizes it has", model->name);
    gguf.settle("expert_group_count", model->groups, reason);
    if (gguf.find<int64_t>("expert_group_count") == model->groups) {
      gguf.settle("expert_group_used_count", model->groups_used, reason);
    }
    gguf.settle("expert_weights_scale", model->routed_scale, reason);
    if (model->sigmoid) gguf.settle("expert_weights_norm", 1, reason);
    if (yarn && model->yarn_slope != 0) settle_yarn(*model, gguf);
  }
  gguf.get<int64_t>("expert_group_count");
  if (yarn) {
    for (const std::string_view key : {kBetaFast, kBetaSlow, kYarnSlope}) gguf.get<float>(key);
  }
  return gguf;
}

}  // namespace tacit::deepseek_v3
