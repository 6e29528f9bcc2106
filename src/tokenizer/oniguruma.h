#pragma once

#include <string>
#include <string_view>

namespace tacit {

// Models publish their split patterns for Oniguruma. Rewrites one for PCRE2, where `\s` and script
// names take in more characters and classes cannot be intersected. Throws an Error if it cannot.
std::string translate_oniguruma(std::string_view pattern);

}  // namespace tacit
