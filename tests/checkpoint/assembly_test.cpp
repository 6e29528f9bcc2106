// Tensors that are put together from others. The tiny models check the same against transformers.

#include <gmock/gmock.h>

#include <cmath>
#include <deque>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "base/files.h"
#include "checkpoint/assembly/model_tensors.h"
#include "support/errors.h"
#include "support/files.h"

namespace tacit::test {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

constexpr int64_t kHeads = 3;
constexpr int64_t kRank = 64;
constexpr int64_t kNope = 6;
constexpr int64_t kValueDim = 5;
constexpr const char* kUp = "model.layers.0.mlp.up_proj.";

std::vector<float> decoded(const Tensor& tensor) {
  std::vector<float> values(tensor.rows() * tensor.shape.back());
  tensor.decode_rows(0, values);
  return values;
}

class Assembly : public ::testing::Test {
 protected:
  template <class T>
  void add(Tensor tensor, const std::vector<T>& values) {
    const auto bytes = std::as_bytes(std::span(values));
    tensor.data = storage_.emplace_back(bytes.begin(), bytes.end());
    tensor.file = file_;
    tensors.add({tensor});
  }

  void add_floats(const std::string& name, const Shape& shape, const std::vector<float>& values) {
    add({.name = name, .shape = shape}, values);
  }

  // Random bytes, small enough that no scale among them is infinite.
  void add_random(const std::string& name, WeightType type, const Shape& shape) {
    const Tensor tensor{.name = name, .type = type, .shape = shape};
    std::vector<uint8_t> bytes(tensor.stored_size());
    for (uint8_t& byte : bytes) byte = random_() % 0x70;
    add(tensor, bytes);
  }

  void add_raw(const std::string& name, const char* type, const Shape& shape, int64_t bytes,
               uint8_t each = 0) {
    add({.name = name, .shape = shape, .foreign_type = type}, std::vector(bytes, each));
  }

  Tensor gguf(std::string_view name, const Shape& shape) const {
    return assemble_tensor(tensors, {}, config_, name, shape);
  }

  Tensor safetensors(std::string_view name, const Shape& shape) const {
    return assemble_tensor(tensors,
                           {.format = FileFormat::kSafetensors, .quantisation = quantisation},
                           config_, name, shape);
  }

  void clear() { tensors = TensorTable("model"); }

  TensorTable tensors{"model"};
  Quantisation quantisation{.fp8_tile = {128, 128}, .integer_groups = {32, 16}, .symmetric = true};

 private:
  std::shared_ptr<const MappedFile> file_ =
      std::make_shared<MappedFile>(TempDir().write("weights", "x"));
  ModelConfig config_{.heads = kHeads,
                      .latent_attention = LatentAttentionConfig{
                          .kv_rank = kRank, .nope_dim = kNope, .value_dim = kValueDim}};
  std::deque<std::vector<std::byte>> storage_;
  std::mt19937 random_{1};
};

TEST_F(Assembly, SplitsKvBByHeadWhateverItsType) {
  for (const WeightType type :
       {WeightType::kF32, WeightType::kBF16, WeightType::kQ8_0, WeightType::kNVFP4}) {
    SCOPED_TRACE(block_layout(type).name);
    clear();
    add_random("blk.0.attn_kv_b.weight", type, {kHeads * (kNope + kValueDim), kRank});
    add_floats("blk.0.attn_kv_b.scale", {1}, {2});
    const std::vector<float> whole = decoded(tensors.get("blk.0.attn_kv_b.weight"));
    const Tensor keys = gguf("blk.0.attn_k_b.weight", {kHeads, kRank, kNope});
    const Tensor values = gguf("blk.0.attn_v_b.weight", {kHeads, kValueDim, kRank});
    EXPECT_EQ(keys.type, block_layout(type).values == 1 ? type : WeightType::kF32);
    EXPECT_EQ(values.type, type);

    std::vector<float> expected_keys(kHeads * kRank * kNope);
    std::vector<float> expected_values;
    for (int64_t i = 0; i < std::ssize(whole); ++i) {
      const int64_t head = i / kRank / (kNope + kValueDim);
      const int64_t row = i / kRank % (kNope + kValueDim);
      if (row < kNope) expected_keys[(head * kRank + i % kRank) * kNope + row] = 2 * whole[i];
      if (row >= kNope) expected_values.push_back(2 * whole[i]);
    }
    EXPECT_EQ(decoded(keys), expected_keys);
    EXPECT_EQ(decoded(values), expected_values);

    // From the middle of a block in one head to the middle of one in the next.
    std::vector<float> some(40 * kNope);
    keys.decode_rows(41, some);
    EXPECT_THAT(some, ::testing::ElementsAreArray(&expected_keys[41 * kNope], some.size()));
  }
}

TEST_F(Assembly, TakesTheHeadsOfAGgufAsOneMatrixToo) {
  add_random("blk.0.attn_v_b.weight", WeightType::kQ8_0, {kHeads * kValueDim, kRank});
  const Tensor values = gguf("blk.0.attn_v_b.weight", {kHeads, kValueDim, kRank});
  EXPECT_THAT(values.shape, ElementsAre(kHeads, kValueDim, kRank));
  EXPECT_EQ(decoded(values), decoded(tensors.get("blk.0.attn_v_b.weight")));
}

TEST_F(Assembly, SplitsFusedGateAndUpWithAScaleForEachExpert) {
  add_floats("blk.0.ffn_gate_up_exps.weight", {2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8});
  add_floats("blk.0.ffn_gate_up_exps.scale", {2}, {1, 10});
  EXPECT_THAT(decoded(gguf("blk.0.ffn_gate_exps.weight", {2, 1, 2})), ElementsAre(1, 2, 50, 60));
  EXPECT_THAT(decoded(gguf("blk.0.ffn_up_exps.weight", {2, 1, 2})), ElementsAre(3, 4, 70, 80));
}

TEST_F(Assembly, StacksExpertsAndLeavesThemWhereTheyLie) {
  add_floats("model.layers.0.mlp.experts.0.up_proj.weight", {2, 1}, {1, 2});
  add_floats("model.layers.0.mlp.experts.1.up_proj.weight", {2, 1}, {3, 4});
  const Tensor stack = safetensors("blk.0.ffn_up_exps.weight", {2, 2, 1});
  EXPECT_THAT(decoded(stack), ElementsAre(1, 2, 3, 4));
  Buffer scratch;
  EXPECT_EQ(stack.view_rows(2, 2, scratch),
            tensors.get("model.layers.0.mlp.experts.1.up_proj.weight").data.data());
  const auto* across = reinterpret_cast<const float*>(stack.view_rows(1, 2, scratch));
  EXPECT_THAT(std::span(across, 2), ElementsAre(2, 3));

  const auto three = [&] { safetensors("blk.0.ffn_up_exps.weight", {3, 2, 1}); };
  EXPECT_THAT(three, fails_with("experts.2.up_proj.weight is missing"));
  add_random("model.layers.0.mlp.experts.2.up_proj.weight", WeightType::kBF16, {2, 1});
  EXPECT_THAT(three, fails_with("experts.2.up_proj.weight is BF16", "must agree"));
}

TEST_F(Assembly, GivesEachFp8BlockTheScaleOfItsTile) {
  constexpr uint8_t kTwo = 0x40;
  quantisation.fp8_tile = {2, 256};
  add_raw(std::string(kUp) + "weight", "F8_E4M3", {3, 384}, 3 * 384, kTwo);
  add_floats(std::string(kUp) + "weight_scale_inv", {2, 2}, {1, 2, 3, 4});
  const Tensor matrix = safetensors("blk.0.ffn_up.weight", {3, 384});
  EXPECT_EQ(matrix.type, WeightType::kFP8);
  std::vector<float> firsts;
  const std::vector<float> values = decoded(matrix);
  for (size_t i = 0; i < values.size(); i += 128) firsts.push_back(values[i]);
  EXPECT_THAT(firsts, ElementsAre(2, 2, 4, 2, 2, 4, 6, 6, 8));
}

TEST_F(Assembly, TakesFp8ScalesUnderTheNameOfCompressedTensors) {
  constexpr uint8_t kTwo = 0x40;
  add_raw(std::string(kUp) + "weight", "F8_E4M3", {2, 128}, 2 * 128, kTwo);
  add_floats(std::string(kUp) + "weight_scale", {1, 1}, {3});
  EXPECT_THAT(decoded(safetensors("blk.0.ffn_up.weight", {2, 128})), Each(6));
}

TEST_F(Assembly, TellsWhatAnFp8ScaleCoversFromItsShape) {
  constexpr uint8_t kTwo = 0x40;
  const struct {
    Shape shape;
    std::vector<float> scales, firsts;
  } cases[] = {{{}, {3}, {6, 6, 6, 6}},          {{1}, {3}, {6, 6, 6, 6}},
               {{2}, {3, 5}, {6, 6, 10, 10}},    {{2, 1}, {3, 5}, {6, 6, 10, 10}},
               {{1, 2}, {3, 5}, {6, 10, 6, 10}}, {{1, 1, 2, 1}, {3, 5}, {6, 10, 6, 10}}};
  for (const auto& [shape, scales, firsts] : cases) {
    clear();
    add_raw(std::string(kUp) + "weight", "F8_E4M3", {2, 256}, 2 * 256, kTwo);
    add_floats(std::string(kUp) + "weight_scale", shape, scales);
    const Tensor matrix = safetensors("blk.0.ffn_up.weight", {2, 256});
    EXPECT_EQ(matrix.type, WeightType::kFP8);
    const std::vector<float> values = decoded(matrix);
    EXPECT_EQ((std::vector{values[0], values[128], values[256], values[384]}), firsts);
  }
}

TEST_F(Assembly, WidensWhatNoBlockFitsUnlessItIsLarge) {
  const std::string expert = "model.layers.0.mlp.experts.0.up_proj.";
  add_raw(expert + "weight_packed", "I32", {256, 4}, 256 * 16, 0xbb);
  add_floats(expert + "weight_scale", {256, 2}, std::vector(512, 0.5F));
  const Tensor small = safetensors("blk.0.ffn_up_exps.weight", {1, 256, 32});
  EXPECT_EQ(small.type, WeightType::kF32);
  EXPECT_THAT(decoded(small), Each(1.5F));
  EXPECT_THAT(
      [&] { safetensors("blk.0.ffn_up_exps.weight", {1 << 14, 256, 32}); },
      fails_with("weight_packed has rows of 32 values with a scale of type F32 for each 16"));
}

TEST_F(Assembly, NamesWhatIsWrongWithAQuantisedMatrix) {
  const std::string up = kUp;
  const auto read = [&] { safetensors("blk.0.ffn_up.weight", {2, 64}); };
  add_raw(up + "weight", "U8", {2, 32}, 64);
  EXPECT_THAT(read, fails_with("weight_scale is missing"));
  add_raw(up + "weight_scale", "F8_E4M3", {2, 4}, 8);
  EXPECT_THAT(read, fails_with("weight_scale_2 is missing"));
  add_floats(up + "weight_scale_2", {}, {INFINITY});
  EXPECT_THAT(read, fails_with("weight_scale_2 holds the scale inf"));
  add_floats(up + "pre_quant_scale", {1}, {1});
  EXPECT_THAT(read, fails_with("pre_quant_scale belongs to a quantisation that is not supported"));

  clear();
  add_raw(up + "weight_packed", "U8", {2, 32}, 64);
  add_raw(up + "weight_scale", "I8", {2, 2}, 4);
  EXPECT_THAT(read, fails_with("weight_scale has the type I8, expected F8_E4M3"));

  clear();
  add_raw(up + "weight", "F8_E4M3", {2, 64}, 127);
  EXPECT_THAT(read, fails_with("has 127 bytes, but its shape [2, 64] needs 128"));

  clear();
  quantisation = {};
  add_raw(up + "weight", "F8_E4M3", {2, 64}, 128);
  add_floats(up + "weight_scale", {1, 2}, {1, 1});
  EXPECT_THAT(read, fails_with("weight_scale has shape [1, 2], which is not one scale for"));

  clear();
  add_raw(up + "weight_packed", "I32", {2, 8}, 64);
  EXPECT_THAT(read, fails_with("does not ask for INT4"));
  quantisation.integer_groups = {32};
  quantisation.symmetric = true;
  add_floats(up + "weight_scale", {2, 1}, {1, 1});
  EXPECT_THAT(read, fails_with("weight_scale has shape [2, 1], expected [2, 2]"));
}

}  // namespace
}  // namespace tacit::test
