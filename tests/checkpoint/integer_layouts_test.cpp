// Each layout of integers, against the decoder of a library that writes it.

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "checkpoint/assembly/quantised_matrix.h"
#include "checkpoint/json_file.h"
#include "checkpoint/safetensors/file.h"
#include "checkpoint/slicing.h"
#include "support/errors.h"
#include "support/files.h"

namespace tacit {
namespace {

class IntegerLayouts : public ::testing::Test {
 protected:
  IntegerLayouts() { tensors.add(read_safetensors_file(folder / "matrices.safetensors")); }

  Tensor read(const std::string& name, const nlohmann::json& config) const {
    const Quantisation quantisation =
        read_quantisation(JsonObject({{"quantization_config", config}}, folder / "config.json"));
    return read_module_matrix(tensors, quantisation, name, tensors.get(name + ".expected").shape);
  }

  static std::vector<float> values_of(const Tensor& tensor) {
    std::vector<float> values(tensor.rows() * tensor.shape.back());
    tensor.decode_rows(0, values);
    return values;
  }

  const std::filesystem::path folder = test::data_path("integer-layouts");
  const nlohmann::json cases = read_json_file(folder / "cases.json");
  TensorTable tensors{folder};
};

TEST_F(IntegerLayouts, GiveExactlyTheirLibrariesValuesWholeOrInPart) {
  ASSERT_GE(cases.size(), 12);
  for (const auto& [name, one] : cases.items()) {
    SCOPED_TRACE(name);
    const Tensor& expected = tensors.get(name + ".expected");
    const Tensor tensor = read(name, one["config"]);
    EXPECT_EQ(block_layout(tensor.type).name, one["type"].get<std::string>());
    EXPECT_EQ(values_of(tensor), values_of(expected));
    const TensorPart part{{0}, {3, 20}, {128, 256}};
    EXPECT_EQ(values_of(slice_tensor(tensor, part)), values_of(slice_tensor(expected, part)));
  }
}

TEST_F(IntegerLayouts, TellTheirBitsWithoutAConfig) {
  int with_8_bits = 0;
  for (const auto& [name, one] : cases.items()) {
    for (const char* leaf : {".qweight", ".weight_packed"}) {
      if (!tensors.has(name + leaf)) continue;
      const Tensor& codes = tensors.get(name + leaf);
      const Shape& shape = tensors.get(name + ".expected").shape;
      const int64_t bits = packed_integer_bits(tensors, codes);
      EXPECT_EQ(bits * shape[0] * shape[1], 8 * std::ssize(codes.data)) << name;
      with_8_bits += bits == 8 ? 1 : 0;
    }
  }
  EXPECT_GE(with_8_bits, 2);
}

TEST_F(IntegerLayouts, AreRefusedWhereTheTensorsBelieTheConfig) {
  const nlohmann::json& gptq = cases["gptq"]["config"];
  EXPECT_THAT([&] { values_of(read("reordered", gptq)); },
              test::fails_with("reordered.g_idx", "reorders the columns"));
  EXPECT_THAT([&] { values_of(read("asymmetric_int8", gptq)); },
              test::fails_with("asymmetric INT8"));
  EXPECT_THAT([&] { read("awq", gptq); }, test::fails_with("awq.qweight"));
  EXPECT_THAT([&] { read("awq", {{"quant_method", "fp8"}}); },
              test::fails_with("does not ask for AWQ or GPTQ"));
  nlohmann::json asymmetric = cases["packed_asymmetric"]["config"];
  asymmetric["config_groups"]["all"]["weights"]["group_size"] = 128;
  EXPECT_THAT([&] { read("packed_int8", asymmetric); },
              test::fails_with("packed_int8.weight_zero_point"));
}

}  // namespace
}  // namespace tacit
