#include <gtest/gtest.h>

#include "backend/weight_values.h"
#include "checkpoint/gguf/file.h"
#include "checkpoint/safetensors/file.h"
#include "checkpoint/tensor_table.h"
#include "support/files.h"

namespace tacit::test {
namespace {

TEST(BackendConformance, KernelsDecodeEveryTypeAsGgmlDoes) {
  SKIP_WITHOUT_FIXTURES();
  TensorTable goldens("expected.safetensors");
  goldens.add(read_safetensors_file(fixture_path("quants/expected.safetensors")));
  const GgufFile file(fixture_path("quants/quants.gguf"));
  ASSERT_FALSE(file.stored_tensors().empty());
  for (const StoredTensor& stored : file.stored_tensors()) {
    std::vector<float> expected(stored.shape.at(0) * stored.shape.at(1));
    goldens.get(stored.name).decode_rows(0, expected);
    expect_kernels_use(file.map(stored), expected);
  }
}

}  // namespace
}  // namespace tacit::test
