#pragma once

#include <cstdint>
#include <vector>

namespace tacit {

class JsonObject;

// How a module's "qweight" and "qzeros" are packed.
enum class QweightLayout {
  kNone,
  kAwq,
  kGptq,         // with the zero points as they are
  kGptqLessOne,  // the first and commonest version, which stores each less one
};

// What the shapes of a safetensors model's scales leave open. Which matrices are quantised is told
// from the tensors, since the configs' lists of them are often wrong.
struct Quantisation {
  std::vector<int64_t> fp8_tile;        // the rows and columns that share a scale, in block FP8
  std::vector<int64_t> integer_groups;  // the lengths of the runs in a row that may share one
  int64_t integer_bits = 0;             // the fewest that the config names
  bool symmetric = false;               // whether it names any integers without zero points
  QweightLayout qweight = QweightLayout::kNone;
  bool fp8 = false;  // whether the config names any FP8
  bool nvfp4 = false;
  bool mxfp4 = false;
};

// From config.json, or the hf_quant_config.json beside it. A scheme that is not
// supported is an Error that names it.
Quantisation read_quantisation(const JsonObject& config);

}  // namespace tacit
