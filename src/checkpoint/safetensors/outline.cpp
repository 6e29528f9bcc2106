#include "checkpoint/safetensors/outline.h"

#include <cstring>
#include <memory>

#include "base/error.h"
#include "checkpoint/json_file.h"
#include "checkpoint/random_weights.h"
#include "checkpoint/safetensors/config.h"
#include "checkpoint/safetensors/quantisation.h"
#include "checkpoint/settings.h"

namespace tacit {
namespace {

class ZeroRows final : public RowSource {
 public:
  explicit ZeroRows(int64_t row_bytes) : row_bytes_(row_bytes) {}

  void read(int64_t /*first*/, int64_t count, std::byte* out) const override {
    std::memset(out, 0, count * row_bytes_);
  }
  void advise(int64_t /*first*/, int64_t /*count*/, PageAdvice /*advice*/) const override {}

 private:
  int64_t row_bytes_;
};

WeightType implied_expert_type(const Quantisation& quantisation) {
  if (quantisation.integer_bits == 8) return WeightType::kQ8_0;
  if (quantisation.integer_bits == 4) {
    if (quantisation.symmetric && quantisation.qweight == QweightLayout::kNone)
      return WeightType::kINT4;
    return quantisation.integer_groups.front() % 128 == 0 ? WeightType::kUINT4_128
                                                          : WeightType::kUINT4;
  }
  if (quantisation.nvfp4) return WeightType::kNVFP4;
  if (quantisation.mxfp4) return WeightType::kMXFP4;
  return quantisation.fp8 ? WeightType::kFP8 : WeightType::kBF16;
}

int64_t count_mtp_layers(const JsonObject& json) {
  constexpr std::string_view kQwenKey = "mtp_num_hidden_layers";
  return read_size(json, json.has(kQwenKey) ? kQwenKey : "num_nextn_predict_layers", kCountOrZero,
                   0);
}

}  // namespace

Tensor zero_tensor(std::string_view name, const Shape& shape, WeightType type) {
  Tensor zeros{.name = std::string(name), .type = type, .shape = shape};
  zeros.source = std::make_shared<ZeroRows>(zeros.row_bytes());
  return zeros;
}

// The published 4-bit safetensors quantise little but the experts, and FP8 ones nearly everything.
Outline::Outline(const JsonObject& config, int64_t layers, const AssumedTypes& types)
    : layers_(layers + count_mtp_layers(language_config(config))) {
  const Quantisation quantisation = read_quantisation(config);
  const WeightType implied = implied_expert_type(quantisation);
  const bool fp8 = implied == WeightType::kFP8 || (quantisation.mxfp4 && quantisation.fp8);
  experts_ = types.experts.value_or(implied);
  others_ = types.others.value_or(fp8 ? WeightType::kFP8 : WeightType::kBF16);
}

Tensor Outline::tensor(std::string_view name, const Shape& shape) const {
  if (name.starts_with(fmt::format("blk.{}.", layers_))) {
    fail("config.json gives the model no layer {}", layers_);
  }
  const auto has = [name](std::string_view part) { return name.find(part) != name.npos; };
  if (shape.size() == 1 || has("ffn_gate_inp")) return random_tensor(name, shape, WeightType::kF32);
  // Where rows are no whole number of blocks, quantisers fall back to wider types too.
  for (const WeightType type : {has("_exps") ? experts_ : others_, WeightType::kQ8_0}) {
    if (shape.back() % block_layout(type).values == 0) return random_tensor(name, shape, type);
  }
  return random_tensor(name, shape, WeightType::kBF16);
}

}  // namespace tacit
