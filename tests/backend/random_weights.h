#pragma once

#include <cstddef>
#include <random>
#include <span>

#include "checkpoint/weight_type.h"

namespace tacit::test {

// Fills whole blocks with random codes, and with scales that give values of about `size`.
void fill_random_weights(WeightType type, float size, std::mt19937& random,
                         std::span<std::byte> blocks);

}  // namespace tacit::test
