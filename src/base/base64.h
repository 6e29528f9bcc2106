#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tacit {

// Empty if `text` is not base64.
std::optional<std::string> decode_base64(std::string_view text);

}  // namespace tacit
