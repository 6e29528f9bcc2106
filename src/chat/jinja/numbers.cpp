#include "chat/jinja/numbers.h"

#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <string>

#include "base/error.h"
#include "chat/jinja/budget.h"
#include "chat/jinja/unicode.h"

namespace tacit::jinja {
namespace {

// In lower case, and without the white space, plus sign and underscores that Python allows.
std::string normalise(std::string_view text) {
  Budget::spend(static_cast<int64_t>(text.size()));
  text = text.substr(0, trailing_spaces(text));
  text.remove_prefix(skip_spaces(text, 0));
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const auto at = [&](size_t i) { return static_cast<unsigned char>(text[i]); };
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool between_digits =
        i > 0 && i + 1 < text.size() && std::isalnum(at(i - 1)) && std::isalnum(at(i + 1));
    if (text[i] != '_' || !between_digits) result += static_cast<char>(std::tolower(at(i)));
  }
  return result;
}

}  // namespace

std::optional<int64_t> parse_integer(std::string_view text, int64_t base) {
  std::string digits = normalise(text);
  const size_t start = digits.starts_with('-') ? 1 : 0;
  for (const auto& [prefix, its_base] : {std::pair{"0x", 16}, {"0o", 8}, {"0b", 2}}) {
    if ((base == 0 || base == its_base) && digits.compare(start, 2, prefix) == 0) {
      digits.erase(start, 2);
      base = its_base;
    }
  }
  if (base == 0) base = 10;
  if (base < 2 || base > 36) return std::nullopt;
  int64_t value = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value, static_cast<int>(base));
  if (stop != end || error == std::errc::invalid_argument) return std::nullopt;
  if (error != std::errc{}) fail("an integer does not fit in 64 bits");
  return value;
}

std::optional<double> parse_float(std::string_view text) {
  const std::string digits = normalise(text);
  double value = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value);
  if (stop != end || error == std::errc::invalid_argument) return std::nullopt;
  // strtod saturates to zero or infinity, as Python does.
  return error == std::errc{} ? value : std::strtod(digits.c_str(), nullptr);
}

int64_t truncate_to_integer(double number) {
  if (!(std::abs(number) < 0x1p63)) fail("an integer does not fit in 64 bits");
  return static_cast<int64_t>(number);
}

}  // namespace tacit::jinja
