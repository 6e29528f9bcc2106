#pragma once

#include <filesystem>
#include <string_view>

#include "tokenizer/vocabulary.h"

namespace tacit {

inline constexpr std::string_view kTiktokenFile = "tiktoken.model";

// The ordinary tokens of Kimi's vocabulary, a line of "base64 rank" for each. The file names no
// split pattern, so it gets Kimi's. Throws an Error that names the file.
Vocabulary read_tiktoken(const std::filesystem::path& path);

}  // namespace tacit
