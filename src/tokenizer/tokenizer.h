#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "tokenizer/vocabulary.h"

namespace tacit {

// Whether text that spells a control token, such as "<|user|>", becomes that token.
enum class ControlTokens { kRecognise, kAsText };

// The bytes [begin, end) of a text.
struct TextRange {
  size_t begin = 0;
  size_t end = 0;
};

// Text to token ids and back. Safe to use from several threads at once.
class Tokenizer {
 public:
  // Throws an Error that names the vocabulary's source if it is damaged.
  explicit Tokenizer(Vocabulary vocabulary);
  ~Tokenizer();
  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;

  // Adds no BOS or EOS.
  std::vector<TokenId> encode(std::string_view text,
                              ControlTokens controls = ControlTokens::kRecognise) const;

  // As encode(), except that no markup token is recognised where it would overlap one of the
  // sorted `plain` ranges. Those hold what users wrote.
  std::vector<TokenId> encode(std::string_view text, std::span<const TextRange> plain) const;

  // Adds the BOS and EOS that the model wants around a raw prompt, if any.
  std::vector<TokenId> with_boundary_tokens(std::vector<TokenId> tokens) const;

  // The inverse of encode(), with control tokens spelled out. It may not be valid UTF-8. It drops
  // the space that SentencePiece puts before a text: to continue a text, join piece()s instead.
  std::string decode(std::span<const TokenId> tokens) const;

  // The bytes that a token adds to a text. Empty for an id that has no token.
  std::string_view piece(TokenId token) const;

  // The vocabulary's own name for a token, such as "Ġworld". Likewise empty.
  std::string_view spelling(TokenId token) const;

  bool is_control(TokenId token) const;

  // A control token, or a user-defined one that looks like a tag, such as "<think>". The others are
  // words or runs of spaces that were added to the vocabulary.
  bool is_markup(TokenId token) const;

  // The control or user-defined token that `text` spells.
  std::optional<TokenId> find_special(std::string_view text) const;

  int64_t size() const;

 private:
  struct Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace tacit
