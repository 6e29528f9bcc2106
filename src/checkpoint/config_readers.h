#pragma once

#include <filesystem>

#include "checkpoint/family.h"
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

// From config.json. `tied_embeddings` says whether the files may leave out the output matrix.
ModelConfig read_json_config(const JsonObject& json);

// Checks the sizes against each other. The readers call it last.
void check_consistency(const ModelConfig& config, const std::filesystem::path& source);

}  // namespace tacit
