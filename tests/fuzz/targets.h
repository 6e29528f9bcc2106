#pragma once

#include <string>
#include <string_view>
#include <vector>

// The readers of model files, as functions of one string of bytes. An Error is a refusal. Anything
// else that goes wrong is a bug.
namespace tacit::test {

// Separates the files within an input.
inline constexpr std::string_view kNextFile = "\n--next--\n";

// A weight file that ends with this gets kFillerBytes of data in its place, so that an input is all
// header.
inline constexpr std::string_view kFill = "+";
inline constexpr size_t kFillerBytes = 32 << 10;

struct FuzzTarget {
  std::string_view name;
  void (*read)(std::string_view input);
  std::vector<std::string> (*seeds)();  // small inputs that `read` accepts
};

const FuzzTarget& fuzz_target(std::string_view name);

// One GGUF file, or two shards.
std::vector<std::string> gguf_seeds();

// config.json, a safetensors file, and perhaps an index. A file that starts with "{" is given the
// length of its header.
std::vector<std::string> safetensors_seeds();

// tokenizer.json or else tiktoken.model, tokenizer_config.json, and a text.
std::vector<std::string> tokenizer_seeds();

}  // namespace tacit::test
