#pragma once

#include <string>
#include <string_view>
#include <vector>

// The readers of untrusted input, as functions of one string of bytes. An Error is a refusal.
// Anything else that goes wrong is a bug.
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
  bool refuses = true;                  // some inputs
};

const FuzzTarget& fuzz_target(std::string_view name);

// One GGUF file, or two shards.
std::vector<std::string> gguf_seeds();

// config.json, a safetensors file, and perhaps an index. A file that starts with "{" is given the
// length of its header.
std::vector<std::string> safetensors_seeds();

// tokenizer.json or else tiktoken.model, tokenizer_config.json, and a text.
std::vector<std::string> tokenizer_seeds();

// A digit for the route, and the body. A request that is taken is also answered.
void read_request(std::string_view input);
std::vector<std::string> request_seeds();

// A Jinja template, and its variables in JSON.
void read_template(std::string_view input);
std::vector<std::string> template_seeds();

// A digit for the syntax of tool calls, one of flags, and what a model says.
void read_reply(std::string_view input);
std::vector<std::string> reply_seeds();

}  // namespace tacit::test
