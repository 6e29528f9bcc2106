#include "tokenizer/oniguruma.h"

#include <pcre2.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/error.h"

namespace tacit {
namespace {

// PCRE2's \s also takes U+180E.
constexpr std::string_view kWhiteSpace = R"(\t-\r\x{85}\p{Z})";

constexpr std::array<std::string_view, 30> kCategories = {
    "Cc", "Cf", "Cn", "Co", "Cs", "Ll", "Lm", "Lo", "Lt", "Lu", "Mc", "Me", "Mn", "Nd", "Nl",
    "No", "Pc", "Pd", "Pe", "Pf", "Pi", "Po", "Ps", "Sc", "Sk", "Sm", "So", "Zl", "Zp", "Zs"};

bool compiles(const std::string& pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                                   PCRE2_UTF, &error, &offset, nullptr);
  const bool valid = code != nullptr;
  pcre2_code_free(code);
  return valid;
}

class Translator {
 public:
  explicit Translator(std::string_view pattern) : rest_(pattern) {}

  std::string run() {
    std::string pattern;
    while (!rest_.empty()) {
      if (accept("[")) {
        pattern += character_class();
      } else if (accept("\\s")) {
        pattern += fmt::format("[{}]", kWhiteSpace);
      } else if (accept("\\S")) {
        pattern += fmt::format("[^{}]", kWhiteSpace);
      } else {
        pattern += item();
      }
    }
    return pattern;
  }

 private:
  bool accept(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  std::string_view take(size_t count) {
    if (count > rest_.size()) fail("it ends too early");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  // Consumes "NAME}".
  std::string_view property_name() {
    const std::string_view name = take(rest_.find('}'));
    take(1);
    return name;
  }

  // One byte, escape or property.
  std::string item() {
    if (accept("\\s")) return std::string(kWhiteSpace);
    if (!rest_.starts_with("\\p{") && !rest_.starts_with("\\P{")) {
      return std::string(take(rest_.starts_with('\\') ? 2 : 1));
    }
    const std::string_view opening = take(3);
    const std::string_view name = property_name();
    // From 10.40 on, a bare script name also matches the punctuation used with that script.
    const std::string script = fmt::format("{}sc:{}}}", opening, name);
    return compiles(script) ? script : fmt::format("{}{}}}", opening, name);
  }

  // Consumes what follows "[".
  std::string character_class() {
    const std::string_view start = rest_;
    std::string members = accept("^") ? "^" : "";
    if (accept("]")) members += "\\]";
    while (!accept("]")) {
      if (accept("&&[^")) {
        rest_ = start;
        return difference();
      }
      members += member();
    }
    return "[" + members + "]";
  }

  std::string member() {
    if (rest_.starts_with('[') || rest_.starts_with("&&")) unsupported_class();
    return item();
  }

  // Consumes "CATEGORIES&&[^EXCLUDED]]", and gives "[^OTHER_CATEGORIES EXCLUDED]". A look-ahead
  // would be more general, but would use stack for each character of a run.
  std::string difference() {
    std::vector<std::string_view> others(kCategories.begin(), kCategories.end());
    while (!accept("&&[^")) {
      if (!accept("\\p{")) unsupported_class();
      const std::string_view name = property_name();
      if (std::erase_if(others, [&](auto other) { return other.starts_with(name); }) == 0) {
        unsupported_class();
      }
    }
    std::string members;
    for (const std::string_view other : others) members += fmt::format("\\p{{{}}}", other);
    while (!accept("]]")) members += member();
    return "[^" + members + "]";
  }

  [[noreturn]] static void unsupported_class() {
    fail("a nested class is supported only as [CATEGORIES&&[^...]]");
  }

  std::string_view rest_;
};

}  // namespace

std::string translate_oniguruma(std::string_view pattern) {
  return Translator(pattern).run();
}

}  // namespace tacit
