#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "checkpoint/gguf/file.h"
#include "checkpoint/safetensors/file.h"
#include "support/files.h"

namespace tacit::test {
namespace {

std::vector<float> decoded(const Tensor& matrix) {
  std::vector<float> values(matrix.shape.at(0) * matrix.shape.at(1));
  decode_weights(matrix.type, matrix.data.data(), values);
  return values;
}

TEST(CheckpointConformance, DecodesEveryTypeAsGgmlDoes) {
  SKIP_WITHOUT_FIXTURES();
  TensorTable expected("expected.safetensors");
  expected.add(read_safetensors_file(fixture_path("quants/expected.safetensors")));
  const GgufFile file(fixture_path("quants/quants.gguf"));
  for (const WeightType type : all_weight_types()) {
    if (type >= WeightType::kFP8) continue;  // not in GGUF
    int tensors = 0;
    for (const StoredTensor& stored : file.stored_tensors()) {
      if (stored.type_name != block_layout(type).name) continue;
      EXPECT_EQ(decoded(file.map(stored)), decoded(expected.get(stored.name))) << stored.name;
      ++tensors;
    }
    EXPECT_GT(tensors, 0) << block_layout(type).name;
  }
}

TEST(CheckpointConformance, NamesEveryTypeAsGgmlDoes) {
  SKIP_WITHOUT_FIXTURES();
  const GgufFile file(fixture_path("quants/quants.gguf"));
  ASSERT_FALSE(file.stored_tensors().empty());
  for (const StoredTensor& stored : file.stored_tensors()) {
    EXPECT_EQ(stored.type_name, stored.name.substr(0, stored.name.find('.')));
  }
}

TEST(CheckpointConformance, FilesOfOneModelAgree) {
  SKIP_WITHOUT_FIXTURES();
  for (const auto& [model, other] : {std::pair{"glm5-tiny", "split"},
                                     {"glm52-tiny", "model-bf16-dup-indexer.gguf"},
                                     {"glm5-tiny", "hf"},
                                     {"glm52-tiny", "hf"},
                                     {"deepseek3-tiny", "hf"},
                                     {"deepseek3-tiny", "model-bf16-legacy.gguf"},
                                     {"deepseek32-tiny", "hf"},
                                     {"qwen3moe-tiny", "hf"},
                                     {"qwen2-tiny", "hf"},
                                     {"qwen3-tiny", "hf"}}) {
    SCOPED_TRACE(model);
    const auto folder = fixture_path("models") / model;
    const Checkpoint first = Checkpoint::open(folder / "model-bf16.gguf");
    const Checkpoint second = Checkpoint::open(folder / other);
    EXPECT_EQ(first.config(), second.config());
    EXPECT_EQ(first.generation_defaults().stop_tokens, second.generation_defaults().stop_tokens);
    EXPECT_EQ(first.chat_format().template_source, second.chat_format().template_source);
  }
}

}  // namespace
}  // namespace tacit::test
