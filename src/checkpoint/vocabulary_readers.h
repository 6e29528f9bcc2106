#pragma once

#include <filesystem>

#include "tokenizer/vocabulary.h"

// Both readers refuse, by name, any setting that the tokenizer would not honour.
namespace tacit {

class GgufFile;

Vocabulary read_gguf_vocabulary(const GgufFile& file);

// Reads tokenizer.json, and the tokenizer_config.json beside it if there is one.
Vocabulary read_hf_vocabulary(const std::filesystem::path& folder_or_tokenizer_json);

}  // namespace tacit
