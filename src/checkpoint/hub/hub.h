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

// The path of `model`. An existing path is returned as it is. For a hub name or link, it is the
// snapshot folder or the first GGUF shard in the Hugging Face cache. A complete copy of `part` is
// used whatever the hub now holds, and otherwise one is downloaded. Throws an Error that names the
// model and the cause.
std::filesystem::path resolve_model(std::string_view model, ModelPart part = ModelPart::kWhole);

// The same, with settings other than the environment's.
std::filesystem::path resolve_model(std::string_view model, ModelPart part,
                                    const HubSettings& settings);

// The same, but a hub name must be in the cache already.
std::filesystem::path resolve_local_model(std::string_view model);

// Brings a hub model up to date and checks every file of it, whatever the working folder holds.
std::filesystem::path pull_model(std::string_view model, const HubSettings& settings);

}  // namespace tacit
