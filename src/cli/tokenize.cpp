#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <cstdio>

#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/hub/hub.h"
#include "cli/commands.h"
#include "tokenizer/tokenizer.h"

namespace tacit {
namespace {

std::string read_standard_input() {
  std::string text;
  std::array<char, 65536> chunk{};
  while (std::feof(stdin) == 0) {
    text.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), stdin));
    if (std::ferror(stdin) != 0) fail("cannot read standard input: {}", errno_text());
  }
  return text;
}

}  // namespace

void run_tokenize(const TokenizeOptions& options) {
  const Tokenizer tokenizer(read_vocabulary(resolve_model(options.model, ModelPart::kVocabulary)));
  const std::vector<TokenId> tokens = tokenizer.encode(read_standard_input());
  fmt::print("[{}]\n", fmt::join(tokens, ", "));
}

}  // namespace tacit
