#include "checkpoint/safetensors/file.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "checkpoint/gguf_writer.h"
#include "checkpoint/json_file.h"
#include "support/errors.h"
#include "support/files.h"

namespace tacit::test {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::FloatEq;
using ::testing::Pair;
using ::testing::Pointwise;

// A file of 16 bytes of data, with one tensor that `entry` describes.
std::string one_tensor(
    std::string_view name,
    std::string_view entry = R"("dtype": "F16", "shape": [2, 4], "data_offsets": [0, 16])") {
  return counted(fmt::format(R"({{"__metadata__": {{}}, "{}": {{{}}}}})", name, entry)) +
         std::string(16, '\0');
}

TEST(Safetensors, NamesDamage) {
  const std::pair<std::string, const char*> cases[] = {
      {"abc", "truncated"},
      {raw<uint64_t>(99) + "{}", "truncated"},
      {raw(UINT64_MAX), "not a safetensors file"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
      {counted("{\"a\""), "not valid JSON"},
      {counted("[]"), "not a JSON object"},
      {one_tensor("a", R"("dtype": "U8", "shape": [32], "data_offsets": [0, 32])"), "truncated"},
      {one_tensor("a", R"("dtype": "", "shape": [4], "data_offsets": [0, 16])"), "a has no type"},
      {one_tensor("a", R"("dtype": "F32", "shape": [8], "data_offsets": [0, 32])"), "truncated"},
      {one_tensor("a", R"("dtype": "F32", "shape": [2], "data_offsets": [0, 16])"), "needs 8"},
      {one_tensor("a", R"("dtype": "F32", "shape": [-4], "data_offsets": [0, 16])"), "impossible"},
      {one_tensor("a", R"("dtype": "F32", "shape": [4], "data_offsets": [16, 0])"),
       "a.data_offsets"},
      {one_tensor("a", R"("dtype": "F32", "data_offsets": [0, 16])"), "a.shape is missing"},
      {one_tensor("a", R"("dtype": "F32", "shape": [4], "data_offsets": [0, 16]},
                    "b": {"dtype": "F32", "shape": [], "data_offsets": [8, 12])"),
       "a and b overlap"},
  };
  for (const auto& [bytes, cause] : cases) {
    const TempDir folder;
    const fs::path file = folder.write("bad.safetensors", bytes);
    EXPECT_THAT([&] { read_safetensors_file(file); }, fails_with("bad.safetensors", cause));
  }
}

TEST(Safetensors, RefusesAnUnsupportedTypeOnlyWhenItIsUsed) {
  const TempDir folder;
  folder.write("model.safetensors",
               one_tensor("a", R"("dtype": "F8_E5M2", "shape": [16], "data_offsets": [0, 16])"));
  const TensorTable tensors = read_safetensors_folder(folder.path());
  EXPECT_THAT([&] { tensors.get("a", {16}); },
              fails_with("model.safetensors", "a has the unsupported type F8_E5M2"));
}

TEST(Safetensors, FollowsTheIndex) {
  const TempDir folder;
  const auto read = [&] { return read_safetensors_folder(folder.path()); };
  folder.write("1.safetensors", one_tensor("a"));
  folder.write("unlisted.safetensors", one_tensor("z"));
  EXPECT_TRUE(read().has("z"));

  const char* index = "model.safetensors.index.json";
  folder.write(index, R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})");
  EXPECT_THAT(read, fails_with("2.safetensors", "shard is missing"));
  folder.write("2.safetensors", one_tensor("c"));
  EXPECT_THAT(read, fails_with("2.safetensors", "tensor b is missing"));
  folder.write("2.safetensors", one_tensor("b"));
  EXPECT_EQ(read().get("b", {2, 4}).type, WeightType::kF16);
  EXPECT_FALSE(read().has("z"));

  folder.write(index, R"({"weight_map": {"a": "../1.safetensors"}})");
  EXPECT_THAT(read, fails_with(index, "outside the folder"));
}

// A copy of llama-tiny's folder.
class HfModel : public ::testing::Test {
 protected:
  HfModel() { fs::copy(original, folder.path()); }

  // Opens the model with a JSON merge patch applied to the original config.json.
  Checkpoint open(std::string_view patch = "{}", std::string_view overrides = {}) const {
    nlohmann::json config = read_json_file(original / "config.json");
    config.merge_patch(nlohmann::json::parse(patch));
    folder.write("config.json", "\xEF\xBB\xBF" + config.dump() + "\r\n");
    return Checkpoint::open(folder.path(), overrides);
  }

  const fs::path original = data_path("models/llama-tiny/hf");
  TempDir folder;
};

TEST_F(HfModel, AgreesWithItsGguf) {
  const Checkpoint hf = open();
  const Checkpoint gguf = Checkpoint::open(data_path("models/llama-tiny/model-bf16.gguf"));
  // LlamaRotaryEmbedding's inv_freq, from transformers 5.17.
  const std::vector<float> frequencies = {1,
                                          0.440366626,
                                          0.191126496,
                                          0.0290985927,
                                          0.00470075384,
                                          0.00207005511,
                                          0.000911583134,
                                          0.000401430763,
                                          0.000176776681,
                                          7.78465546e-05,
                                          3.42810235e-05,
                                          1.50962178e-05,
                                          6.64786967e-06,
                                          2.92749974e-06,
                                          1.28917316e-06,
                                          5.6770881e-07};
  EXPECT_EQ(hf.config().rope.frequencies, frequencies);
  EXPECT_EQ(hf.config().rope.style, RopeStyle::kHalves);
  for (const Checkpoint* model : {&hf, &gguf}) {
    const ModelConfig& config = model->config();
    EXPECT_THAT(config.rope, FieldsAre(::testing::_, Pointwise(FloatEq(), frequencies), 1));
    EXPECT_FLOAT_EQ(config.attention_scale, 0.17677669);
    EXPECT_EQ(config, (ModelConfig{.architecture = "llama",
                                   .layers = stack_layers(2, MixerKind::kGroupedAttention),
                                   .hidden = 96,
                                   .heads = 8,
                                   .dense_width = 128,
                                   .vocabulary = 640,
                                   .context_length = 4096,
                                   .norm_epsilon = 1e-5F,
                                   .attention_scale = config.attention_scale,
                                   .rope = config.rope,
                                   .grouped_attention =
                                       GroupedAttentionConfig{.kv_heads = 4, .head_dim = 32}}));
    EXPECT_THAT(model->generation_defaults().stop_tokens, ElementsAre(612, 619, 621));
  }
  EXPECT_EQ(hf.chat_format().template_source, gguf.chat_format().template_source);

  const std::pair<const char*, Shape> tensors[] = {{"output.weight", {640, 96}},
                                                   {"blk.1.attn_output.weight", {96, 256}},
                                                   {"blk.0.ffn_up.weight", {128, 96}}};
  for (const auto& [name, shape] : tensors) {
    EXPECT_TRUE(std::ranges::equal(hf.tensor(name, shape).data, gguf.tensor(name, shape).data));
  }
  EXPECT_THAT([&] { hf.tensor("blk.1.attn_v.weight", {96}); },
              fails_with("model.safetensors: tensor model.layers.1.self_attn.v_proj.weight",
                         "has shape [128, 96], expected [96]"));
}

TEST_F(HfModel, OpensFromAFileInItsFolder) {
  for (const char* name : {"model.safetensors", "config.json", "tokenizer.json"}) {
    EXPECT_EQ(Checkpoint::open(original / name).config().layers.size(), 2);
    EXPECT_EQ(read_vocabulary(original / name).tokens.at(619), "<|user|>");
  }
}

TEST_F(HfModel, ReadsBothSpellingsOfRope) {
  const std::pair<const char*, float> second_frequencies[] = {
      {R"({"rope_scaling": null, "rope_theta": 65536})", 0.5},
      {R"({"rope_scaling": null, "rope_theta": null})", 0.56234133},
      {R"({"rope_scaling": {"rope_type": null, "type": "linear"}, "rope_theta": 65536})", 0.0625},
      {R"({"rope_scaling": null, "rope_parameters": {"rope_theta": 65536}})", 0.5},
      {R"({"rope_scaling": null, "rope_theta": null,
           "rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 65536}})",
       0.25},
  };
  for (const auto& [patch, expected] : second_frequencies) {
    EXPECT_FLOAT_EQ(open(patch).config().rope.frequencies.at(1), expected) << patch;
  }
}

TEST_F(HfModel, AppliesEachFamilysRules) {
  const auto attention = [&](std::string_view patch) {
    return *open(patch).config().grouped_attention;
  };
  EXPECT_THAT(
      attention(R"({"attention_bias": true, "head_dim": null, "num_key_value_heads": null})"),
      FieldsAre(8, 12, true, true, false, false, std::nullopt));
  EXPECT_THAT(attention(R"({"model_type": "qwen2", "attention_bias": true, "sliding_window": 64})"),
              FieldsAre(4, 32, true, false, false, false, std::nullopt));
  EXPECT_THAT(attention(R"({"model_type": "qwen3", "head_dim": null, "use_sliding_window": true,
                            "sliding_window": 64, "max_window_layers": 2})"),
              FieldsAre(4, 128, false, false, true, false, std::nullopt));
}

TEST_F(HfModel, TakesTransformersDefaultsForAbsentKeys) {
  for (const auto& [family, context] :
       {std::pair{"llama", 2048}, {"qwen2", 32768}, {"qwen3", 32768}}) {
    const Checkpoint model = open(fmt::format(
        R"({{"model_type": "{}", "max_position_embeddings": null, "rms_norm_eps": null,
             "rope_theta": null, "rope_scaling": null}})",
        family));
    EXPECT_EQ(model.config().context_length, context);
    EXPECT_EQ(model.config().norm_epsilon, 1e-6F);
    EXPECT_FLOAT_EQ(model.config().rope.frequencies.at(8), 0.01F);
  }
}

TEST_F(HfModel, DropsAnAddedTokenThatHasNoEmbeddingUnlessItHasARole) {
  const char* pad = R"("added_tokens_decoder": {"640": {"content": "<pad>", "special": true}})";
  folder.write("tokenizer_config.json", fmt::format(R"({{{}, "pad_token": "<pad>"}})", pad));
  const Vocabulary vocabulary = open().vocabulary();
  EXPECT_EQ(vocabulary.size(), 640);
  EXPECT_NO_THROW(vocabulary.validate());
  folder.write("tokenizer_config.json", fmt::format(R"({{{}, "eos_token": "<pad>"}})", pad));
  EXPECT_THAT([&] { open(); }, fails_with("640 rows, too few for the 641 tokens"));
}

TEST_F(HfModel, TiesEmbeddingsOnlyWithoutAnOutputMatrix) {
  const char* tied = R"({"tie_word_embeddings": true})";
  EXPECT_FALSE(open(tied).config().tied_embeddings);
  folder.write("model.safetensors",
               one_tensor("model.embed_tokens.weight",
                          R"("dtype": "F16", "shape": [640, 96], "data_offsets": [0, 122880])") +
                   std::string(122880, '\0'));
  EXPECT_TRUE(open(tied).config().tied_embeddings);
  EXPECT_THAT([&] { open().tensor("output.weight", {640, 96}); },
              fails_with("lm_head.weight is missing"));
}

TEST_F(HfModel, RefusesAConfigWithFewerLayersThanItsWeights) {
  const char* one_layer = R"({"num_hidden_layers": 1})";
  EXPECT_THAT([&] { open(one_layer); },
              fails_with("have 2 layers, but the settings give 1", "--hf-overrides"));
  EXPECT_EQ(open(one_layer, R"({"num_hidden_layers": 2})").fingerprint(), open().fingerprint());
  EXPECT_NE(open("{}", one_layer).fingerprint(), open().fingerprint());
}

TEST_F(HfModel, OverridesRopeHoweverEitherSpellsIt) {
  const char* newer = R"({"rope_scaling": null, "rope_theta": null,
      "rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 65536}})";
  const std::pair<const char*, float> second_frequencies[] = {
      {R"({"rope_theta": 1})", 0.5},
      {R"({"rope_scaling": null})", 0.5},
      {R"({"rope_scaling": {"factor": 4}})", 0.125},
      {R"({"rope_parameters": {"rope_type": "default"}})", 0.5},
      {R"({"text_config": {"rope_scaling": {"type": "linear", "factor": 8}}})", 0.0625},
  };
  for (const auto& [overrides, expected] : second_frequencies) {
    EXPECT_FLOAT_EQ(open(newer, overrides).config().rope.frequencies.at(1), expected) << overrides;
  }
  EXPECT_THAT([&] { open(newer, R"({"rope_scaling": {"beta_fast": 1}})"); },
              fails_with("rope_scaling.beta_fast would have no effect"));
}

TEST_F(HfModel, EndsTurnsThoughItHasLostItsStopIds) {
  fs::remove(folder.path() / "generation_config.json");
  fs::remove(folder.path() / "tokenizer_config.json");
  EXPECT_THAT(open(R"({"eos_token_id": null})").generation_defaults().stop_tokens,
              ElementsAre(612));
}

TEST_F(HfModel, SaysWhatATemplateFileIsInstead) {
  const std::pair<const char*, const char*> cases[] = {
      {"", "empty"},
      {R"({"chat_template": "x"})", "this is JSON"},
      {"<!DOCTYPE html><html></html>", "HTML"},
      {"version https://git-lfs.github.com/spec/v1", "Git LFS"}};
  for (const auto& [contents, cause] : cases) {
    folder.write("chat_template.jinja", contents);
    const ChatFormat format = open().chat_format();
    EXPECT_EQ(format.template_source, std::nullopt);
    EXPECT_THAT(format.problem, ::testing::Optional(::testing::HasSubstr(cause)));
  }
}

TEST_F(HfModel, RefusesBadSettingsByName) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"model_type": "gemma3"})", "model_type is gemma3"},
      {R"({"model_type": ""})", "not a supported architecture"},
      {R"({"hidden_size": null})", "hidden_size is missing"},
      {R"({"hidden_size": "96"})", "hidden_size must be an integer"},
      {R"({"hidden_size": 1e30})", "hidden_size must be an integer"},
      {R"({"num_hidden_layers": -2})", "num_hidden_layers is -2"},
      {R"({"num_key_value_heads": 3})", "cannot share 3"},
      {R"({"hidden_act": "gelu"})", "hidden_act is gelu"},
      {R"({"mlp_bias": true})", "mlp_bias is true"},
      {R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor is 0.5"},
      {R"({"rope_scaling": {"rope_type": "longrope"}})", "rope_scaling.rope_type is longrope"},
      {R"({"rope_scaling": {"factor": 0}})", "rope_scaling.factor is 0"},
      {R"({"quantization_config": {"quant_method": "hqq"}})", "quantization_config asks for hqq"},
      {R"({"layer_types": ["full_attention", "sliding_attention"]})", "has sliding_attention"},
      {R"({"use_sliding_window": true, "sliding_window": 64, "max_window_layers": 1})",
       "use_sliding_window"},
      {R"({"eos_token_id": 640})", "eos_token_id names token 640"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { open(bad.first); }, fails_with("config.json", bad.second));
  }
}

TEST_F(HfModel, GathersGenerationDefaultsFromEveryFile) {
  folder.write("generation_config.json", R"({"eos_token_id": 621, "temperature": 0.5, "top_k": -1,
                                             "top_p": 0.75, "min_p": null, "repetition_penalty": 2})");
  EXPECT_THAT(open(R"({"eos_token_id": [619, 621]})").generation_defaults(),
              FieldsAre(0.5, 0, 0.75, std::nullopt, 2, ElementsAre(621, 619, 612)));
  folder.write("generation_config.json", R"({"temperature": -1})");
  EXPECT_THAT([&] { open(); }, fails_with("generation_config.json: temperature is -1"));
}

TEST_F(HfModel, FindsTheChatTemplateWhereverItIs) {
  const auto source = [&] { return open().chat_format().template_source; };
  fs::remove(folder.path() / "chat_template.jinja");
  EXPECT_EQ(source(), std::nullopt);
  folder.write("tokenizer_config.json", R"({"chat_template": "plain"})");
  EXPECT_EQ(source(), "plain");
  folder.write("tokenizer_config.json", R"({"bos_token": {"content": "<sop>"}, "pad_token": null,
      "chat_template": [{"name": "tool_use", "template": "other"},
                        {"name": "default", "template": "named"}]})");
  EXPECT_EQ(source(), "named");
  EXPECT_EQ(open().chat_format().tool_template_source, "other");
  folder.write("chat_template.json", R"({"chat_template": "json"})");
  EXPECT_EQ(source(), "json");
  folder.write("chat_template.jinja", "jinja");
  EXPECT_EQ(source(), "jinja");

  folder.write("special_tokens_map.json", R"({"bos_token": "[gMASK]", "eos_token": "<eop>"})");
  EXPECT_THAT(open().chat_format().special_tokens,
              ElementsAre(Pair("bos_token", "<sop>"), Pair("eos_token", "<eop>")));
}

}  // namespace
}  // namespace tacit::test
