#include "checkpoint/vocabulary/tiktoken.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>

#include "base/base64.h"
#include "base/error.h"
#include "base/files.h"
#include "checkpoint/model_files.h"
#include "tokenizer/presets.h"
#include "tokenizer/spelling.h"

namespace tacit {
namespace {

// A rank becomes a float score, which holds no more than this exactly.
constexpr int64_t kMostTokens = 1 << 24;

// Every rank is below `rank_limit`, so that a small file cannot need a large table.
void add_token(std::string_view line, int64_t rank_limit, Vocabulary& vocabulary) {
  const size_t space = std::min(line.find(' '), line.size() - 1);
  const std::optional<std::string> bytes = decode_base64(line.substr(0, space));
  const char* end = line.data() + line.size();
  int64_t rank = -1;
  if (!bytes || bytes->empty() || std::from_chars(line.data() + space + 1, end, rank).ptr != end ||
      rank < 0) {
    fail("is not a token in base64, a space and a rank");
  }
  if (rank >= rank_limit) fail("has the rank {}, far beyond the number of tokens", rank);
  if (rank >= vocabulary.size()) {
    vocabulary.tokens.resize(rank + 1);
    vocabulary.types.resize(rank + 1, TokenType::kUnused);
    vocabulary.scores.resize(rank + 1);
  }
  if (vocabulary.types[rank] != TokenType::kUnused) fail("repeats the rank {}", rank);
  append_spelling(vocabulary.kind, *bytes, vocabulary.tokens[rank]);
  vocabulary.types[rank] = TokenType::kNormal;
  vocabulary.scores[rank] = static_cast<float>(-rank);
}

}  // namespace

Vocabulary read_tiktoken(const std::filesystem::path& path) {
  const std::string contents = read_text_file(path);
  reject_failed_download(contents, path);
  const TokenizerPreset preset = *find_tokenizer_preset("kimi-k2");
  Vocabulary vocabulary{.source = path.string(),
                        .ignore_merges = preset.ignore_merges,
                        .split_patterns = preset.split_patterns};
  const int64_t rank_limit = std::min(kMostTokens, 2 * std::ranges::count(contents, '\n') + 1024);
  int64_t number = 0;
  for (std::string_view rest = contents; !rest.empty();) {
    std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    ++number;
    if (line.ends_with('\r')) line.remove_suffix(1);
    try {
      if (!line.empty()) add_token(line, rank_limit, vocabulary);
    } catch (const Error& error) {
      fail("{}: line {} {}", vocabulary.source, number, error.what());
    }
  }
  try {
    vocabulary.validate();
  } catch (const Error& error) {
    fail("{}: {}", vocabulary.source, error.what());
  }
  return vocabulary;
}

}  // namespace tacit
