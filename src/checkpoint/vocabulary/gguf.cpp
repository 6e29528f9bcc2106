#include <string>
#include <vector>

#include "base/error.h"
#include "checkpoint/gguf/file.h"
#include "checkpoint/vocabulary/readers.h"
#include "tokenizer/presets.h"

namespace tacit {
namespace {

using Strings = std::vector<std::string>;

std::string key(std::string_view name) {
  return fmt::format("tokenizer.ggml.{}", name);
}

std::vector<TokenType> read_types(const GgufFile& file) {
  std::vector<TokenType> types;
  for (const int64_t type : file.get<std::vector<int64_t>>(key("token_type"))) {
    if (type < static_cast<int>(TokenType::kNormal) || type > static_cast<int>(TokenType::kByte)) {
      file.reject(key("token_type"),
                  fmt::format("gives token {} the unknown type {}", types.size(), type));
    }
    types.push_back(static_cast<TokenType>(type));
  }
  return types;
}

std::optional<TokenId> read_token(const GgufFile& file, std::string_view role, int64_t size) {
  const std::string name = key(fmt::format("{}_token_id", role));
  const std::optional<int64_t> token = find_gguf_token_id(file, name);
  if (!token) return std::nullopt;
  if (*token < 0 || *token >= size) {
    file.reject(name, fmt::format("is {}, but there are {} tokens", *token, size));
  }
  return static_cast<TokenId>(*token);
}

// `token` if the file adds it to a raw prompt, else nothing.
std::vector<TokenId> read_boundary(const GgufFile& file, std::string_view role,
                                   std::optional<TokenId> token, bool by_default) {
  const std::string name = key(fmt::format("add_{}_token", role));
  if (!file.find<bool>(name).value_or(by_default && token)) return {};
  if (!token) file.reject(name, fmt::format("is set, but there is no {}_token_id", role));
  return {*token};
}

void read_byte_level(const GgufFile& file, Vocabulary& vocabulary) {
  const auto name = file.get<std::string>(key("pre"));
  const std::optional<TokenizerPreset> preset = find_tokenizer_preset(name);
  if (!preset) file.reject(key("pre"), fmt::format("is \"{}\", which is not supported", name));
  vocabulary.kind = TokenizerKind::kByteLevel;
  vocabulary.merges = file.get<Strings>(key("merges"));
  vocabulary.split_patterns = preset->split_patterns;
  vocabulary.ignore_merges = preset->ignore_merges;
  vocabulary.normalize_nfc = preset->normalize_nfc;
  vocabulary.prompt_prefix = read_boundary(file, "bos", vocabulary.bos, preset->add_bos);
}

void read_sentencepiece(const GgufFile& file, Vocabulary& vocabulary) {
  vocabulary.kind = TokenizerKind::kSentencePiece;
  vocabulary.scores = file.get<std::vector<float>>(key("scores"));
  if (vocabulary.scores.empty()) file.reject(key("scores"), "is empty");
  vocabulary.unknown = read_token(file, "unknown", vocabulary.size());
  if (file.find<bool>(key("add_space_prefix")).value_or(true)) {
    vocabulary.space_prefix = SpacePrefix::kEveryFragment;
  }
  vocabulary.prompt_prefix = read_boundary(file, "bos", vocabulary.bos, /*by_default=*/true);
}

}  // namespace

std::optional<int64_t> find_gguf_token_id(const GgufFile& file, std::string_view key) {
  const std::optional<int64_t> id = file.find<int64_t>(key);
  return id == -1 || id == int64_t{UINT32_MAX} ? std::nullopt : id;
}

Vocabulary read_gguf_vocabulary(const GgufFile& file) {
  const auto model = file.get<std::string>(key("model"));
  if (model != "gpt2" && model != "llama") {
    file.reject(key("model"), fmt::format("is \"{}\"; only gpt2 and llama are supported", model));
  }
  Vocabulary vocabulary;
  vocabulary.source = file.path().string();
  vocabulary.tokens = file.get<Strings>(key("tokens"));
  vocabulary.types = read_types(file);
  vocabulary.bos = read_token(file, "bos", vocabulary.size());
  vocabulary.eos = read_token(file, "eos", vocabulary.size());
  vocabulary.prompt_suffix = read_boundary(file, "eos", vocabulary.eos, /*by_default=*/false);
  if (model == "gpt2") {
    read_byte_level(file, vocabulary);
  } else {
    read_sentencepiece(file, vocabulary);
  }
  try {
    vocabulary.validate();
  } catch (const Error& error) {
    fail("{}: {}", vocabulary.source, error.what());
  }
  return vocabulary;
}

}  // namespace tacit
