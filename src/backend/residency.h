#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/arithmetic.h"

// How large a back end's matrices are, and where it is told to keep them.
namespace tacit {

// What a model does with a matrix, which decides how a back end may store it.
enum class MatrixUse {
  kProduct,       // every step multiplies by all of it
  kExperts,       // a step multiplies by some of the stack; declared as gate, up, down
  kFloatProduct,  // a small matrix whose product must be in float32, whatever its stored type
  kLookup,        // a step reads a few rows
  kProductAndLookup,
};

inline constexpr int64_t kStacksInExpertLayer = 3;

// Each layer's gate, up and down, from whole layers' stacks in the order of declaration.
template <class Stack>
auto by_expert_layer(const std::vector<Stack>& stacks) {
  std::vector<std::array<Stack, kStacksInExpertLayer>> layers;
  for (size_t end = kStacksInExpertLayer; end <= stacks.size(); end += kStacksInExpertLayer) {
    layers.push_back({stacks[end - 3], stacks[end - 2], stacks[end - 1]});
  }
  return layers;
}

// A declared stack of `count` matrices, and the memory that each takes once it is packed.
struct MatrixSize {
  MatrixUse use = MatrixUse::kProduct;
  int64_t count = 1;
  int64_t card_bytes = 0;
  int64_t ram_bytes = 0;
};

// Experts that are read from their files pass through this many buffers of one matrix each.
inline constexpr int64_t kExpertReadBuffers = 12;

// Where the matrices of a stack live. Those that are in neither memory stay in their file, and are
// packed on each use. That gives the same bits as from RAM.
//
// If `in_ram` ends before the stack does, RAM is a cache: it holds that many of the matrices from
// in_ram.begin on, and which routed experts those are follows their use.
struct Residence {
  int64_t on_card = INT64_MAX;  // the first so many. A card must hold all but routed experts
  Range in_ram{0, INT64_MAX};   // of the others
};

inline constexpr Residence kInFile{.on_card = 0, .in_ram = {}};

// Both lists are in the order of declaration. A list's last entry also holds for whatever comes
// after it, and an empty list keeps everything on the device.
struct Residency {
  // The residence of each of these stacks, within its count.
  std::vector<Residence> of(std::span<const MatrixSize> stacks) const;

  std::vector<Residence> experts;  // one for each layer of routed experts
  std::vector<Residence> others;   // one for each other stack or matrix

  // RAM then holds all the experts of a layer that is not all on the card, and which of them the
  // card has follows their use. A card and a CPU round differently, so the last bits follow it too.
  bool card_caches_experts = false;

  // What a card reads over the bus from pinned RAM: its tables for lookups alone, and some KV
  // tensors of one head, by their order of declaration.
  bool pins_tables = false;
  std::vector<int64_t> pinned_kv_tensors;
};

inline Residency none_in_ram() {
  return {.experts = {{.in_ram = {}}}, .others = {{.in_ram = {}}}};
}

// How a cache of experts has fared. A step counts each expert that it uses once.
struct ExpertTraffic {
  int64_t hits = 0;
  int64_t misses = 0;
  int64_t read_bytes = 0;  // from the slower memory
};

// Each is empty unless that memory is such a cache.
struct ExpertCaches {
  std::optional<ExpertTraffic> card;  // of RAM
  std::optional<ExpertTraffic> ram;   // of the files
};

// The memory that loaded weights take.
struct ResidentBytes {
  bool operator==(const ResidentBytes&) const = default;

  int64_t card = 0;
  int64_t ram = 0;
};

}  // namespace tacit
