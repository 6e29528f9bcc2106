#include "tokenizer/splitter.h"

#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>

#include "base/error.h"
#include "tokenizer/oniguruma.h"

namespace tacit {
namespace {

std::string error_text(int error) {
  std::array<char, 256> text{};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(text.data()), text.size());
  return text.data();
}

Splitter::Pattern compile(const std::string& pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(
      reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr);
  if (code == nullptr) throw Error(error_text(error));
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // where that is refused, the interpreter runs
  return {code, pcre2_code_free};
}

// The state of one call to split().
class Search {
 public:
  Search(size_t text_size, Splitter::Sink sink) : sink_(sink) {
    if (!match_ || !context_) throw std::bad_alloc();
    // Allows a few passes over the whole text, but not a pattern that backtracks without end.
    pcre2_set_match_limit(context_.get(), std::min<size_t>(1'000'000 + 64 * text_size, UINT32_MAX));
  }

  void split(std::string_view text, std::span<const Splitter::Pattern> patterns) {
    if (text.empty()) return;
    if (patterns.empty()) {
      sink_(text);
      return;
    }
    for (size_t position = 0; position < text.size();) {
      const auto [begin, end] = find(patterns[0].get(), text, position);
      split(text.substr(position, begin - position), patterns.subspan(1));
      split(text.substr(begin, end - begin), patterns.subspan(1));
      position = end;
    }
  }

 private:
  // The bounds of the next match, or the end of the text twice.
  std::pair<size_t, size_t> find(const pcre2_code* code, std::string_view text, size_t position) {
    const int result =
        pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), position,
                    PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match_.get(), context_.get());
    if (result == PCRE2_ERROR_NOMATCH) return {text.size(), text.size()};
    if (result < 0) fail("the tokenizer's split pattern gave up: {}", error_text(result));
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match_.get());
    return {bounds[0], bounds[1]};
  }

  Splitter::Sink sink_;
  std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match_{
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context_{
      pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

}  // namespace

Splitter::Splitter(std::span<const std::string> patterns) {
  for (const std::string& pattern : patterns) {
    try {
      patterns_.push_back(compile(translate_oniguruma(pattern)));
    } catch (const Error& error) {
      fail("cannot use the split pattern \"{}\": {}", pattern, error.what());
    }
  }
}

void Splitter::split(std::string_view text, Sink sink) const {
  Search(text.size(), sink).split(text, patterns_);
}

}  // namespace tacit
