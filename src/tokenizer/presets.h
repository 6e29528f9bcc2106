#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tacit {

// What a byte-level tokenizer does that a GGUF file gives only by name.
struct TokenizerPreset {
  std::vector<std::string> split_patterns;
  bool ignore_merges = false;
  bool normalize_nfc = false;
  bool add_bos = false;  // unless the file says otherwise
};

// `name` is a value of tokenizer.ggml.pre. A preset follows the model's own tokenizer where
// llama.cpp differs from it.
std::optional<TokenizerPreset> find_tokenizer_preset(std::string_view name);

}  // namespace tacit
