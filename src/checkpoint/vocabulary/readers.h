#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

#include "tokenizer/vocabulary.h"

// Both readers refuse, by name, any setting that the tokenizer would not honour.
namespace tacit {

class GgufFile;

Vocabulary read_gguf_vocabulary(const GgufFile& file);

// Empty too where the converter wrote -1, signed or not, for a token that the model lacks.
std::optional<int64_t> find_gguf_token_id(const GgufFile& file, std::string_view key);

// Reads tokenizer.json or else tiktoken.model, and the tokenizer_config.json beside it.
Vocabulary read_hf_vocabulary(const std::filesystem::path& folder_or_file);

}  // namespace tacit
