#pragma once

#include <filesystem>
#include <string_view>

#include "checkpoint/hub/settings.h"

namespace tacit {

enum class ModelPart {
  kWhole,       // for Checkpoint::open()
  kVocabulary,  // for read_vocabulary(): tokenizer.json, or a GGUF's first shard
  kConfig,      // for Checkpoint::open_outline(): config.json, which is then the path
};

// The path of `model`. An existing path is returned as it is. For `owner/repo[:quant]`, the files
// that `part` needs are downloaded into the Hugging Face cache unless they are there, and the
// result is the snapshot folder or the first GGUF shard. A complete cached copy serves when the hub
// cannot be reached. Throws an Error that names the model and the cause.
std::filesystem::path resolve_model(std::string_view model, ModelPart part = ModelPart::kWhole);

// The same, with settings other than the environment's.
std::filesystem::path resolve_model(std::string_view model, ModelPart part,
                                    const HubSettings& settings);

// The same, but a hub name must be in the cache already.
std::filesystem::path resolve_local_model(std::string_view model);

// The same for the whole of a model that must be on the hub, whatever the working folder holds.
std::filesystem::path pull_model(std::string_view model, const HubSettings& settings);

}  // namespace tacit
