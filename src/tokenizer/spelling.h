#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tokenizer/vocabulary.h"

// Between the bytes of a text and the way that a vocabulary's tokens spell them.
namespace tacit {

// SentencePiece's stand-in for a space, U+2581.
inline constexpr std::string_view kSpaceMark = "\xE2\x96\x81";

// Appends `bytes` as a normal token would spell them.
void append_spelling(TokenizerKind kind, std::string_view bytes, std::string& spelling);

// The inverse of append_spelling().
void append_bytes(TokenizerKind kind, std::string_view spelling, std::string& bytes);

// The byte that a token such as "<0x0A>" stands for.
std::optional<uint8_t> parse_byte_token(std::string_view token);

}  // namespace tacit
