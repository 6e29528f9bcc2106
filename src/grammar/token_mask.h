#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "base/token.h"

namespace tacit {

// A set of tokens: token t is bit t % 32 of word t / 32.
class TokenMask {
 public:
  explicit TokenMask(int64_t tokens = 0, bool allowed = false)
      : words_((tokens + 31) / 32, allowed ? ~0U : 0U) {
    if (allowed && tokens % 32 != 0) words_.back() >>= 32 - tokens % 32;
  }

  bool allows(TokenId token) const {
    return word(token) < words_.size() && (words_[word(token)] & bit(token)) != 0;
  }

  void allow(TokenId token) {
    if (word(token) >= words_.size()) words_.resize(word(token) + 1);
    words_[word(token)] |= bit(token);
  }

  void forbid(TokenId token) {
    if (word(token) < words_.size()) words_[word(token)] &= ~bit(token);
  }

  bool none() const {
    return std::ranges::all_of(words_, [](uint32_t bits) { return bits == 0; });
  }

  std::span<const uint32_t> words() const { return words_; }

 private:
  static size_t word(TokenId token) { return static_cast<uint32_t>(token) / 32; }
  static uint32_t bit(TokenId token) { return 1U << (static_cast<uint32_t>(token) % 32); }

  std::vector<uint32_t> words_;
};

}  // namespace tacit
