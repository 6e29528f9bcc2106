#include "chat/utf8_decoder.h"

namespace tacit {
namespace {

// The length of the character that starts with `lead`, or 0 if none does.
size_t character_length(uint8_t lead) {
  if (lead < 0x80) return 1;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  if (lead < 0xe0) return 2;
  return lead < 0xf0 ? 3 : 4;
}

bool continues(std::string_view start, uint8_t byte) {
  if (byte < 0x80 || byte > 0xbf) return false;
  if (start == "\xe0") return byte >= 0xa0;  // else overlong
  if (start == "\xed") return byte < 0xa0;   // else a surrogate
  if (start == "\xf0") return byte >= 0x90;  // else overlong
  if (start == "\xf4") return byte < 0x90;   // else past U+10FFFF
  return true;
}

}  // namespace

std::string Utf8Decoder::push(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) {
    if (!continues(unfinished_, byte)) text += finish();
    unfinished_ += byte;
    const size_t length = character_length(unfinished_.front());
    if (length == 0) {
      text += finish();
    } else if (length == unfinished_.size()) {
      text += unfinished_;
      unfinished_.clear();
      ++characters_;
    }
  }
  return text;
}

std::string Utf8Decoder::finish() {
  if (unfinished_.empty()) return {};
  unfinished_.clear();
  ++characters_;
  return "\ufffd";
}

std::string to_valid_utf8(std::string_view bytes) {
  Utf8Decoder decoder;
  const std::string text = decoder.push(bytes);
  return text + decoder.finish();
}

}  // namespace tacit
