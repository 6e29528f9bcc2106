#pragma once

#include <fmt/core.h>

#include <string>
#include <utility>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "checkpoint/random_weights.h"
#include "support/files.h"

namespace tacit::test {

// A random DeepSeek-V4 in which the attention of one layer alone adds to the residual.
class OneAttendingLayer final : public ModelSource {
 public:
  OneAttendingLayer(std::vector<int64_t> ratios, int64_t layer)
      : config_(Checkpoint::open(data_path("models/deepseek4/hf")).config()),
        own_(fmt::format("blk.{}.", layer)) {
    config_.layers.resize(ratios.size(), config_.layers.back());
    config_.compressed_attention->ratios = std::move(ratios);
    config_.experts->hashed_layers = 0;
  }

  const ModelConfig& config() const override { return config_; }

  Tensor tensor(std::string_view name, const Shape& shape) const override {
    const bool is_muted = name.ends_with("attn_output_b.weight") && !name.starts_with(own_);
    return is_muted ? zero_tensor(name, shape) : random_tensor(name, shape, WeightType::kF32);
  }

 private:
  ModelConfig config_;
  std::string own_;
};

}  // namespace tacit::test
