#pragma once

#include <filesystem>

#include "checkpoint/families/family.h"
#include "checkpoint/model_config.h"

// A setting that changes the maths and is not implemented is refused by name. Every failure is an
// Error that names the file.
namespace tacit {

class GgufFile;
class JsonObject;
class TensorTable;

// GGUF leaves some settings to be told from the tensors that are present.
ModelConfig read_gguf_config(const Family& family, const GgufFile& file,
                             const TensorTable& tensors);

// The settings of the language model in config.json. Kimi-K2.5 nests them, beside those of a vision
// tower that is not read.
JsonObject language_config(const JsonObject& json);

// From config.json. `tied_embeddings` says whether the files may leave out the output matrix.
ModelConfig read_json_config(const JsonObject& file);

// Sets the rope of `config`, and its attention scale, from the rest of it and from config.json.
void read_json_rope(const JsonObject& json, ModelConfig& config);

// Checks the sizes against each other. The readers call it last.
void check_consistency(const ModelConfig& config, const std::filesystem::path& source);

}  // namespace tacit
