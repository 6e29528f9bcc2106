#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/backend.h"

namespace tacit {

enum class Precision {
  kAuto,     // int8 or BF16 activations in products, and a BF16 cache
  kFloat32,  // activations and the cache in float32, whatever the weights are
};

enum class CacheType {
  kAuto,  // as the precision says
  kFp8,   // E4M3, with a scale for each row
};

// Whether a GPU rounds the inputs of a prefill's products to int8, as the CPU always does.
enum class Int8Prefill {
  kAuto,  // for large matrices, of the weight types with which that wins a race
  kOn,
  kOff,
};

// As --int8-prefill spells it.
constexpr const char* name_of(Int8Prefill setting) {
  if (setting == Int8Prefill::kAuto) return "auto";
  return setting == Int8Prefill::kOn ? "on" : "off";
}

struct BackendOptions {
  Precision precision = Precision::kAuto;
  int threads = 0;  // 0: one for each physical core that the process may use
  std::string isa;  // an instruction set or "reference"; empty: the best that the processor has

  Residency residency;  // until Backend::place() is called

  CacheType cache_type = CacheType::kAuto;

  // Makes a row's result independent of its batch, as the CPU's always is, and of the ranks that
  // its experts are on, where that costs speed.
  bool deterministic = false;

  // The most positions that a sequence will have. Empty: as many as the cache has slots.
  std::optional<int64_t> longest_context;

  Parallelism parallelism;

  // The type to round wider matrices to as they load, if every token is multiplied by them.
  std::optional<WeightType> dense_weights;

  Int8Prefill int8_prefill = Int8Prefill::kAuto;
};

// The instruction sets that this processor can run, best first.
std::vector<std::string> available_isas();

// Throws an Error if the options cannot be met on this machine.
std::unique_ptr<Backend> create_backend(const BackendOptions& options);

}  // namespace tacit
