#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tacit {

// Turns bytes into valid UTF-8, with the same result wherever they are cut. Each maximal invalid
// sequence becomes one U+FFFD, as the Unicode standard recommends.
class Utf8Decoder {
 public:
  // Returns the characters that `bytes` completes.
  std::string push(std::string_view bytes);

  // Returns U+FFFD if a character is unfinished.
  std::string finish();

  // How many characters have been returned so far.
  int64_t characters() const { return characters_; }

 private:
  std::string unfinished_;
  int64_t characters_ = 0;
};

std::string to_valid_utf8(std::string_view bytes);

}  // namespace tacit
