#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"

struct pcre2_real_code_8;

namespace tacit {

// Cuts a text into the pieces that merges cannot cross. Each pattern splits the pieces left by the
// one before, and the text between two matches is a piece too.
class Splitter {
 public:
  using Pattern = std::shared_ptr<const pcre2_real_code_8>;
  using Sink = FunctionRef<void(std::string_view piece)>;

  // The patterns are in Oniguruma's syntax. Throws an Error that quotes a bad one.
  explicit Splitter(std::span<const std::string> patterns);

  // `text` must be valid UTF-8. No piece is empty.
  void split(std::string_view text, Sink sink) const;

 private:
  std::vector<Pattern> patterns_;
};

}  // namespace tacit
