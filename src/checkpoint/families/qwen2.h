#pragma once

#include "checkpoint/families/family.h"

// What later Qwens keep of Qwen2.
namespace tacit::qwen2 {

inline constexpr int64_t kDefaultContext = 32768;

// Each has Llama's attention, to which the caller adds its biases or norms.
ModelConfig read_dense(const JsonObject& json, std::optional<int64_t> default_head_dim);
ModelConfig read_dense(const GgufSettings& gguf);

std::vector<std::string_view> turn_enders();

}  // namespace tacit::qwen2
