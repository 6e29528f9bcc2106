#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/token.h"

namespace tacit {

// The values are GGUF's.
enum class TokenType : uint8_t {
  kNormal = 1,
  kUnknown = 2,
  kControl = 3,      // recognised in a text only on request
  kUserDefined = 4,  // always recognised, such as "<think>"
  kUnused = 5,       // pads the vocabulary to the size of the embedding
  kByte = 6,         // spelled "<0x0A>"
};

enum class TokenizerKind {
  kByteLevel,      // merges start from bytes; normal tokens spell each byte as one character
  kSentencePiece,  // merges start from characters; normal tokens spell a space as U+2581
};

// Where a space is put before a text. Special tokens cut a text into fragments.
enum class SpacePrefix {
  kNone,
  kEveryFragment,
  kFragmentIfMissing,  // before each fragment that does not start with one
  kTextIfMissing,      // likewise, but never after a special token
};

// How a special token is matched, where that differs from its exact text.
struct SpecialTokenRule {
  TokenId token = 0;
  bool strip_left = false;   // takes the white space before it
  bool strip_right = false;  // takes the white space after it
  bool normalized = false;   // is looked for after the others, and after kEveryFragment's space
};

// Everything that defines a tokenizer, whichever file it came from.
struct Vocabulary {
  std::string source;  // the file's name, for error messages
  TokenizerKind kind = TokenizerKind::kByteLevel;

  // Indexed by id. Unknown, control and user-defined tokens are "special", and are plain text.
  std::vector<std::string> tokens;
  std::vector<TokenType> types;
  std::vector<SpecialTokenRule> special_rules;

  // Each is "left right", the best first. SentencePiece and tiktoken instead have a score for
  // each id: any two tokens that spell a third then merge, the highest score first.
  std::vector<std::string> merges;
  std::vector<float> scores;
  bool ignore_merges = false;  // a piece that is a token is taken whole

  bool normalize_nfc = false;
  SpacePrefix space_prefix = SpacePrefix::kNone;
  // In Oniguruma's syntax. Each splits the pieces left by the one before; merges stay in a piece.
  std::vector<std::string> split_patterns;

  // Stands for a character that has no token. Without it, such a character is dropped.
  std::optional<TokenId> unknown;
  bool fuse_unknown = true;  // one for a whole run of them

  std::optional<TokenId> bos;
  std::optional<TokenId> eos;
  // What goes around a raw prompt: usually BOS or nothing, and nothing.
  std::vector<TokenId> prompt_prefix;
  std::vector<TokenId> prompt_suffix;

  int64_t size() const { return std::ssize(tokens); }
  bool is_special(TokenId token) const;

  // Removes every id from `first` on. Returns false, and changes nothing, if one of them is an
  // ordinary token or has a role such as BOS.
  bool drop_special_tokens_from(TokenId first);

  // Throws an Error unless the tables agree in length and every id has a token.
  void validate() const;
};

}  // namespace tacit
