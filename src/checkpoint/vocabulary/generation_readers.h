#pragma once

#include <cstdint>
#include <filesystem>

#include "checkpoint/checkpoint.h"
#include "checkpoint/families/family.h"

// What a model's files say about prompting it and sampling from it. Every failure is an Error that
// names the file and the key. `id_count` is the number of ids that the model can produce.
namespace tacit {

class GgufFile;
class JsonObject;

GenerationDefaults read_gguf_generation_defaults(const GgufFile& file, const Family& family,
                                                 const Vocabulary& vocabulary, int64_t id_count);

// From `config`, which is config.json, and the generation_config.json beside it.
GenerationDefaults read_hf_generation_defaults(const JsonObject& config,
                                               const Vocabulary& vocabulary, int64_t id_count);

ChatFormat read_gguf_chat_format(const GgufFile& file, const Family& family,
                                 const Vocabulary& vocabulary);
ChatFormat read_hf_chat_format(const std::filesystem::path& folder, const Family& family);

}  // namespace tacit
