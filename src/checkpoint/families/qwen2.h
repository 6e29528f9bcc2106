#pragma once

#include "checkpoint/families/family.h"

// What other families take from Qwen2.
namespace tacit::qwen2 {

inline constexpr int64_t kDefaultContext = 32768;

// The files state a sliding window whether or not any layer uses it.
void require_no_window(const JsonObject& json, const ModelConfig& config);

// Each has Llama's attention, to which the caller adds its biases or norms.
ModelConfig read_dense(const JsonObject& json, std::optional<int64_t> default_head_dim);
ModelConfig read_dense(const GgufSettings& gguf);

std::vector<std::string_view> turn_enders();

}  // namespace tacit::qwen2
