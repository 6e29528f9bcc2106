#include "cli/inventory.h"

#include <gmock/gmock.h>

#include <fstream>
#include <string>
#include <tuple>
#include <vector>

#include "base/error.h"
#include "checkpoint/assembly/tensor_names.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/gguf_writer.h"
#include "support/errors.h"
#include "support/files.h"

namespace tacit::test {
namespace {

namespace fs = std::filesystem;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

// GGML's id, and the values and bytes of a block.
struct Type {
  uint32_t id;
  int64_t values;
  int64_t bytes;
};
constexpr Type kF32{0, 1, 4};
constexpr Type kQ8{8, 32, 34};
constexpr Type kQ4{12, 256, 144};
constexpr Type kQ5{13, 256, 176};

struct Entry {
  std::string name;
  Shape shape;
  Type type;

  int64_t bytes() const {
    int64_t values = 1;
    for (const int64_t extent : shape) values *= extent;
    return values / type.values * type.bytes;
  }
};

// GLM-5's tensors at their real sizes. Layer 78 predicts further tokens.
std::vector<Entry> glm5_tensors() {
  std::vector<Entry> all = {{"token_embd.weight", {154880, 6144}, kQ8},
                            {"output.weight", {154880, 6144}, kQ8},
                            {"output_norm.weight", {6144}, kF32}};
  for (int layer = 0; layer < 79; ++layer) {
    const auto add = [&](const std::vector<Entry>& entries) {
      for (const auto& [name, shape, type] : entries) {
        const char* suffix = name.ends_with(".bias") ? "" : ".weight";
        all.push_back({fmt::format("blk.{}.{}{}", layer, name, suffix), shape, type});
      }
    };
    add({{"attn_norm", {6144}, kF32},
         {"attn_q_a", {2048, 6144}, kQ8},
         {"attn_q_a_norm", {2048}, kF32},
         {"attn_q_b", {16384, 2048}, kQ8},
         {"attn_kv_a_mqa", {576, 6144}, kQ8},
         {"attn_kv_a_norm", {512}, kF32},
         {"attn_k_b", {64, 512, 192}, kQ8},
         {"attn_v_b", {64, 256, 512}, kQ8},
         {"attn_output", {6144, 16384}, kQ8},
         {"indexer.k_norm", {128}, kF32},
         {"indexer.k_norm.bias", {128}, kF32},
         {"indexer.proj", {32, 6144}, kF32},
         {"indexer.attn_k", {128, 6144}, kQ8},
         {"indexer.attn_q_b", {4096, 2048}, kQ8},
         {"ffn_norm", {6144}, kF32}});
    if (layer < 3) {
      add({{"ffn_gate", {12288, 6144}, kQ8},
           {"ffn_up", {12288, 6144}, kQ8},
           {"ffn_down", {6144, 12288}, kQ8}});
      continue;
    }
    add({{"ffn_gate_inp", {256, 6144}, kF32},
         {"exp_probs_b.bias", {256}, kF32},
         {"ffn_gate_exps", {256, 2048, 6144}, kQ4},
         {"ffn_up_exps", {256, 2048, 6144}, kQ4},
         {"ffn_down_exps", {256, 6144, 2048}, kQ5},
         {"ffn_gate_shexp", {2048, 6144}, kQ8},
         {"ffn_up_shexp", {2048, 6144}, kQ8},
         {"ffn_down_shexp", {6144, 2048}, kQ8}});
    if (layer < 78) continue;
    add({{"nextn.eh_proj", {6144, 12288}, kQ8},
         {"nextn.enorm", {6144}, kF32},
         {"nextn.hnorm", {6144}, kF32},
         {"nextn.shared_head_norm", {6144}, kF32}});
  }
  return all;
}

std::map<std::string, std::string> glm5_metadata() {
  const std::map<std::string, uint32_t> sizes = {{"block_count", 79},
                                                 {"nextn_predict_layers", 1},
                                                 {"leading_dense_block_count", 3},
                                                 {"context_length", 202752},
                                                 {"embedding_length", 6144},
                                                 {"feed_forward_length", 12288},
                                                 {"expert_feed_forward_length", 2048},
                                                 {"expert_count", 256},
                                                 {"expert_used_count", 8},
                                                 {"expert_shared_count", 1},
                                                 {"rope.dimension_count", 64},
                                                 {"rope.freq_base", 1'000'000},
                                                 {"attention.head_count", 64},
                                                 {"attention.q_lora_rank", 2048},
                                                 {"attention.kv_lora_rank", 512},
                                                 {"attention.key_length_mla", 256},
                                                 {"attention.value_length_mla", 256},
                                                 {"attention.indexer.head_count", 32},
                                                 {"attention.indexer.key_length", 128},
                                                 {"attention.indexer.top_k", 2048}};
  std::map<std::string, std::string> metadata = {
      {"general.architecture", text("glm-dsa")},
      {"glm-dsa.attention.layer_norm_rms_epsilon", f32(1e-5)},
      {"glm-dsa.expert_weights_norm", boolean(true)},
      {"glm-dsa.expert_weights_scale", f32(2.5)},
      {"tokenizer.ggml.model", text("llama")},
      {"tokenizer.ggml.tokens", array({text("<unk>"), text("</s>")})},
      {"tokenizer.ggml.token_type", array({u32(2), u32(3)})},
      {"tokenizer.ggml.scores", array({f32(0), f32(0)})},
      {"tokenizer.ggml.unknown_token_id", u32(0)},
      {"tokenizer.ggml.eos_token_id", u32(1)}};
  for (const auto& [key, size] : sizes) metadata["glm-dsa." + key] = u32(size);
  return metadata;
}

// The whole 744B model in 10 sparse files. As in Unsloth's, the first has only the metadata.
class WholeGlm5 : public ::testing::Test {
 protected:
  static constexpr int kShards = 10;

  fs::path shard_path(int index) const {
    return folder.path() / fmt::format("GLM-5-{:05}-of-{:05}.gguf", index + 1, kShards);
  }

  // The last tensor of each shard ends with its own name. All other weights are holes.
  void write_shards() {
    const size_t each = tensors.size() / (kShards - 1) + 1;
    for (int index = 0; index < kShards; ++index) {
      GgufWriter writer;
      if (index == 0) writer.metadata = metadata;
      writer.metadata.insert({{"split.no", typed<uint16_t>(2, index)},
                              {"split.count", typed<uint16_t>(2, kShards)},
                              {"split.tensors.count", typed<int32_t>(5, tensors.size())}});
      uint64_t data_bytes = 0;
      for (size_t i = 0; i < tensors.size(); ++i) {
        if (static_cast<int>(i / each) + 1 != index) continue;
        writer.tensors.push_back(
            {tensors[i].name, tensors[i].shape, tensors[i].type.id, data_bytes});
        data_bytes += tensors[i].bytes();
      }
      const std::string header = writer.bytes();
      std::ofstream file(shard_path(index), std::ios::binary);
      file << header;
      if (index == 0) continue;
      const GgufWriter::Entry& last = marked.emplace_back(writer.tensors.back());
      file.seekp(static_cast<std::streamoff>(header.size() + data_bytes - last.name.size()));
      ASSERT_TRUE(file << last.name << std::flush) << errno_text();
    }
  }

  TempDir folder;
  std::map<std::string, std::string> metadata = glm5_metadata();
  std::vector<Entry> tensors = glm5_tensors();
  std::vector<GgufWriter::Entry> marked;
};

TEST_F(WholeGlm5, IsCountedFromItsHeaders) {
  write_shards();
  const Inventory inventory = take_inventory(shard_path(6));
  ASSERT_THAT(inventory.shards, SizeIs(kShards));
  EXPECT_EQ(inventory.shards[0].tensors, 0);
  EXPECT_EQ(inventory.total.tensors, 1809);
  EXPECT_NEAR(inventory.total.weights, 753.86e9, 0.005e9);
  EXPECT_NEAR(inventory.total.weights - inventory.by_role.at("multi-token prediction").weights,
              744e9, 0.5e9);
  int64_t bytes = 0;
  for (const Entry& tensor : tensors) bytes += tensor.bytes();
  EXPECT_EQ(inventory.total.bytes, bytes);
  EXPECT_EQ(inventory.by_type.at("Q4_K").bits_per_weight(), 4.5);
  EXPECT_EQ(inventory.by_role.at("routed experts").weights, int64_t{75} * 3 * 256 * 2048 * 6144);
  EXPECT_EQ(inventory.cache_bytes_per_token, 78 * (576 + 128) * 2);
  EXPECT_THAT(inventory.missing, IsEmpty());
  EXPECT_THAT(inventory.unused, SizeIs(27));
  EXPECT_THAT(inventory.unused, Each(Field(&Inventory::Unused::role, roles::kPrediction)));
}

TEST_F(WholeGlm5, HasTensorsThatNeed64BitOffsets) {
  write_shards();
  const Checkpoint checkpoint = Checkpoint::open(folder.path());
  ASSERT_THAT(marked, SizeIs(kShards - 1));
  for (const GgufWriter::Entry& entry : marked) {
    EXPECT_GT(entry.offset, uint64_t{1} << 35);
    const Tensor tensor = checkpoint.tensor(entry.name, entry.shape);
    std::string last_row(tensor.row_bytes(), ' ');
    tensor.read_rows(tensor.rows() - 1, 1, reinterpret_cast<std::byte*>(last_row.data()));
    EXPECT_TRUE(last_row.ends_with(entry.name)) << entry.name;
  }
  const int64_t whole = static_cast<int64_t>(fs::file_size(shard_path(4)));
  fs::resize_file(shard_path(4), whole - (int64_t{1} << 32));
  EXPECT_THAT([&] { take_inventory(folder.path()); }, fails_with("00005-of-00010", "truncated"));
}

TEST_F(WholeGlm5, EveryMissingOrUnusedTensorIsNamed) {
  for (Entry& tensor : tensors) {
    if (tensor.name == "blk.5.attn_q_b.weight") tensor.name = "blk.5.attn_qb.weight";
    if (tensor.name == "blk.70.ffn_norm.weight") tensor.shape = {4096};
  }
  std::erase_if(tensors, [](const Entry& tensor) { return tensor.name.starts_with("blk.78."); });
  write_shards();
  const Inventory inventory = take_inventory(folder.path());
  ASSERT_THAT(inventory.missing, SizeIs(2));
  EXPECT_EQ(inventory.missing[0].name, "blk.5.attn_q_b.weight");
  EXPECT_THAT(inventory.missing[0].shape, ElementsAre(16384, 2048));
  EXPECT_THAT(inventory.missing[1].problem, HasSubstr("has shape [4096], expected [6144]"));
  EXPECT_THAT(inventory.unused,
              ElementsAre(Field(&Inventory::Unused::name, "blk.5.attn_qb.weight")));
}

TEST_F(WholeGlm5, AbsurdSettingsAreRefusedOutright) {
  for (const auto& [key, value] : std::map<std::string, uint32_t>{
           {"glm-dsa.block_count", 16000}, {"glm-dsa.attention.q_lora_rank", 4'000'000}}) {
    metadata = glm5_metadata();
    metadata[key] = u32(value);
    write_shards();
    EXPECT_THAT([&] { take_inventory(folder.path()); }, fails_with("GLM-5-000", "tensor blk."));
  }
}

TEST(Inventory, CountsRecurrentStateAndLeavesOnlyVisionAndMtpUnused) {
  for (const char* model : {"qwen35moe/hf", "qwen35moe/model-bf16.gguf", "glm53-flash/hf",
                            "glm53-flash/model-bf16.gguf"}) {
    const Inventory inventory = take_inventory(data_path("models") / model);
    const LinearAttentionConfig& linear = *inventory.config.linear_attention;
    EXPECT_GT(inventory.state_bytes_per_sequence, linear.value_heads * 32 * 32 * 4) << model;
    EXPECT_THAT(inventory.missing, IsEmpty()) << model;
    EXPECT_THAT(inventory.unused,
                ::testing::Each(Field(&Inventory::Unused::role,
                                      ::testing::AnyOf("vision", "multi-token prediction"))))
        << model;
  }
}

TEST_F(WholeGlm5, IsCountedUnderAnArchitectureAndInATypeThatCannotBeRun) {
  metadata["general.architecture"] = text("glm9");
  for (Entry& tensor : tensors) {
    if (tensor.type.id == kQ4.id) tensor.type.id = 139;  // IQ4_K, of the same size
  }
  write_shards();
  const Inventory inventory = take_inventory(folder.path());
  EXPECT_THAT(inventory.problem, HasSubstr("is glm9, which is not a supported architecture"));
  EXPECT_EQ(inventory.config.architecture, "glm9");
  EXPECT_NEAR(inventory.total.weights, 753.86e9, 0.005e9);
  EXPECT_EQ(inventory.by_type.at("IQ4_K").bits_per_weight(), 4.5);
  EXPECT_EQ(inventory.by_role.at("routed experts").weights, int64_t{76} * 3 * 256 * 2048 * 6144);
}

TEST(Inventory, FindsAUseForEveryTensorOfTheSparseFamilies) {
  for (const char* model : {"deepseek4", "qwen38next", "minimax3"}) {
    for (const char* file : {"hf", "model.gguf"}) {
      SCOPED_TRACE(fmt::format("{}/{}", model, file));
      const Inventory inventory = take_inventory(data_path("models") / model / file);
      EXPECT_EQ(inventory.problem, "");
      EXPECT_THAT(inventory.missing, IsEmpty());
      EXPECT_THAT(inventory.unused, Each(Field(&Inventory::Unused::role, "vision")));
      EXPECT_FALSE(inventory.by_role.contains("other"));
    }
  }
}

TEST(Inventory, GivesBothFormatsOfAModelTheSameRoles) {
  const Inventory gguf = take_inventory(data_path("models/llama-tiny/model-bf16.gguf"));
  const Inventory safetensors = take_inventory(data_path("models/llama-tiny/hf"));
  EXPECT_EQ(safetensors.format, "safetensors");
  EXPECT_EQ(safetensors.cache_bytes_per_token, gguf.cache_bytes_per_token);
  ASSERT_EQ(safetensors.by_role.size(), gguf.by_role.size());
  for (const auto& [role, totals] : safetensors.by_role) {
    const auto rope_divisors = role == "attention" ? gguf.config.rope.frequencies.size() : 0;
    EXPECT_EQ(totals.weights + rope_divisors, gguf.by_role.at(role).weights) << role;
  }
  EXPECT_THAT(gguf.unused, IsEmpty());
  EXPECT_THAT(safetensors.unused, IsEmpty());
}

// The file has two such matrices from GPTQ and one from compressed-tensors.
TEST(Inventory, TellsInt8FromInt4InWordsOf32Bits) {
  const TempDir folder;
  fs::copy(data_path("integer-layouts/matrices.safetensors"), folder.path() / "model.safetensors");
  folder.write("config.json", R"({"model_type": "unheard_of"})");
  const Inventory inventory = take_inventory(folder.path());
  EXPECT_EQ(inventory.by_type.at("INT8").weights, 3 * 32 * 256);
}

TEST(Inventory, CountsScalesWithTheirMatrix) {
  const std::tuple<const char*, const char*, double> cases[] = {{"deepseek3-fp8", "FP8", 8},
                                                                {"deepseek32-nvfp4", "NVFP4", 4.5},
                                                                {"kimi-int4", "INT4", 4.5},
                                                                {"deepseek4", "MXFP4", 4.25},
                                                                {"minimax3", "MXFP4", 4.25}};
  for (const auto& [model, type, least_bits] : cases) {
    const Inventory inventory = take_inventory(data_path("models") / model / "hf");
    const ModelConfig& config = inventory.config;
    const ExpertsConfig& experts = *config.experts;
    const int64_t matrices =
        std::ranges::count(config.layers, FeedForwardKind::kExperts, &LayerConfig::feed_forward) *
        3 * experts.count;
    EXPECT_EQ(inventory.by_role.at("routed experts").weights,
              matrices * experts.width * config.hidden);
    EXPECT_GE(inventory.by_type.at(type).bits_per_weight(), least_bits);
    EXPECT_LT(inventory.by_type.at(type).bits_per_weight(), least_bits + 0.25);
    EXPECT_THAT(inventory.missing, IsEmpty());
  }
}

}  // namespace
}  // namespace tacit::test
