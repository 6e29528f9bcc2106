#pragma once

#include <cstdint>
#include <filesystem>

#include "checkpoint/model_config.h"

// Checks of settings against each other. Every failure is an Error that names `source`.
namespace tacit {

// That rope can turn `dims` of a head's values.
void check_rope_dims(int64_t dims, int64_t head_dim, const std::filesystem::path& source);

void check_consistency(const ModelConfig& config, const std::filesystem::path& source);

}  // namespace tacit
