// The config.json of the families with experts, and the quantisation that any family may state.

#include <gmock/gmock.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <string>

#include "checkpoint/families/family.h"
#include "checkpoint/json_file.h"
#include "checkpoint/safetensors/quantisation.h"
#include "support/errors.h"
#include "support/files.h"

namespace tacit::test {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using Gating = ExpertsConfig::Gating;

// DeepSeek-V3's settings, with fewer layers.
constexpr const char* kDeepSeek = R"({
  "model_type": "deepseek_v3", "num_hidden_layers": 8, "hidden_size": 7168, "vocab_size": 129280,
  "intermediate_size": 18432, "max_position_embeddings": 163840, "num_attention_heads": 128,
  "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
  "v_head_dim": 128, "index_n_heads": 64, "index_head_dim": 128, "index_topk": 2048,
  "first_k_dense_replace": 3, "moe_intermediate_size": 2048, "n_routed_experts": 256,
  "n_shared_experts": 1, "num_experts_per_tok": 8, "n_group": 8, "topk_group": 4,
  "routed_scaling_factor": 2.5, "rope_theta": 10000,
  "rope_scaling": {"type": "yarn", "factor": 40, "original_max_position_embeddings": 4096,
                   "mscale": 1.0, "mscale_all_dim": 1.0}
})";

class JsonConfig : public ::testing::Test {
 protected:
  // kDeepSeek with a JSON merge patch applied, as Notepad would save it.
  JsonObject file(std::string_view patch) const {
    nlohmann::json config = nlohmann::json::parse(kDeepSeek);
    config.merge_patch(nlohmann::json::parse(patch));
    std::string text = "\xEF\xBB\xBF";
    for (const char byte : config.dump(2)) text += byte == '\n' ? "\r\n" : std::string(1, byte);
    return JsonObject::read(folder.write("config.json", text));
  }

  ModelConfig read(std::string_view patch = "{}") const { return read_json_config(file(patch)); }

  IndexerConfig indexer(std::string_view members) const {
    const ModelConfig config = read(fmt::format("{{{}}}", members));
    return *config.latent_attention->indexer;
  }

  TempDir folder;
};

TEST_F(JsonConfig, ReadsDeepSeekWithYarnInEitherSpelling) {
  const ModelConfig config = read();
  EXPECT_THAT(*config.latent_attention, FieldsAre(1536, 512, 128, 64, 128, std::nullopt));
  EXPECT_THAT(*config.experts,
              FieldsAre(256, 8, 2048, 2048, 8, 4, true, 2.5, Gating::kSigmoid, true, false, 0));
  EXPECT_EQ(config.layers, stack_layers(8, MixerKind::kLatentAttention, 3));
  EXPECT_FALSE(config.tied_embeddings);
  EXPECT_NEAR(config.attention_scale * std::sqrt(192.0F), 1.8739, 1e-4);
  EXPECT_EQ(config.rope.magnitude, 1);
  // The blend runs from couple 10 to couple 23.
  EXPECT_FLOAT_EQ(config.rope.frequencies[10], std::pow(10000.0F, -10 / 32.0F));
  EXPECT_FLOAT_EQ(config.rope.frequencies[16], 0.01F * (7 + 6 / 40.0F) / 13);
  EXPECT_FLOAT_EQ(config.rope.frequencies[24], 0.001F / 40);

  EXPECT_EQ(read(R"({"rope_theta": null, "rope_scaling": null, "rope_parameters": {
                       "rope_type": "yarn", "rope_theta": 1e4, "mscale": 1, "mscale_all_dim": 1,
                       "original_max_position_embeddings": 4096.0}})"),
            config);
  EXPECT_EQ(read(R"({"model_type": "kimi_k2"})"), config);
}

TEST_F(JsonConfig, FindsTheLayersThatShareAnIndexerInEverySpelling) {
  const std::string glm = R"("model_type": "glm_moe_dsa")";
  for (const char* spelling :
       {R"("index_topk_freq": 4, "index_skip_topk_offset": 3)",
        R"("index_topk_pattern": "FFFSSSFS", "index_topk_freq": 2)",
        R"("index_topk_pattern": "FFFFFFFF", "indexer_types": ["full", "full",
                                  "full", "shared", "shared", "shared", "full", "shared", "full"])"}) {
    EXPECT_THAT(indexer(glm + ", " + spelling).layer_selects,
                ElementsAre(true, true, true, false, false, false, true, false));
  }
  EXPECT_THAT(indexer(glm), FieldsAre(64, 128, 2048, RopeStyle::kPairs, std::vector(8, true), 1));
  EXPECT_EQ(indexer(R"("model_type": "deepseek_v32")").rope_style, RopeStyle::kHalves);
  EXPECT_EQ(indexer(glm + R"(, "indexer_rope_interleave": false)").rope_style, RopeStyle::kHalves);
}

TEST_F(JsonConfig, TakesDenseLayersAnywhere) {
  const auto pattern = [&](std::string_view patch) {
    std::string kinds;
    for (const LayerConfig& layer : read(patch).layers) {
      kinds += layer.feed_forward == FeedForwardKind::kDense ? 'D' : 'E';
    }
    return kinds;
  };
  EXPECT_EQ(pattern(R"({"num_hidden_layers": 2, "mlp_layer_types": ["sparse", "dense"]})"), "ED");
  EXPECT_EQ(pattern(R"({"model_type": "qwen3_moe", "num_experts": 8, "mlp_only_layers": [1]})"),
            "EDEEEEEE");
  EXPECT_EQ(pattern(R"({"model_type": "qwen3_moe", "num_experts": 8,
                        "decoder_sparse_step": 2, "mlp_only_layers": [3]})"),
            "DEDDDEDE");
}

TEST_F(JsonConfig, ReadsTheQuantisation) {
  const auto read_scheme = [&](std::string_view scheme) {
    return read_quantisation(file(fmt::format(R"({{"quantization_config": {}}})", scheme)));
  };
  EXPECT_THAT(read_scheme(R"({"quant_method": "fp8", "weight_block_size": [64, 128]})").fp8_tile,
              ElementsAre(64, 128));
  EXPECT_THAT(read_scheme(R"({"quant_method": "compressed-tensors", "format": "mixed-precision",
                              "transform_config": {}, "sparsity_config": {}, "config_groups": {
      "a": {"format": "pack-quantized", "weights": {"num_bits": 4, "group_size": 128}},
      "b": {"format": "nvfp4-pack-quantized", "weights": {"num_bits": 4, "group_size": 16}}}})")
                  .integer_groups,
              ElementsAre(128));
  EXPECT_THAT(read_scheme(R"({"quant_method": "compressed-tensors", "format": "float-quantized",
      "config_groups": {"a": {"weights": {"strategy": "block", "block_structure": [64, 128]}}}})")
                  .fp8_tile,
              ElementsAre(64, 128));
  EXPECT_TRUE(read_scheme(R"({"quant_algo": "NVFP4"})").nvfp4);
  for (const char* scheme : {R"({"quant_method": "fp8"})", R"({"quant_algo": "FP8"})",
                             R"({"quant_method": "compressed-tensors", "format": "float-quantized",
                                 "config_groups": {"a": {"weights": {"strategy": "channel"}}}})"}) {
    EXPECT_TRUE(read_scheme(scheme).fp8) << scheme;
  }
  const Quantisation mixed = read_scheme(R"({"quant_algo": "MIXED_PRECISION", "quantized_layers": {
      "a": {"quant_algo": "FP8"}, "b": {"quant_algo": "NVFP4", "group_size": 16}}})");
  EXPECT_TRUE(mixed.fp8 && mixed.nvfp4);

  folder.write("hf_quant_config.json", R"({"quantization": {"quant_algo": "W4A8_AWQ"}})");
  EXPECT_THAT([&] { read(); }, fails_with("hf_quant_config.json", "asks for W4A8_AWQ weights"));
}

TEST_F(JsonConfig, RefusesOtherQuantisationsByName) {
  const auto compressed = [](std::string_view format, std::string_view weights) {
    return fmt::format(R"("quant_method": "compressed-tensors", "format": "{}",
                          "config_groups": {{"a": {{"weights": {{{}}}}}}})",
                       format, weights);
  };
  const std::pair<std::string, const char*> cases[] = {
      {R"("quant_method": "bitsandbytes")", "asks for bitsandbytes"},
      {R"("quant_method": "gptq", "bits": 3, "group_size": 128)", "asks for INT3"},
      {R"("quant_method": "gptq", "desc_act": true)", "asks for reordered GPTQ"},
      {R"("quant_method": "gptq", "checkpoint_format": "marlin")", "asks for gptq (marlin)"},
      {R"("quant_method": "awq", "version": "GEMV")", "asks for awq (gemv)"},
      {R"("quant_method": "auto-round", "data_type": "mx_fp")", "asks for auto-round (mx_fp)"},
      {R"("bits": 4)", "asks for unnamed quantised"},
      {R"("quant_algo": "MIXED_PRECISION", "quantized_layers": {"a": {"quant_algo": "MXFP6"}})",
       "quantized_layers.a.quant_algo asks for MXFP6"},
      {R"("quant_method": "fp8", "fmt": "e5m2")", "fmt is e5m2"},
      {R"("quant_method": "fp8", "weight_block_size": [0, 128])", "weight_block_size must be"},
      {R"("quant_method": "modelopt", "quant_algo": "NVFP4_AWQ")", "asks for NVFP4_AWQ"},
      {compressed("float-quantized", R"("strategy": "group")"), "asks for group-scaled FP8"},
      {compressed("pack-quantized", R"("num_bits": 2, "group_size": 32)"), "asks for INT2"},
      {compressed("pack-quantized", R"("num_bits": 8, "group_size": 32, "symmetric": false)"),
       "asymmetric INT8"},
      {compressed("pack-quantized", R"("num_bits": 4, "actorder": "group")"), "reordered INT4"},
      {R"("quant_method": "compressed-tensors", "transform_config": {"config_groups": {}})",
       "asks for rotated"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { read(fmt::format(R"({{"quantization_config": {{{}}}}})", bad.first)); },
                fails_with("config.json", bad.second));
  }
}

TEST_F(JsonConfig, RefusesBadSettingsByName) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"n_group": null})", "n_group is missing"},
      {R"({"routed_scaling_factor": null})", "routed_scaling_factor is missing"},
      {R"({"scoring_func": "softmax"})", "scoring_func is softmax"},
      {R"({"topk_method": "greedy"})", "topk_method is greedy"},
      {R"({"moe_layer_freq": 2})", "moe_layer_freq is 2"},
      {R"({"attention_bias": true})", "attention_bias is true"},
      {R"({"num_hidden_layers": 2, "mlp_layer_types": ["sparse", "none"]})", "neither dense nor"},
      {R"({"model_type": "kimi_k25", "text_config": {"model_type": "llama"}})", "does not match"},
      {R"({"rope_scaling": {"mscale_all_dim": 1e38}})", "no usable"},
      {R"({"model_type": "deepseek_v32", "q_lora_rank": null})", "needs a q_lora_rank"},
      {R"({"model_type": "glm_moe_dsa", "index_topk_pattern": "FS"})", "2 entries for 8 layers"},
      {R"({"model_type": "glm_moe_dsa", "index_topk_pattern": "FFFFFFFx"})", "neither F nor S"},
      {R"({"model_type": "qwen3_moe", "decoder_sparse_step": 0})", "decoder_sparse_step is 0"},
      {R"({"model_type": "qwen3_moe", "use_sliding_window": true, "sliding_window": 64})",
       "sliding windows"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { read(bad.first); }, fails_with("config.json", bad.second));
  }
}

}  // namespace
}  // namespace tacit::test
