// What is particular to a family, on the tiny models that transformers and llama.cpp's converter
// wrote.

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include <set>
#include <string>

#include "base/files.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/families/family.h"
#include "support/errors.h"
#include "support/files.h"

namespace tacit::test {
namespace {

Checkpoint open_tiny(std::string_view model, std::string_view file) {
  return Checkpoint::open(data_path("models") / model / file);
}

// The config.json of a tiny model, with a JSON merge patch applied.
std::filesystem::path write_patched(const TempDir& folder, std::string_view model,
                                    std::string_view patch) {
  auto config =
      nlohmann::json::parse(read_text_file(data_path("models") / model / "hf/config.json"));
  config.merge_patch(nlohmann::json::parse(patch));
  return folder.write("config.json", config.dump());
}

ModelConfig read_patched(std::string_view model, std::string_view patch) {
  return read_json_config(JsonObject::read(write_patched(TempDir(), model, patch)));
}

TEST(Families, ReadTheSameSettingsFromBothFormats) {
  for (const char* model : {"glm45", "glm45-air"}) {
    EXPECT_EQ(open_tiny(model, "hf").config(), open_tiny(model, "model-bf16.gguf").config());
  }
  ModelConfig granite = open_tiny("granite", "hf").config();
  granite.rope.style = RopeStyle::kPairs;
  EXPECT_EQ(granite, open_tiny("granite", "model-bf16.gguf").config());
}

TEST(Families, Glm45RotatesHalfOfAHeadUnlessItSaysOtherwise) {
  const auto rotated = [](std::string_view patch) {
    return 2 * read_patched("glm45", patch).rope.frequencies.size();
  };
  EXPECT_EQ(rotated(R"({"rope_parameters": null})"), 16);
  EXPECT_EQ(rotated(R"({"rope_parameters": null, "partial_rotary_factor": 0.25})"), 8);
  EXPECT_EQ(rotated(R"({"rope_parameters": {"partial_rotary_factor": 1}})"), 32);
}

TEST(Families, LlamaIgnoresKeysThatAConversionLeftBehind) {
  EXPECT_EQ(read_patched("llama-tiny",
                         R"({"use_sliding_window": true, "sliding_window": 8, "text_config": {}})"),
            read_patched("llama-tiny", "{}"));
}

TEST(Families, RefuseBadSettingsByName) {
  const struct {
    const char* model;
    const char* patch;
    const char* cause;
  } cases[] = {
      {"glm45", R"({"rope_parameters": {"partial_rotary_factor": 1e30}})", "at most 1"},
      {"glm45", R"({"rope_parameters": {"partial_rotary_factor": 0.1}})", "even number"},
      {"glm45", R"({"rope_parameters": {"partial_rotary_factor": 0.01}})", "not 0"},
      {"glm45", R"({"head_dim": 33})", "even number"},
      {"granite", R"({"rope_parameters": {"partial_rotary_factor": 0.5}})", "factor is 0.5"},
      {"granite", R"({"logits_scaling": 0})", "logits_scaling is 0"},
      {"granite", R"({"logits_scaling": 1e30, "embedding_multiplier": 1e30})", "no usable factor"},
      {"granite", R"({"num_local_experts": null})", "num_local_experts is missing"},
      {"granite", R"({"model_type": "granitemoehybrid"})", "glm4_moe, glm4_moe_lite"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { read_patched(bad.model, bad.patch); }, fails_with("config.json", bad.cause));
  }
}

TEST(Families, EverySettingThatChangesAnAnswerChangesTheFingerprint) {
  const std::pair<const char*, const char*> cases[] = {
      {"granite", "{}"},
      {"granite", R"({"embedding_multiplier": 2})"},
      {"granite", R"({"attention_multiplier": 2})"},
      {"granite", R"({"residual_multiplier": 2})"},
      {"granite", R"({"logits_scaling": 2})"},
      {"qwen3moe-mixed", "{}"},
      {"qwen3moe-mixed", R"({"decoder_sparse_step": 1, "mlp_only_layers": [0]})"},
  };
  std::set<std::string> fingerprints;
  for (const auto& [model, patch] : cases) {
    const TempDir folder;
    std::filesystem::copy(data_path("models") / model / "hf", folder.path());
    fingerprints.insert(Checkpoint::open(write_patched(folder, model, patch)).fingerprint());
  }
  EXPECT_EQ(fingerprints.size(), std::size(cases));
}

TEST(Families, RefuseSettingsThatLeaveWeightsOut) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"use_qk_norm": false})", "q_norm.weight would be left out"},
      {R"({"attention_bias": false})", "q_proj.bias would be left out"},
      {R"({"n_shared_experts": 0})", "shared_experts.down_proj.weight would be left out"},
      {R"({"num_hidden_layers": 3})", "have 2 layers, but the settings give 3"}};
  const TempDir folder;
  std::filesystem::copy(data_path("models/glm45/hf"), folder.path());
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { Checkpoint::open(write_patched(folder, "glm45", bad.first)); },
                fails_with(bad.second));
  }
}

TEST(Families, OverrideTheLanguageModelOfALargerOne) {
  const Checkpoint kimi =
      Checkpoint::open(data_path("models/kimi-int4/hf"), R"({"routed_scaling_factor": 7})");
  EXPECT_EQ(kimi.config().experts->scale, 7);
}

TEST(Families, GiveEveryStoredTensorARole) {
  const Checkpoint granite = open_tiny("granite", "hf");
  EXPECT_EQ(granite.role_of("model.layers.1.block_sparse_moe.router.layer.weight"), "router");
  EXPECT_EQ(granite.role_of("model.layers.0.block_sparse_moe.input_linear.weight"),
            "routed experts");
  EXPECT_EQ(granite.role_of("model.layers."), "other");
  const Checkpoint kimi = open_tiny("kimi-int4", "hf");
  EXPECT_EQ(kimi.role_of("vision_tower.encoder.norm.weight"), "vision");
  EXPECT_EQ(kimi.role_of("language_model.model.layers.0.mlp.gate_proj.weight_scale"),
            "dense feed-forward");
  EXPECT_EQ(kimi.role_of("language_model.model.layers.2.enorm.weight"), "multi-token prediction");

  for (const char* model : {"granite", "glm45"}) {
    for (const char* file : {"hf", "model-bf16.gguf"}) {
      Checkpoint checkpoint = open_tiny(model, file);
      for (const auto& [name, tensor] : checkpoint.stored_tensors()) {
        EXPECT_NE(checkpoint.role_of(name), "other") << name;
      }
    }
  }
}

}  // namespace
}  // namespace tacit::test
