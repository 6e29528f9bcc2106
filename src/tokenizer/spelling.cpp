#include "tokenizer/spelling.h"

#include <array>
#include <charconv>

#include "tokenizer/unicode.h"

namespace tacit {
namespace {

// A printable byte keeps its value as a code point. The other 68 take U+0100 onward.
struct ByteAlphabet {
  std::array<int32_t, 256> code_of_byte{};
  std::array<int32_t, 256 + 68> byte_of_code{};  // -1 outside the alphabet

  constexpr ByteAlphabet() {
    byte_of_code.fill(-1);
    int32_t spare = 256;
    for (int32_t byte = 0; byte < 256; ++byte) {
      const bool printable = (byte >= 33 && byte <= 126) || (byte >= 161 && byte != 173);
      code_of_byte[byte] = printable ? byte : spare++;
      byte_of_code[code_of_byte[byte]] = byte;
    }
  }
};

constexpr ByteAlphabet kAlphabet;

// The byte that a character of a token stands for, or -1 if it stands for itself.
int32_t byte_of(TokenizerKind kind, int32_t code) {
  if (kind == TokenizerKind::kSentencePiece) return code == 0x2581 ? ' ' : -1;
  return code >= 0 && code < std::ssize(kAlphabet.byte_of_code) ? kAlphabet.byte_of_code[code] : -1;
}

}  // namespace

void append_spelling(TokenizerKind kind, std::string_view bytes, std::string& spelling) {
  for (const char byte : bytes) {
    if (kind == TokenizerKind::kByteLevel) {
      append_utf8(kAlphabet.code_of_byte[static_cast<uint8_t>(byte)], spelling);
    } else if (byte == ' ') {
      spelling += kSpaceMark;
    } else {
      spelling += byte;
    }
  }
}

void append_bytes(TokenizerKind kind, std::string_view spelling, std::string& bytes) {
  while (!spelling.empty()) {
    const Character character = first_character(spelling);
    if (const int32_t byte = byte_of(kind, character.code); byte >= 0) {
      bytes += static_cast<char>(byte);
    } else {
      bytes += spelling.substr(0, character.size);
    }
    spelling.remove_prefix(character.size);
  }
}

std::optional<uint8_t> parse_byte_token(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return {};
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return {};
  return byte;
}

}  // namespace tacit
