#pragma once

#include <string>

#include "checkpoint/model_config.h"

namespace tacit {

// One line for people, such as "16 heads of 64, over 8 key-value heads".
std::string summarise_mixers(const ModelConfig& config);

}  // namespace tacit
