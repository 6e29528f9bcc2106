#pragma once

#include <type_traits>

#include "checkpoint/blocks/grids.h"
#include "checkpoint/blocks/grouped.h"
#include "checkpoint/blocks/simple.h"
#include "checkpoint/weight_type.h"

// What each weight type means. A block is laid out as in the file, with no padding, and value()
// states the value at one position. Products are taken in ggml's order, so the results are the same
// floats.
//
// These headers are also compiled as device code, so they hold only constexpr functions, and no
// table outside Codebooks.
namespace tacit {

// Calls f(std::type_identity<Block>{}) with the block of `type`.
template <class F>
constexpr void visit_block(WeightType type, F&& f) {
  switch (type) {
    case WeightType::kF32:
      return f(std::type_identity<BlockF32>{});
    case WeightType::kF16:
      return f(std::type_identity<BlockF16>{});
    case WeightType::kBF16:
      return f(std::type_identity<BlockBF16>{});
    case WeightType::kQ1_0:
      return f(std::type_identity<BlockQ10>{});
    case WeightType::kTQ1_0:
      return f(std::type_identity<BlockTQ10>{});
    case WeightType::kTQ2_0:
      return f(std::type_identity<BlockTQ20>{});
    case WeightType::kQ4_0:
      return f(std::type_identity<BlockQ40>{});
    case WeightType::kQ4_1:
      return f(std::type_identity<BlockQ41>{});
    case WeightType::kQ5_0:
      return f(std::type_identity<BlockQ50>{});
    case WeightType::kQ5_1:
      return f(std::type_identity<BlockQ51>{});
    case WeightType::kQ8_0:
      return f(std::type_identity<BlockQ80>{});
    case WeightType::kQ2_K:
      return f(std::type_identity<BlockQ2K>{});
    case WeightType::kQ3_K:
      return f(std::type_identity<BlockQ3K>{});
    case WeightType::kQ4_K:
      return f(std::type_identity<BlockQ4K>{});
    case WeightType::kQ5_K:
      return f(std::type_identity<BlockQ5K>{});
    case WeightType::kQ6_K:
      return f(std::type_identity<BlockQ6K>{});
    case WeightType::kIQ1_S:
      return f(std::type_identity<BlockIQ1S>{});
    case WeightType::kIQ1_M:
      return f(std::type_identity<BlockIQ1M>{});
    case WeightType::kIQ2_XXS:
      return f(std::type_identity<BlockIQ2XXS>{});
    case WeightType::kIQ2_XS:
      return f(std::type_identity<BlockIQ2XS>{});
    case WeightType::kIQ2_S:
      return f(std::type_identity<BlockIQ2S>{});
    case WeightType::kIQ3_XXS:
      return f(std::type_identity<BlockIQ3XXS>{});
    case WeightType::kIQ3_S:
      return f(std::type_identity<BlockIQ3S>{});
    case WeightType::kIQ4_NL:
      return f(std::type_identity<BlockIQ4NL>{});
    case WeightType::kIQ4_XS:
      return f(std::type_identity<BlockIQ4XS>{});
    case WeightType::kMXFP4:
      return f(std::type_identity<BlockMXFP4>{});
    case WeightType::kNVFP4:
      return f(std::type_identity<BlockNVFP4>{});
    case WeightType::kFP8:
      return f(std::type_identity<BlockFP8>{});
    case WeightType::kINT4:
      return f(std::type_identity<BlockINT4>{});
    case WeightType::kUINT4:
      return f(std::type_identity<BlockUINT4<32>>{});
    case WeightType::kUINT4_128:
      return f(std::type_identity<BlockUINT4<128>>{});
  }
}

}  // namespace tacit
